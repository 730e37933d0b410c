//! All that a command or a check saw, in the one form that each file format is made from.

use std::time::Duration;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::known::Unmatched;

use super::Report;
use super::diagnostic::Listing;

/// The exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clean = 0,
    Findings = 1,
    BadInput = 2,
    NotJudged = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Clean,
    Findings,
    /// `leakgate.toml` lists each finding.
    Known,
    /// A proof or a canary gave what it had to.
    Caught,
    Missed,
    Undecided,
    Skipped,
    Mistaken,
}

impl Status {
    /// The spelling in JSON and JUnit reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clean => "clean",
            Self::Findings => "findings",
            Self::Known => "known",
            Self::Caught => "caught",
            Self::Missed => "missed",
            Self::Undecided => "undecided",
            Self::Skipped => "skipped",
            Self::Mistaken => "mistaken",
        }
    }

    /// The exit code of a run by itself.
    pub fn exit(self) -> Exit {
        match self {
            Self::Clean | Self::Known | Self::Caught => Exit::Clean,
            Self::Findings => Exit::Findings,
            Self::Mistaken => Exit::BadInput,
            Self::Missed | Self::Undecided | Self::Skipped => Exit::NotJudged,
        }
    }
}

/// The kinds of finding that a run must give. It alone decides whether a run did.
#[derive(Clone, Copy, Debug)]
pub enum Expectation<'a> {
    /// These and no other. With none it is an ordinary run, and with some a canary.
    Exactly(&'a [Kind]),
    /// This one, whatever comes with it: `assert_grows`, or the proof that a planted bug is caught.
    AtLeast(Kind),
}

impl Expectation<'_> {
    pub const NOTHING: Self = Self::Exactly(&[]);

    pub fn kinds(&self) -> &[Kind] {
        match self {
            Self::Exactly(kinds) => kinds,
            Self::AtLeast(kind) => std::slice::from_ref(kind),
        }
    }

    pub fn unexpected<'r>(&self, report: &'r Report) -> Vec<&'r Finding> {
        let Self::Exactly(kinds) = self else { return Vec::new() };
        report.findings.iter().filter(|finding| !kinds.contains(&finding.kind)).collect()
    }

    /// The first kind that `report` should have, and lacks.
    pub fn missing(&self, report: &Report) -> Option<Kind> {
        let is_given = |kind| report.findings.iter().any(|finding| finding.kind == kind);
        self.kinds().iter().copied().find(|&kind| !is_given(kind))
    }

    pub fn status(&self, report: &Report) -> Status {
        match &self.unexpected(report)[..] {
            findings if findings.iter().any(|finding| !finding.is_known()) => Status::Findings,
            _ if self.missing(report).is_some() => Status::Missed,
            _ if !self.kinds().is_empty() => Status::Caught,
            _ if report.undecided.is_some() => Status::Undecided,
            [] => Status::Clean,
            _ => Status::Known,
        }
    }
}

pub struct Run<'a> {
    /// Of a program, or the name of a test.
    pub path: String,
    pub program: Option<&'a str>,
    pub planted: Option<&'a str>,
    pub status: Status,
    /// Why it has no verdict.
    pub reason: Option<&'a str>,
    pub expectation: Expectation<'a>,
    pub report: Option<&'a Report>,
    /// Those that nobody asked for.
    pub findings: Vec<&'a Finding>,
    pub took: Duration,
}

impl<'a> Run<'a> {
    pub fn of(
        path: String,
        report: &'a Report,
        expectation: Expectation<'a>,
        took: Duration,
    ) -> Self {
        Self {
            path,
            program: None,
            planted: None,
            status: expectation.status(report),
            reason: report.undecided(),
            expectation,
            report: Some(report),
            findings: expectation.unexpected(report),
            took,
        }
    }

    pub fn name(&self) -> String {
        self.planted.map_or(self.path.clone(), |bug| format!("{} --plant {bug}", self.path))
    }

    pub fn listing(&self) -> Option<Listing<'_>> {
        self.program.map(|text| Listing { name: &self.path, text })
    }

    pub fn new_findings(&self) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().copied().filter(|finding| !finding.is_known())
    }

    /// Why it keeps the whole from being judged, if it does.
    pub fn obstacle(&self) -> Option<String> {
        match self.status {
            Status::Missed => {
                let kinds: Vec<_> =
                    self.expectation.kinds().iter().map(|kind| kind.name()).collect();
                Some(format!("it must give `{}`, and did not", kinds.join("`, `")))
            }
            Status::Undecided | Status::Mistaken => self.reason.map(str::to_owned),
            _ => None,
        }
    }
}

pub struct RunSummary<'a> {
    pub programs: u64,
    pub runs: Vec<Run<'a>>,
    pub unmatched: &'a [Unmatched],
    pub exit: Exit,
    pub conclusion: String,
}

#[cfg(test)]
mod tests {
    use leakgate_core::finding::{Cause, Resource};

    use super::*;

    fn status(expectation: Expectation, given: &[Kind]) -> Status {
        let finding = |&kind| Finding::new(kind, Resource::Device, Cause::Unknown, String::new());
        let findings = given.iter().map(finding).collect();
        expectation.status(&Report { findings, ..Report::empty() })
    }

    #[test]
    fn assert_grows_accepts_extra_findings_and_a_canary_does_not() {
        let both = [Kind::Growth, Kind::Residue];
        assert_eq!(status(Expectation::AtLeast(Kind::Growth), &both), Status::Caught);
        assert_eq!(status(Expectation::Exactly(&both[..1]), &both), Status::Findings);
        assert_eq!(status(Expectation::Exactly(&both), &both), Status::Caught);
    }

    #[test]
    fn a_miss_is_not_judged_for_either() {
        for expectation in [Expectation::AtLeast(Kind::Race), Expectation::Exactly(&[Kind::Race])] {
            assert_eq!(status(expectation, &[]), Status::Missed);
            assert_eq!(status(expectation, &[]).exit(), Exit::NotJudged);
        }
    }
}
