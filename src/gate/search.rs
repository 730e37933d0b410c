//! Examines generated programs one after another, in this process. Every driver goes through it.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::engine::{self, EngineOptions};
use crate::finding::{Finding, Kind};
use crate::generate::{Theme, generate};
use crate::probe::private::seen;
use crate::program::{Op, Program};
use crate::report::campaign::Outcome;
use crate::run::{Bench, Progress, Rigour};
use crate::steady::Plan;
use crate::subject::{Embedded, Subject};

/// An endless list of programs, any of which can be made from its number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub seed: u64,
    /// With none, each program draws its own.
    pub theme: Option<Theme>,
}

impl Sequence {
    pub fn program(&self, index: u64) -> Program {
        let start = fastrand::Rng::with_seed(self.seed).u64(..);
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(start ^ index).u64(..));
        let mut choices = [0; 512];
        random.fill(&mut choices);
        generate(self.theme.unwrap_or(Theme::drawn(random.u64(..))), &choices)
    }
}

pub(super) enum Examined {
    Clean,
    /// It needs more GPUs than there are.
    Skipped,
    NotJudged,
    /// It counts only once it has been confirmed.
    Suspect(Box<Finding>),
}

/// What a suspect is shrunk by, and what then confirms it.
pub(super) fn rigours_for(suspect: &Finding) -> [Rigour; 2] {
    match suspect.kind {
        // Where the model names a holder, it is known to be no cache.
        Kind::Growth if !suspect.is_programs_own => [Rigour::BRIEF, Rigour::Rule(Plan::FULL)],
        Kind::Growth | Kind::Residue => [Rigour::BRIEF; 2],
        _ => [Rigour::Screen, Rigour::BRIEF],
    }
}

/// The finding of `outcome` that is the same fault as `finding`.
pub(super) fn same_fault(outcome: Outcome, finding: &Finding) -> Option<Finding> {
    let Outcome::Judged(report) = outcome else { return None };
    report.findings.into_iter().find(|other| other.symptom == finding.symptom)
}

pub(super) struct Searcher {
    options: EngineOptions,
    /// It screens many programs.
    subject: ManuallyDrop<Embedded>,
    screening: Duration,
    /// On programs whose passes are alike, and on those whose passes differ.
    sampling: [Duration; 2],
    samples: u64,
}

/// After a finding, a subject may be in no state to be dropped.
pub(super) fn new_subject(options: &EngineOptions) -> engine::Result<ManuallyDrop<Embedded>> {
    seen(|| Embedded::new(options)).map(ManuallyDrop::new)
}

impl Searcher {
    pub fn new(options: &EngineOptions) -> engine::Result<Self> {
        Ok(Self {
            options: options.clone(),
            subject: new_subject(options)?,
            screening: Duration::ZERO,
            sampling: Default::default(),
            samples: 0,
        })
    }

    pub fn examine(&mut self, bench: &Bench, program: &Program, progress: &Progress) -> Examined {
        if program.gpus > self.subject.gpus() {
            return Examined::Skipped;
        }
        let run = |subject: &mut Embedded, rigour, spent: &mut Duration| {
            let started = Instant::now();
            let outcome = bench.run(program, subject, rigour, progress, &|_| {});
            *spent += started.elapsed();
            if let Outcome::Judged(report) = outcome { Some(report) } else { None }
        };
        // A subject that has run other programs may have spare room that hides growth.
        let run_afresh = |rigour, spent: &mut Duration| {
            let mut subject = new_subject(&self.options).ok()?;
            let report = run(&mut subject, rigour, spent);
            if report.as_ref().is_none_or(|report| report.findings.is_empty()) {
                seen(|| drop(ManuallyDrop::into_inner(subject)));
            }
            report
        };
        let Some(mut report) = run(&mut self.subject, Rigour::Screen, &mut self.screening) else {
            return Examined::NotJudged;
        };
        let sampling = &mut self.sampling[usize::from(program.ops & Op::PassShape.bit() != 0)];
        let closer_look = if report.undecided.is_some() {
            Some(run_afresh(Rigour::BRIEF, &mut self.screening))
        } else if report.is_clean() && program.has_loop && *sampling * 18 < self.screening {
            // A few passes miss a rare leak and a container that doubles, so a tenth of the time
            // goes to longer runs of programs that look clean.
            self.samples += 1;
            let full = Rigour::Rule(Plan { max_time: Duration::from_secs(1), ..Plan::FULL });
            Some(run_afresh(
                if self.samples.is_multiple_of(128) { full } else { Rigour::BRIEF },
                sampling,
            ))
        } else {
            None
        };
        match closer_look {
            Some(Some(closer)) if report.findings.is_empty() || !closer.findings.is_empty() => {
                report = closer
            }
            Some(None) if report.findings.is_empty() => return Examined::NotJudged,
            _ => {}
        }
        match report.findings.into_iter().next() {
            Some(finding) => Examined::Suspect(finding.into()),
            None if report.undecided.is_some() => Examined::NotJudged,
            None => Examined::Clean,
        }
    }
}
