//! Replays stored programs, and has each prove that it can fail.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use leakgate_core::known::Known;
use leakgate_core::steady::Plan;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Profiling, Progress};
use leakgate_report::run_summary::{Expectation, Status};
use leakgate_report::{Report, Undecided};

use super::supervisor::Ending;
use super::{Case, Supervisor, channel, self_test};
use crate::report::replay::{ProgramRun, ReplayResults};

/// Where the programs of a replay come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Suite {
    Files,
    BuiltIn,
    SelfTest,
}

pub(crate) struct Settings {
    pub plan: Plan,
    /// A bug that it has is planted for every program, and there are then no proofs.
    pub supervisor: Supervisor<'static>,
    /// Whether `catches` and `expect` lines are acted on.
    pub obeys_headers: bool,
    pub suite: Suite,
    pub known: Known,
    /// Where the findings on a Python library are written as scripts.
    pub out: PathBuf,
}

/// Is told the progress of a replay.
pub(crate) trait Observer {
    /// Called several times a second while a program runs.
    fn running(&mut self, case: &Case, planted: Option<&str>, progress: &Progress, took: Duration);

    fn finished(&mut self, program_run: &ProgramRun);

    /// If so, the program that is running is stopped, and no other is started.
    fn is_interrupted(&self) -> bool;
}

/// Runs each program, and then has each that is clean prove that it can go red.
pub(crate) fn replay<'a>(
    cases: &'a [Case],
    settings: &Settings,
    observer: &mut dyn Observer,
) -> io::Result<ReplayResults<'a>> {
    let mut results = ReplayResults::default();
    let mut try_out = |case: &'a Case, planted: Option<&'static str>, expectation| {
        let is_proof = matches!(expectation, Expectation::AtLeast(_));
        let profiling = if is_proof { Profiling::Never } else { settings.supervisor.profiling };
        let (supervisor, started) = (
            Supervisor { planted, profiling, records: true, ..settings.supervisor },
            Instant::now(),
        );
        let mut plan = settings.plan;
        if settings.suite == Suite::SelfTest && !case.expects.is_empty() {
            plan.passes_max = plan.passes_max.min(self_test::CANARY_PASSES);
        }
        let task = channel::Task::Run {
            text: case.source.text.clone(),
            check_level: CheckLevel::Rule(plan),
        };
        if observer.is_interrupted() {
            results.was_interrupted = true;
            return Ok(Status::Skipped);
        }
        let mut ended = supervisor.launch(task, &mut |page| {
            observer.running(case, planted, &page.progress, started.elapsed());
            !observer.is_interrupted()
        })?;
        results.was_interrupted |= matches!(ended.ending, Ending::Cancelled);
        let mut outcome = match ended.outcome() {
            Outcome::Skipped(reason) if settings.suite == Suite::SelfTest => {
                let reason =
                    format!("the description has all that this needs, and yet on {reason}");
                Outcome::Judged(Report::without_verdict(Undecided::because(reason)))
            }
            outcome => outcome,
        };
        if let Outcome::Judged(report) = &mut outcome {
            case.canary_size.iter().for_each(|canary_size| canary_size.check(report));
            let passes = settings.plan.exact_passes().map(|passes| format!(" --passes {passes}"));
            let command = match settings.suite {
                Suite::Files => supervisor.replay_command(&case.source.name),
                Suite::BuiltIn => supervisor.command_line("gate"),
                Suite::SelfTest => supervisor.command_line("self-test"),
            };
            report.replay = Some(command + &passes.unwrap_or_default());
            match results
                .runs
                .iter()
                .rfind(|program_run| !program_run.is_proof())
                .and_then(ProgramRun::report)
                .filter(|_| is_proof)
            {
                // What the program gives without the bug proves nothing.
                Some(without) => report.findings.retain(|found| {
                    !without.findings.iter().any(|old| old.fingerprint == found.fingerprint)
                }),
                None => settings.known.mark(&mut report.findings),
            }
            if case.expects.is_empty() || !settings.obeys_headers {
                supervisor.save_scripts(&case.source.text, report, &settings.out);
            }
        }
        let program_run = ProgramRun {
            source: &case.source,
            planted,
            expectation,
            outcome,
            took: started.elapsed(),
        };
        observer.finished(&program_run);
        io::Result::Ok(results.runs.push_mut(program_run).status())
    };
    for case in cases {
        let expects = if settings.obeys_headers { &case.expects[..] } else { &[] };
        let status = try_out(case, settings.supervisor.planted, Expectation::Exactly(expects))?;
        if settings.obeys_headers
            && settings.supervisor.planted.is_none()
            && settings.supervisor.library.is_none()
            && matches!(status, Status::Clean | Status::Known | Status::Caught)
        {
            for &(bug, kind) in &case.catches {
                try_out(case, Some(bug.name), Expectation::AtLeast(kind))?;
            }
        }
    }
    let seen = results.replays().filter_map(ProgramRun::report).flat_map(|report| &report.findings);
    let seen = Vec::from_iter(seen.map(|finding| &*finding.fingerprint));
    results.unmatched = settings.known.unmatched_on(settings.supervisor.subject_name(), &seen);
    Ok(results)
}
