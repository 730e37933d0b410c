//! The native half of a sweep's worker.

use std::io;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use leakgate_fuzzer::run::Outcome;
use leakgate_track::python::api::{Gil, Object};
use leakgate_track::python_functions;
use leakgate_track::record::{self, Tracking};

use super::Catalogue;
use super::protocol::POSITION_BITS;
use crate::gate::channel::{Message, Page, SharedFile, Task};

macro_rules! sources {
    ($($file:literal)*) => { [$(($file, include_str!(concat!("../../python/", $file, ".py")))),*] };
}

const SOURCES: &[(&str, &str)] = &sources! {
    "_body" "_check" "_collector" "_counters" "_counts" "_cycles" "_explain" "_growth" "_harness"
    "_holders" "_messages" "_options" "_origins" "_pytest_state" "_references" "_report" "_roots"
    "_screening" "_session" "_storages" "_providers/__init__" "_providers/arrow" "_providers/jax"
    "_sweep/__init__" "_sweep/case" "_sweep/catalogue" "_sweep/mutations" "_sweep/numpy"
    "_sweep/numpy_examples" "_sweep/references" "_sweep/script" "_sweep/torch" "_sweep/torch_literals" "_sweep/trial"
    "_sweep/user" "_sweep/worker"
};

static SHARED: OnceLock<SharedFile> = OnceLock::new();

fn page() -> &'static Page {
    SHARED.get().expect("only a worker runs cases").page()
}

/// The environment of a fork server. The supervisor has the known findings, and writes the report.
pub(crate) fn prepare(command: &mut Command) {
    command.env_remove(record::VARIABLE).env_remove("LEAKGATE_REPORT").env("LEAKGATE_CONFIG", "");
    // NumPy's `__all__` is made from a set, and all jobs and shards must agree on the cases' order.
    command.env("PYTHONHASHSEED", "0");
}

/// In the fork server. Gives `Worker` of `_sweep/worker.py`.
pub(crate) fn load(catalogue: &Catalogue) -> Result<Object, String> {
    let name_of =
        |file: &str| format!("leakgate.{}", file.trim_end_matches("/__init__").replace('/', "."));
    let modules = Vec::from_iter(SOURCES.iter().map(|&(file, text)| (name_of(file), text)));
    let modules = modules.iter().map(|(name, text)| (name.as_str(), *text));
    let modules = modules.chain([("leakgate", ""), ("leakgate._native", "")]);
    let worker = catalogue.runtime.start(modules, &catalogue.source, |gil| {
        let namespace = gil.import(c"leakgate._native")?.get(gil, "__dict__")?;
        namespace.get(gil, "update")?.call(gil, [leakgate_pycheck::functions(gil)])?;
        let class = gil.import(c"leakgate._sweep.worker")?.get(gil, "Worker")?;
        class
            .call(gil, [gil.text(&catalogue.source), python_functions!(gil; send beat reach count)])
    })?;
    // This puts the hooks in, which no worker then has to.
    drop(Tracking::without_stacks());
    Ok(worker)
}

pub(crate) fn work(worker: &Object) -> io::Result<()> {
    let shared = SharedFile::map(&io::stdin())?;
    let Task::Sweep { scratch, request } = SHARED.get_or_init(|| shared).job()?.task else {
        unreachable!("a sweep gives no other task")
    };
    let gil = &Gil::take();
    let arguments =
        [&scratch.to_string_lossy(), &*serde_json::to_string(&request)?].map(|it| gil.text(it));
    let answered = worker.get(gil, "answer").and_then(|answer| answer.call(gil, arguments));
    answered.map_err(|error| io::Error::other(error.to_text(gil)))?;
    leakgate_pycheck::take_latest_report()
        .map_or(Ok(()), |it| Message::Done(Outcome::Judged(it)).send())
}

fn send(gil: &Gil, arguments: &[Object]) -> Result<Object, Object> {
    let reply = serde_json::from_str(&arguments[0].to_text(gil)).map_err(io::Error::from);
    let sent = reply.and_then(|reply| Message::Swept(reply).send());
    sent.map(|()| gil.none()).map_err(|error| gil.error("OSError", error))
}

fn beat(gil: &Gil, _: &[Object]) -> Result<Object, Object> {
    page().progress.beats.fetch_add(1, Relaxed);
    Ok(gil.none())
}

/// Takes the unit and the position of the case that is next.
fn reach(gil: &Gil, arguments: &[Object]) -> Result<Object, Object> {
    let index = arguments[0].integer(gil)? << POSITION_BITS | arguments[1].integer(gil)?;
    page().index.store(index as u64, Relaxed);
    beat(gil, &[])
}

/// Takes 0 for a judged case, 1 for one that is not, and 2 for a finding that is seen again.
fn count(gil: &Gil, arguments: &[Object]) -> Result<Object, Object> {
    let Page { lengths, not_judged, repeats, .. } = page();
    [&lengths[0], not_judged, repeats][arguments[0].integer(gil)? as usize].fetch_add(1, Relaxed);
    Ok(gil.none())
}
