//! What follows a check's verdict: explanations, known findings and the files of a report.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use leakgate_core::finding::{Cause, Culprit, Finding, GrowthCause, Kind, Resource, printable};
use leakgate_core::known::Known;
use leakgate_probe::lock;
use leakgate_probe::private::untracked;
use leakgate_report::files::file_stem;
use leakgate_report::run_summary::{Exit, Run, RunSummary};
use leakgate_report::words::{mebibytes, quoted_for_shell};
use leakgate_report::{Report, Undecided};
use leakgate_track::explain::{self, Target};
use leakgate_track::record::{self, SiteHistory, Space};
use leakgate_track::{Resident, Sampler};

use super::isolation;
use super::settings::Settings;

/// Each check writes its report into a folder of its own in this one.
const REPORT_VARIABLE: &str = "LEAKGATE_REPORT";

pub(super) fn test_name() -> Option<String> {
    isolation::own_test()
        .or_else(|| thread::current().name().filter(|name| *name != "main").map(str::to_owned))
}

/// The body must still be alive, since it may own the memory. `started_at` is the recorder's time.
pub(super) fn explain_all(report: &mut Report, sampler: &Sampler, started_at: u64) {
    for finding in &mut report.findings {
        let target = match (finding.kind, &sampler.site_history) {
            (Kind::Growth, Some(site_history)) => Some(Target::Growth(site_history)),
            (Kind::Residue, _) => Some(Target::MadeSince(started_at, &[])),
            _ => None,
        };
        finding.explanation =
            target.and_then(|target| explain::explain(&finding.resource, target, &[]));
        name_culprit(finding);
        finding.notes.extend(cache_hint(finding));
        if let Some(site_history) = &sampler.site_history {
            add_origins_by_resource(finding, site_history);
        }
    }
    let suspect = report.undecided.as_mut().and_then(|undecided| undecided.suspect.as_mut());
    if let Some((suspect, site_history)) = suspect.zip(sampler.site_history.as_ref()) {
        suspect.explanation =
            explain::explain(&suspect.resource, Target::Growth(site_history), &[]);
    }
    if !report.findings.is_empty() && !record::is_on() && cfg!(target_os = "linux") {
        let or_mark =
            if isolation::is_child() { "" } else { "mark the test `#[leakgate::test]`, or " };
        let missing = match sampler.site_history {
            Some(_) => "the holder",
            None => "the line and the holder, and so the usual fingerprint",
        };
        report.unwatched.push(format!("{missing}: {or_mark}set `LEAKGATE_RECORD=1`").into());
    }
    report.replay = Some(replay_command());
}

/// Gives a finding the stacks that only its resource has: those that opened descriptors, started
/// threads or made a library's mappings, or that made the small blocks which fragment the heap.
pub fn add_origins_by_resource(finding: &mut Finding, site_history: &SiteHistory) {
    let (sites, is_rate) = match (&finding.resource, &finding.cause) {
        (Resource::Descriptors, _) => (site_history.handles(Space::Descriptors), true),
        (Resource::Threads, _) => (site_history.handles(Space::Threads), true),
        (_, Cause::Resident(GrowthCause::Untracked)) => {
            (site_history.kept(|space| space == Space::Mapped), false)
        }
        (_, Cause::Resident(GrowthCause::Fragmentation)) => {
            let trimmed = Resident::trim().map(|bytes| mebibytes(bytes as f64));
            finding
                .notes
                .extend(trimmed.map(|bytes| format!("`malloc_trim(0)` gave back {bytes}")));
            (site_history.suspects(|space| space.heap().is_some()), true)
        }
        _ => return,
    };
    if let Some(found) = explain::without_holders(sites, is_rate) {
        let explanation = finding.explanation.get_or_insert_default();
        (explanation.origins, explanation.is_rate) = (found.origins, is_rate);
    }
}

