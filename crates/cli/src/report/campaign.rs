//! What a command saw over all its programs, and the exit code that follows from it.

use std::time::Duration;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::known::Unmatched;
use leakgate_fuzzer::program::Source;
use leakgate_fuzzer::run::Outcome;
use leakgate_report::Report;
use leakgate_report::dossier::{Dossier, Exit, Expectation, Run, Status};

pub(crate) struct Trial<'a> {
    pub source: &'a Source,
    pub planted: Option<&'static str>,
    pub expectation: Expectation<'a>,
    pub outcome: Outcome,
    pub took: Duration,
}

impl Trial<'_> {
    pub fn report(&self) -> Option<&Report> {
        if let Outcome::Judged(report) = &self.outcome { Some(report) } else { None }
    }

    pub fn finding_of(&self, kind: Kind) -> Option<&Finding> {
        self.report()?.findings.iter().find(|finding| finding.kind == kind)
    }

    pub fn is_proof(&self) -> bool {
        matches!(self.expectation, Expectation::AtLeast(_))
    }

    pub fn status(&self) -> Status {
        match &self.outcome {
            Outcome::Skipped(_) => Status::Skipped,
            Outcome::Mistaken(_) => Status::Mistaken,
            Outcome::Judged(report) => self.expectation.status(report),
        }
    }

    fn run(&self) -> Run<'_> {
        let reason = match &self.outcome {
            Outcome::Judged(report) => report.undecided(),
            Outcome::Skipped(reason) => Some(reason.as_str()),
            Outcome::Mistaken(mistake) => Some(mistake.message.as_str()),
        };
        Run {
            path: self.source.name.clone(),
            program: Some(&self.source.text),
            planted: self.planted,
            status: self.status(),
            reason,
            expectation: self.expectation,
            report: self.report(),
            findings: self
                .report()
                .map_or(Vec::new(), |report| self.expectation.unexpected(report)),
            took: self.took,
        }
    }
}

#[derive(Default)]
pub(crate) struct Campaign<'a> {
    pub trials: Vec<Trial<'a>>,
    pub unmatched: Vec<Unmatched>,
}

impl<'a> Campaign<'a> {
    pub fn replays(&self) -> impl Iterator<Item = &Trial<'a>> {
        self.trials.iter().filter(|trial| !trial.is_proof())
    }

    pub fn programs_run(&self) -> usize {
        self.replays().filter(|trial| trial.report().is_some()).count()
    }

    pub fn dossier(&self) -> Dossier<'_> {
        let ((exit, conclusion), runs) =
            (self.conclusion(), self.trials.iter().map(Trial::run).collect());
        Dossier {
            programs: self.programs_run() as u64,
            runs,
            unmatched: &self.unmatched,
            exit,
            conclusion,
        }
    }

    /// The exit code, and the reason for it.
    pub fn conclusion(&self) -> (Exit, String) {
        let with = |status| self.trials.iter().find(|trial| trial.status() == status);
        let not_judged =
            |status: Status, reason: String| (status.exit(), format!("could not judge: {reason}"));
        if let Some(trial) = with(Status::Mistaken) {
            not_judged(Status::Mistaken, format!("{} has a mistake", trial.source.name))
        } else if with(Status::Findings).is_some() {
            (Status::Findings.exit(), "failed".to_owned())
        } else if self.programs_run() == 0 {
            not_judged(Status::Skipped, "no program ran".into())
        } else if let Some(trial) = with(Status::Undecided) {
            not_judged(Status::Undecided, format!("{} is undecided", trial.source.name))
        } else if let Some(trial) = with(Status::Missed) {
            not_judged(
                Status::Missed,
                match trial.planted.filter(|_| trial.is_proof()) {
                    Some(bug) => format!("the planted bug `{bug}` went unseen"),
                    None => format!("the canary {} did not go red", trial.source.name),
                },
            )
        } else if let Some(bug) =
            self.replays().find_map(|trial| trial.planted).filter(|_| with(Status::Known).is_none())
        {
            not_judged(Status::Missed, format!("the planted bug `{bug}` went unseen"))
        } else {
            (Exit::Clean, "passed".to_owned())
        }
    }
}
