//! The functions of `leakgate._native`, which the wheel and `leakgate sweep` give the Python package.
//!
//! `_native.pyi` says what each takes and does.

mod check;
mod explain;
mod messages;

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::time::Duration;

use check::PythonCheck;
use leakgate_core::known::Known;
use leakgate_core::steady::{Screened, ScreeningPlan};
use leakgate_probe::driver_event::Role;
use leakgate_probe::private::untracked;
use leakgate_report::Report;
use leakgate_track::python::api::{Gil, Object};
use leakgate_track::python::{self, AllocatorHooks, Markers};
use leakgate_track::record::{self, AllocationSite};
use leakgate_track::{InterpreterCounts, Screen, attach_to_driver_library, python_functions};
use messages::{NewEntry, RawPath};

type Outcome = Result<Object, Object>;

thread_local! {
    static CHECK: RefCell<Option<PythonCheck>> = const { RefCell::new(None) };
    static SCREEN: RefCell<Option<(Option<AllocatorHooks>, Screen)>> = const { RefCell::new(None) };
    static LATEST: RefCell<Option<Report>> = const { RefCell::new(None) };
}

/// A dict of them, by name.
pub fn functions(gil: &Gil) -> Object {
    python_functions!(gil;
        open_session next_pass readings judge suspects search conclude close_session
        open_screen end_call close_screen
        attach site_of unmatched add_known add_references
    )
}

/// The whole report of this thread's last check.
pub fn take_latest_report() -> Option<Report> {
    LATEST.take()
}

fn decode<T: serde::de::DeserializeOwned>(gil: &Gil, json: &Object) -> Result<T, Object> {
    let text = json.to_text(gil);
    untracked(|| serde_json::from_str(&text)).map_err(|error| gil.error("TypeError", error))
}

fn encode(gil: &Gil, message: impl serde::Serialize) -> Object {
    gil.text(&serde_json::to_string(&message).expect("a message has no map"))
}

fn integers(gil: &Gil, sequence: &Object) -> Result<Vec<i64>, Object> {
    sequence.items(gil).iter().map(|item| item.integer(gil)).collect()
}

/// The check is taken out meanwhile, since `work` may run Python code.
fn with_check(gil: &Gil, work: impl FnOnce(&mut PythonCheck) -> Outcome) -> Outcome {
    let mut check = CHECK.take().ok_or_else(|| gil.error("RuntimeError", "no session is open"))?;
    let outcome = work(&mut check);
    CHECK.set(Some(check));
    outcome
}

fn open_session(gil: &Gil, arguments: &[Object]) -> Outcome {
    if CHECK.with_borrow(Option::is_some) {
        return Err(gil.error("RuntimeError", "a check is already running"));
    }
    let check = PythonCheck::open(decode(gil, &arguments[0])?);
    CHECK.set(Some(check.map_err(|error| gil.error("OSError", error))?));
    Ok(gil.none())
}

fn next_pass(gil: &Gil, arguments: &[Object]) -> Outcome {
    let list = |place: usize| integers(gil, &arguments[place]);
    let (storages, collected) = (list(2)?, list(5)?);
    let storages = Some((storages[0], storages[1]));
    let counts = InterpreterCounts::new(arguments[1].integer(gil)?, &list(0)?, storages);
    with_check(gil, |check| {
        let next = check.next_pass(counts, &list(3)?, &list(4)?, [collected[0], collected[1]]);
        Ok(gil.flag(next.map_err(|error| gil.error("OSError", error))?.is_some()))
    })
}

fn readings(gil: &Gil, _: &[Object]) -> Outcome {
    with_check(gil, |check| Ok(encode(gil, check.readings())))
}

fn judge(gil: &Gil, _: &[Object]) -> Outcome {
    with_check(gil, |check| Ok(gil.flag(untracked(|| check.judge()))))
}

fn stack_of(gil: &Gil, site: &AllocationSite) -> Object {
    gil.list(site.python.iter().map(|it| gil.list([gil.text(&it.file), gil.int(it.line.into())])))
}

