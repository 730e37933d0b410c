//! A check whose loop is run by Python. The wheel calls this, and so has no rule of its own.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use leakgate_core::finding::{Explanation, Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_core::steady::{Stop, rate_if_growing};
use leakgate_probe::interpreter;
use leakgate_probe::private::unseen;
use leakgate_report::words::{counted, quantity};
use leakgate_report::{Options, Report, Undecided, json};
use leakgate_track::explain::python;
use leakgate_track::native;
use serde_json::{Value, json};

use super::session::Session;
use super::{Check, conclusion};

const OPTIONS: Options = Options {
    more_time: "`max_time`",
    more_passes: "`passes`",
    skip_start_up: "skip it with `warmup`",
};

const IN_CHILD: &str = "look in what the child runs, such as a dataset or a `collate_fn`; \
    check that in this process, as with `num_workers=0`, to get its line and holder";

/// No epoch clears what has grown for so many slow passes, if it is no cache.
const PASSES_FOR_NO_CACHE: usize = 256;

/// What the interpreter has counted at the end of a pass.
pub struct Reading {
    /// From `_counts.at_rest`.
    pub pools: Vec<i64>,
    /// From `sys.getallocatedblocks`.
    pub objects: i64,
    /// Bytes and storages.
    pub storages: (i64, i64),
    /// One for each of the options' counters.
    pub own: Vec<i64>,
    /// The tensor bytes and the objects that the cycle collector has freed since the last reading.
    pub collected: [i64; 2],
}

/// The options and the evidence are JSON, as `_check.py` writes them.
pub struct Hosted {
    options: Value,
    session: Session<'static>,
    own: Rc<[Cell<i64>]>,
    /// The running totals of `Reading::collected`: what would be held with no collector.
    collected: [Vec<i64>; 2],
    report: Report,
    started: Instant,
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn check_for(options: &Value, own: &Rc<[Cell<i64>]>) -> Check<'static> {
    let whole = |name| options[name].as_u64().map(|number| number as usize);
    let time = |name| {
        options[name].as_f64().map(|it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX))
    };
    let mut check = Check {
        warmup: whole("warmup").unwrap_or(0),
        max_retained: whole("max_retained"),
        max_peak: whole("max_peak"),
        report: options["report"].as_str().map(PathBuf::from),
        must_give: if options["must_grow"] == true { &[Kind::Growth] } else { &[] },
        ..Check::new()
    };
    check = whole("passes").into_iter().fold(check, Check::passes);
    check = time("min_time").into_iter().fold(check, Check::min_time);
    check = time("max_time").into_iter().fold(check, Check::max_time);
    texts(&options["counters"]).enumerate().fold(check, |check, (index, name)| {
        let own = own.clone();
        check.counter(name, move || own[index].get())
    })
}

impl Hosted {
    /// The error says why nothing can be counted.
    pub fn open(options: &str) -> Result<Self, String> {
        let options: Value =
            unseen(|| serde_json::from_str(options)).map_err(|error| error.to_string())?;
        let own = texts(&options["counters"]).map(|_| Cell::new(0)).collect();
        let session =
            Session::open(check_for(&options, &own)).map_err(|error| error.to_string())?;
        let (collected, report) = (Default::default(), Report::empty());
        Ok(Self { options, session, own, collected, report, started: Instant::now() })
    }

    /// Ends the pass that has just run, if any, and gives the number of the next.
    pub fn next_pass(&mut self, reading: Reading) -> Result<Option<usize>, String> {
        interpreter::announce(reading.objects, &reading.pools, Some(reading.storages));
        self.own.iter().zip(reading.own).for_each(|(cell, number)| cell.set(number));
        if self.session.is_measuring() {
            for (totals, more) in self.collected.iter_mut().zip(reading.collected) {
                unseen(|| totals.push(totals.last().unwrap_or(&0) + more));
            }
        }
        self.session.next_pass().map_err(|error| error.to_string())
    }

    /// Each counter's readings, as JSON.
    pub fn readings(&self) -> String {
        let readings = self.session.readings();
        let series = readings.series.iter().map(|(resource, unit, readings)| {
            json!([resource.name(), format!("{unit:?}").to_lowercase(), readings])
        });
        json!({"passes": readings.passes(), "series": Value::from_iter(series)}).to_string()
    }

    /// Once the passes are over. It gives, as JSON, the findings to explain and the `period` of
    /// the rarest leak.
    pub fn judge(&mut self) -> String {
        self.report = self.session.verdict(&OPTIONS);
        native::stop();
        self.report.findings.splice(..0, self.cycles());
        let suspect = self.report.undecided.as_ref().and_then(|it| it.suspect.as_deref());
        let findings = self.report.findings.iter().chain(suspect).map(json::finding);
        json!({"findings": Value::from_iter(findings), "period": self.session.period()}).to_string()
    }

