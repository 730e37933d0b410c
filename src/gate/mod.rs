//! Campaigns over programs, each run in a supervised process of its own.

mod channel;
mod cover;
mod driver;
#[cfg(leakgate_exec)]
pub(crate) mod exec;
mod fuzz;
mod pursuit;
mod saving;
mod score;
mod search;
mod self_test;
mod suite;
mod supervisor;
pub(crate) mod targets;
#[cfg(test)]
mod tests;
pub(crate) mod worker;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use driver::DriverName;
pub(crate) use fuzz::Fuzz;
pub(crate) use saving::check_writable;
pub(crate) use score::{leak_sanitizer, score};
pub(crate) use search::Sequence;
pub(crate) use self_test::self_test;
pub(crate) use suite::{BadInput, Case, bug_named, find_programs, load};
pub(crate) use supervisor::Supervisor;

use crate::known::Known;
use crate::report::campaign::{Campaign, Outcome, Purpose, Status, Trial};
use crate::report::{Report, Undecided};
use crate::run::{Profiling, Progress, Rigour};
use crate::steady::Plan;

/// One of several parts of the work that have nothing in common.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    /// From 0.
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn of<T>(self, all: Vec<T>) -> Vec<T> {
        all.into_iter().skip(self.index as usize).step_by(self.count as usize).collect()
    }
}

pub(crate) struct Settings {
    pub plan: Plan,
    /// A bug that it has is planted for every program, and there are then no proofs.
    pub supervisor: Supervisor<'static>,
    /// Whether `catches` and `expect` lines are acted on.
    pub obeys_headers: bool,
    pub is_self_test: bool,
    pub known: Known,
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
    let mut try_out = |case: &'a Case, planted: Option<&'static str>, purpose| {
        let is_proof = matches!(purpose, Purpose::Proof(_));
        let profiling = if is_proof { Profiling::Never } else { settings.supervisor.profiling };
        let (supervisor, started) = (
            Supervisor { planted, profiling, records: true, ..settings.supervisor },
            Instant::now(),
        );
        let mut plan = settings.plan;
        if settings.is_self_test && !case.expects.is_empty() {
            plan.passes_max = plan.passes_max.min(self_test::CANARY_PASSES);
        }
        let task =
            channel::Task::Run { text: case.source.text.clone(), rigour: Rigour::Rule(plan) };
        let ended = supervisor.launch(task, &mut |page| {
            observer.running(case, planted, &page.progress, started.elapsed());
            true
        })?;
        let mut outcome = match ended.outcome() {
            Outcome::Skipped(reason) if settings.is_self_test => {
                let reason =
                    format!("the description has all that this needs, and yet on {reason}");
                Outcome::Judged(Report::without_verdict(Undecided::because(reason)))
            }
            outcome => outcome,
        };
        if let Outcome::Judged(report) = &mut outcome {
            case.weight.iter().for_each(|weight| weight.check(report));
            let passes = settings.plan.exact_passes().map(|passes| format!(" --passes {passes}"));
            report.replay = Some(match settings.is_self_test {
                true => format!("{} self-test", supervisor.command_name()),
                false => supervisor.replay_command(&case.source.name) + &passes.unwrap_or_default(),
            });
            match campaign.replays().last().and_then(Trial::report).filter(|_| is_proof) {
                // What the program gives without the bug proves nothing.
                Some(without) => report.findings.retain(|found| {
                    !without
                        .findings
                        .iter()
                        .any(|old| old.is_known() && old.fingerprint == found.fingerprint)
                }),
                None => settings.known.mark(&mut report.findings),
            }
        }
        let trial =
            Trial { source: &case.source, planted, purpose, outcome, took: started.elapsed() };
        observer.finished(&trial);
        io::Result::Ok(campaign.trials.push_mut(trial).status())
    };
    for case in cases {
        let expects = if settings.obeys_headers { case.expects.clone() } else { Vec::new() };
        let status = try_out(case, settings.supervisor.planted, Purpose::Replay { expects })?;
        if settings.obeys_headers
            && settings.supervisor.planted.is_none()
            && settings.supervisor.library.is_none()
            && matches!(status, Status::Clean | Status::Known | Status::Caught)
        {
            for &(bug, kind) in &case.catches {
                try_out(case, Some(bug.name), Purpose::Proof(kind))?;
            }
        }
    }
    let seen = campaign.replays().filter_map(Trial::report).flat_map(|report| &report.findings);
    campaign.unmatched =
        settings.known.unmatched(None, &Vec::from_iter(seen.map(|finding| &*finding.fingerprint)));
    Ok(campaign)
}
