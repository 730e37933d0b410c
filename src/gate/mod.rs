//! Campaigns over programs, each run in a supervised process of its own.

mod channel;
mod suite;
mod supervisor;
pub(crate) mod worker;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use suite::{BadInput, Case, bug_named, find_programs, load};

use crate::engine::planted::Record;
use crate::report::campaign::{Campaign, Purpose, Status, Trial};
use crate::run::Progress;
use crate::steady::Plan;

pub(crate) struct Settings {
    pub plan: Plan,
    /// How long a step may take, beyond what its size explains.
    pub step_timeout: Duration,
    /// A bug to plant for every program. There are then no proofs.
    pub planted: Option<&'static Record>,
    /// Whether `catches` and `expect` lines are acted on.
    pub obeys_headers: bool,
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
    let mut try_out = |case: &'a Case, planted: Option<&'static Record>, purpose| {
        let (planted, started) = (planted.map(|bug| bug.name), Instant::now());
        let job = channel::Job {
            text: case.source.text.clone(),
            planted: planted.map(str::to_owned),
            plan: settings.plan,
        };
        let outcome = supervisor::supervise(&job, settings.step_timeout, &mut |progress| {
            observer.running(case, planted, progress, started.elapsed());
        })?;
        let trial =
            Trial { source: &case.source, planted, purpose, outcome, took: started.elapsed() };
        observer.finished(&trial);
        io::Result::Ok(campaign.trials.push_mut(trial).status())
    };
    for case in cases {
        let expects = if settings.obeys_headers { case.expects.clone() } else { Vec::new() };
        let status = try_out(case, settings.planted, Purpose::Replay { expects })?;
        if settings.obeys_headers
            && settings.planted.is_none()
            && matches!(status, Status::Clean | Status::Caught)
        {
            for &(bug, kind) in &case.catches {
                try_out(case, Some(bug), Purpose::Proof(kind))?;
            }
        }
    }
    Ok(campaign)
}
