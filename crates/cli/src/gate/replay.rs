//! Replays stored programs, and has each prove that it can fail.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use leakgate_core::known::Known;
use leakgate_core::steady::Plan;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{Profiling, Progress, Rigour};
use leakgate_report::dossier::{Expectation, Status};
use leakgate_report::{Report, Undecided};

use super::{Case, Supervisor, channel, self_test};
use crate::report::campaign::{Campaign, Trial};

/// Where a campaign's programs come from.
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

/// Hears of a campaign as it goes.
pub(crate) trait Observer {
    /// Called several times a second while a program runs.
    fn running(&mut self, case: &Case, planted: Option<&str>, progress: &Progress, took: Duration);

    fn finished(&mut self, trial: &Trial);
}

/// Runs each program, and then has each that is clean prove that it can go red.
pub(crate) fn replay<'a>(
    cases: &'a [Case],
    settings: &Settings,
    observer: &mut dyn Observer,
) -> io::Result<Campaign<'a>> {
    let mut campaign = Campaign::default();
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
        let task =
            channel::Task::Run { text: case.source.text.clone(), rigour: Rigour::Rule(plan) };
        let ended = supervisor.launch(task, &mut |page| {
            observer.running(case, planted, &page.progress, started.elapsed());
            true
        })?;
        let mut outcome = match ended.outcome() {
            Outcome::Skipped(reason) if settings.suite == Suite::SelfTest => {
                let reason =
                    format!("the description has all that this needs, and yet on {reason}");
                Outcome::Judged(Report::without_verdict(Undecided::because(reason)))
            }
            outcome => outcome,
        };
        if let Outcome::Judged(report) = &mut outcome {
            case.weight.iter().for_each(|weight| weight.check(report));
            let passes = settings.plan.exact_passes().map(|passes| format!(" --passes {passes}"));
            let command = match settings.suite {
                Suite::Files => supervisor.replay_command(&case.source.name),
                Suite::BuiltIn => supervisor.command_line("gate"),
                Suite::SelfTest => supervisor.command_line("self-test"),
            };
            report.replay = Some(command + &passes.unwrap_or_default());
            match campaign
                .trials
                .iter()
                .rfind(|trial| !trial.is_proof())
                .and_then(Trial::report)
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
        let trial =
            Trial { source: &case.source, planted, expectation, outcome, took: started.elapsed() };
        observer.finished(&trial);
        io::Result::Ok(campaign.trials.push_mut(trial).status())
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
    let seen = campaign.replays().filter_map(Trial::report).flat_map(|report| &report.findings);
    let seen = Vec::from_iter(seen.map(|finding| &*finding.fingerprint));
    campaign.unmatched = settings.known.unmatched_on(settings.supervisor.subject_name(), &seen);
    Ok(campaign)
}