/// No reading tells a map that leaks from one that has yet to reach its bound.
fn cache_hint(finding: &Finding) -> Option<String> {
    let hops = &finding.explanation.as_ref()?.holders.first()?.hops;
    let map = hops.iter().map(|hop| &hop.allocation.kind).find(|kind| kind.is_map())?.name();
    (finding.kind == Kind::Growth)
        .then(|| format!("if the {map} is a cache with a bound, set a `warmup` that fills it"))
}

fn name_culprit(finding: &mut Finding) {
    let explanation = finding.explanation.take();
    match &explanation {
        Some(found)
            if finding.resource.is_memory()
                && !matches!(finding.resource, Resource::CHeap | Resource::Mapped) =>
        {
            finding.attribute_to(Culprit::Origins(found))
        }
        _ => finding.attribute_to(Culprit::Test(test_name().as_deref())),
    }
    finding.holder =
        explanation.as_ref().and_then(|found| found.holders.first()?.root.name.clone());
    finding.explanation = explanation;
}

fn replay_command() -> String {
    let (Some(test), Ok(package)) = (test_name(), env::var("CARGO_PKG_NAME")) else {
        let words = env::args_os().map(|word| quoted_for_shell(&word.to_string_lossy()));
        return format!("{}=1 {}", record::VARIABLE, words.collect::<Vec<_>>().join(" "));
    };
    let is_release = env::current_exe()
        .is_ok_and(|path| path.parent().is_some_and(|folder| folder.ends_with("release/deps")));
    let profile = if is_release { " --release" } else { "" };
    format!(
        "cargo test{profile} -p {} -- --include-ignored --exact {}",
        quoted_for_shell(&package),
        quoted_for_shell(&test)
    )
}

pub fn mark_known(report: &mut Report, known: Result<Known, String>) {
    match known {
        Ok(known) => known.mark(&mut report.findings),
        Err(error) => report.undecided = Some(Undecided::because(error)),
    }
    for finding in report.findings.iter().filter(|finding| finding.is_known()) {
        isolation::report_match(&finding.fingerprint);
        eprintln!("known {}", printable(&finding.to_string()));
    }
}

pub fn write_files(report: &mut Report, settings: &Settings, name: String, took: Duration) {
    static CHECKS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    let by_variable = || {
        let root = PathBuf::from(env::var_os(REPORT_VARIABLE).filter(|root| !root.is_empty())?);
        // Test binaries may have tests of one name, and a test may make several checks.
        let binary =
            env::current_exe().unwrap_or_default().file_name()?.to_string_lossy().into_owned();
        let stem = file_stem(&format!(
            "{} {name}",
            binary.rsplit_once('-').map_or(&*binary, |(stem, _)| stem)
        ));
        let number =
            untracked(|| *lock(&CHECKS).entry(stem.clone()).and_modify(|it| *it += 1).or_insert(1));
        Some(root.join(match number {
            1 => stem,
            number => format!("{stem}.{number}"),
        }))
    };
    let Some(folder) = settings.report.clone().or_else(by_variable) else { return };
    report.profile = explain::profile();
    let run = Run::of(name, report, settings.expectation, took);
    let exit = run.status.exit();
    let conclusion = match exit {
        Exit::Clean => "passed".into(),
        Exit::Findings => "failed".into(),
        _ => format!("could not judge: {}", run.obstacle().unwrap_or_default()),
    };
    let run_summary = RunSummary { programs: 1, runs: vec![run], unmatched: &[], exit, conclusion };
    let written = run_summary.write_files(&folder).and_then(|()| run_summary.github_commands());
    // Not `eprintln`, whose output the test harness keeps.
    let told = written.and_then(|commands| {
        commands.iter().try_for_each(|command| writeln!(io::stderr(), "\n{command}"))
    });
    report.profile = None;
    if let Err(error) = told {
        report.undecided.get_or_insert(Undecided::because(error));
    }
}