fn suspects(gil: &Gil, _: &[Object]) -> Outcome {
    with_check(gil, |check| {
        let sites = untracked(|| check.suspect_sites());
        Ok(gil.list(sites.iter().map(|rise| {
            let native =
                BuildHasherDefault::<DefaultHasher>::default().hash_one(&rise.site.addresses);
            gil.list([gil.int(native as i64), stack_of(gil, rise.site)])
        })))
    })
}

fn search(gil: &Gil, arguments: &[Object]) -> Outcome {
    with_check(gil, |check| untracked(|| check.search(gil, &arguments[0])))
}

fn conclude(gil: &Gil, arguments: &[Object]) -> Outcome {
    let evidence = decode(gil, &arguments[0])?;
    with_check(gil, |check| {
        untracked(|| {
            let report = check.conclude(evidence);
            let message = encode(gil, check.message_of(&report));
            LATEST.set(Some(report));
            Ok(message)
        })
    })
}

fn close_session(gil: &Gil, _: &[Object]) -> Outcome {
    drop(CHECK.take());
    Ok(gil.none())
}

fn open_screen(gil: &Gil, arguments: &[Object]) -> Outcome {
    let plan = ScreeningPlan {
        warmup: arguments[0].integer(gil)? as usize,
        quiet_min: arguments[1].integer(gil)? as usize,
        patience: Duration::from_secs_f64(arguments[2].number(gil)),
    };
    attach_to_driver_library(Role::Check);
    let screen = Screen::start(plan, false).map_err(|error| gil.error("OSError", error))?;
    SCREEN.set(Some((AllocatorHooks::install(), screen)));
    Ok(gil.none())
}

fn end_call(gil: &Gil, arguments: &[Object]) -> Outcome {
    let own = integers(gil, &arguments[0])?;
    let screened = SCREEN.with_borrow_mut(|it| it.as_mut().expect("it is open").1.end_call(&own));
    let screened = screened.map_err(|error| gil.error("OSError", error))?;
    Ok(screened.map_or(gil.none(), |screened| gil.flag(screened == Screened::Clean)))
}

fn close_screen(gil: &Gil, _: &[Object]) -> Outcome {
    drop(SCREEN.take());
    Ok(gil.none())
}

fn attach(gil: &Gil, arguments: &[Object]) -> Outcome {
    let [running, first, second, own] = [0, 1, 2, 3].map(|at| arguments[at].number(gil) as usize);
    let markers = Markers { running, bases: [first, second], own };
    Ok(gil.flag(untracked(|| python::attach(Some(markers)))))
}

fn site_of(gil: &Gil, arguments: &[Object]) -> Outcome {
    let starts = [0, 16, 32].map(|header| arguments[0].address() - header);
    let site = untracked(|| starts.into_iter().find_map(record::site_at));
    Ok(site.map_or(gil.none(), |it| gil.list([gil.int(it.number as i64), stack_of(gil, it)])))
}

fn unmatched(gil: &Gil, arguments: &[Object]) -> Outcome {
    let (test, seen): (messages::Test, Vec<String>) = decode(gil, &arguments[0])?;
    let seen = Vec::from_iter(seen.iter().map(String::as_str));
    let known = Known::find_near(&[test.folder.into()]).unwrap_or_default();
    Ok(gil.list(known.unmatched(Some(&test.name), &seen).iter().map(|it| gil.text(&it.warning()))))
}

fn add_known(gil: &Gil, arguments: &[Object]) -> Outcome {
    let (folder, root, entry): (RawPath, RawPath, NewEntry) = decode(gil, &arguments[0])?;
    let NewEntry { fingerprint, reason, link, test } = entry;
    let keys = [("fingerprint", fingerprint), ("reason", reason), ("link", link), ("test", test)];
    let path = Known::add(&[folder.into()], &PathBuf::from(root), &keys);
    Ok(gil.text(&path.map_err(|error| gil.error("OSError", error))?.to_string_lossy()))
}

fn add_references(gil: &Gil, arguments: &[Object]) -> Outcome {
    (0..arguments[1].integer(gil)?).for_each(|_| std::mem::forget(arguments[0].share(gil)));
    Ok(gil.none())
}
