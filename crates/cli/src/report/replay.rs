//! What a command saw over all its programs, and the exit code that follows from it.

use std::time::Duration;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::known::Unmatched;
use leakgate_fuzzer::program::Source;
use leakgate_fuzzer::run::Outcome;
use leakgate_report::Report;
use leakgate_report::run_summary::{Exit, Expectation, Run, RunSummary, Status};

pub(crate) struct ProgramRun<'a> {
    pub source: &'a Source,
    pub planted: Option<&'static str>,
    pub expectation: Expectation<'a>,
    pub outcome: Outcome,
    pub took: Duration,
}

impl ProgramRun<'_> {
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
            Outcome::Invalid(_) => Status::Mistaken,
            Outcome::Judged(report) => self.expectation.status(report),
        }
    }

    fn run(&self) -> Run<'_> {
        let reason = match &self.outcome {
            Outcome::Judged(report) => report.undecided(),
            Outcome::Skipped(reason) => Some(reason.as_str()),
            Outcome::Invalid(program_error) => Some(program_error.message.as_str()),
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
pub(crate) struct ReplayResults<'a> {
    pub runs: Vec<ProgramRun<'a>>,
    pub unmatched: Vec<Unmatched>,
    pub was_interrupted: bool,
}

impl<'a> ReplayResults<'a> {
    pub fn replays(&self) -> impl Iterator<Item = &ProgramRun<'a>> {
        self.runs.iter().filter(|program_run| !program_run.is_proof())
    }

    pub fn programs_run(&self) -> usize {
        self.replays().filter(|program_run| program_run.report().is_some()).count()
    }

    pub fn run_summary(&self) -> RunSummary<'_> {
        let ((exit, conclusion), runs) =
            (self.conclusion(), self.runs.iter().map(ProgramRun::run).collect());
        RunSummary {
            programs: self.programs_run() as u64,
            runs,
            unmatched: &self.unmatched,
            exit,
            conclusion,
        }
    }

    /// The exit code, and the reason for it.
    pub fn conclusion(&self) -> (Exit, String) {
        let with = |status| self.runs.iter().find(|program_run| program_run.status() == status);
        let not_judged =
            |status: Status, reason: String| (status.exit(), format!("could not judge: {reason}"));
        if let Some(program_run) = with(Status::Mistaken) {
            not_judged(Status::Mistaken, format!("{} has a mistake", program_run.source.name))
        } else if with(Status::Findings).is_some() {
            let rest =
                if self.was_interrupted { ", and was interrupted before the end" } else { "" };
            (Status::Findings.exit(), format!("failed{rest}"))
        } else if self.was_interrupted {
            not_judged(Status::Undecided, "it was interrupted".into())
        } else if self.programs_run() == 0 {
            not_judged(Status::Skipped, "no program ran".into())
        } else if let Some(program_run) = with(Status::Undecided) {
            not_judged(Status::Undecided, format!("{} is undecided", program_run.source.name))
        } else if let Some(program_run) = with(Status::Missed) {
            not_judged(
                Status::Missed,
                match program_run.planted.filter(|_| program_run.is_proof()) {
                    Some(bug) => format!("the planted bug `{bug}` went unseen"),
                    None => format!("the canary {} did not go red", program_run.source.name),
                },
            )
        } else if let Some(bug) = self
            .replays()
            .find_map(|program_run| program_run.planted)
            .filter(|_| with(Status::Known).is_none())
        {
            not_judged(Status::Missed, format!("the planted bug `{bug}` went unseen"))
        } else {
            (Exit::Clean, "passed".to_owned())
        }
    }
}