    /// No cache looks like this, so a run that time has cut short is enough.
    fn cycles(&self) -> Option<Finding> {
        let [bytes, objects] = self.collected.each_ref().map(|totals| rate_if_growing(totals));
        let (resource, what, note) = match (
            bytes,
            objects.filter(|_| self.options["strict"] == true),
        ) {
            (Some(bytes), _) => (
                Resource::Storages,
                format!("{} of tensor memory", counted(bytes, "byte")),
                "a GPU can fill before the collector runs; break the cycle, or make a link of it weak",
            ),
            (_, Some(objects)) => (
                Resource::PythonObjects,
                quantity(&Resource::PythonObjects, None, Some(objects)),
                "they hold no tensor, so this is a finding only with `strict`",
            ),
            _ => return None,
        };
        let message = format!("each pass leaves {what} that only the cycle collector frees");
        let finding = Finding::new(Kind::LateRelease, resource, "cycle", message);
        Some(Finding { bytes_per_pass: bytes, notes: vec![note.into()], ..finding })
    }

    /// The report as JSON, with its text.
    pub fn conclude(&mut self, evidence: &str) -> String {
        let evidence: Value = serde_json::from_str(evidence).expect("`_check.py` writes JSON");
        let mut report = std::mem::replace(&mut self.report, Report::empty());
        let test = self.options["test"].as_str();
        if evidence["growth"]["is_no_cache"] == true
            && report.findings.is_empty()
            && report.passes >= PASSES_FOR_NO_CACHE
        {
            let whole = self.session.verdict_at(Stop::Finished, &OPTIONS);
            if !whole.findings.is_empty() {
                report = whole;
            }
        }
        let suspect = report.undecided.as_mut().and_then(|it| it.suspect.as_deref_mut());
        for finding in report.findings.iter_mut().chain(suspect) {
            explain(finding, &evidence, test.unwrap_or(""));
        }
        report.findings.splice(..0, evidence["faults"].as_array().into_iter().flatten().map(fault));
        report.unwatched.extend(texts(&evidence["unwatched"]).map(String::from));
        if let Some(reason) = evidence["undecided"].as_str() {
            report.undecided = Some(Undecided::because(reason));
        }
        report.replay = self.options["replay"].as_str().map(String::from);
        let near = Vec::from_iter(texts(&self.options["folders"]).map(PathBuf::from));
        conclusion::mark_known(&mut report, Known::find_near(&near));
        let name = test.unwrap_or("check").into();
        conclusion::write_files(&mut report, &self.session.check, name, self.started.elapsed());
        json!({
            "text": report.to_string(),
            "is_clean": report.is_clean(),
            "undecided": report.undecided(),
            "passes": report.passes(),
            "findings": Value::from_iter(report.findings.iter().map(json::finding)),
        })
        .to_string()
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        native::stop();
    }
}

/// What Python has seen for itself, with no loop.
fn fault(fault: &Value) -> Finding {
    let text = |name: &str| fault[name].as_str().unwrap_or("");
    let kinds = [Kind::Deleter, Kind::EarlyRelease, Kind::LateRelease];
    let kind = kinds.into_iter().find(|kind| kind.name() == text("kind")).unwrap_or(Kind::Error);
    let finding = Finding::new(kind, Resource::Subject, text("identity"), text("message").into());
    Finding { notes: texts(&fault["notes"]).map(String::from).collect(), ..finding }
}

fn explain(finding: &mut Finding, evidence: &Value, test: &str) {
    let in_child = json!({"help": IN_CHILD});
    let is_in_child = finding.resource == Resource::ChildMemory;
    let found = match finding.kind {
        // The evidence is all of this process.
        Kind::Growth if is_in_child => &in_child,
        Kind::Growth => &evidence["growth"],
        _ if finding.symptom.ends_with("/cycle") => &evidence["cycle"],
        _ => return finding.fingerprint_by(&format!("{}/{test}", finding.symptom)),
    };
    let [objects, heap] = ["objects", "heap"].map(|side| python::origins(&found[side]));
    let is_for_objects =
        !matches!(finding.resource, Resource::CHeap | Resource::Storages | Resource::Device);
    // A table that doubles seldom does so in the further passes, and then only strays are seen.
    let rate = finding.bytes_per_pass.unwrap_or(0.0);
    let are_strays = heap.iter().all(|origin| origin.blocks < 0.5 && origin.bytes < rate / 2.0);
    let origins = match finding.resource {
        Resource::Descriptors => python::origins(&found["descriptors"]),
        _ if (are_strays || is_for_objects) && !objects.is_empty() => objects,
        _ => heap,
    };
    let (holders, identities): (Vec<_>, Vec<_>) =
        python::holders(&found["holders"]).into_iter().unzip();
    let makers = Vec::from_iter(texts(&found["functions"]));
    // One leak moves several of these, and which of them it moves is up to chance.
    let is_own_memory = finding.resource.is_memory() && !is_in_child;
    let what = if is_own_memory { finding.kind.name() } else { &finding.symptom };
    let place = if identities.is_empty() && makers.is_empty() { test } else { "" };
    finding.fingerprint_by(&format!(
        "{what}/{}/{}/{place}",
        identities.join(","),
        makers.join(",")
    ));
    finding.holder = holders.first().and_then(|holder| holder.root.name.clone());
    let help = found["help"].as_str().map(String::from);
    finding.explanation = Some(Explanation { is_rate: true, origins, holders, help });
}

/// A warning for each entry of `test` in `leakgate.toml` that has none of the `seen` fingerprints.
pub fn unmatched(test: &str, folders: &[PathBuf], seen: &[&str]) -> Vec<String> {
    let known = Known::find_near(folders).unwrap_or_default();
    known.unmatched(Some(test), seen).iter().map(|entry| entry.warning()).collect()
}
