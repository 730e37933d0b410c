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
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn of(report: &Report) -> Self {
        match &report.findings[..] {
            findings if findings.iter().any(|finding| !finding.is_known()) => Self::Findings,
            _ if report.undecided.is_some() => Self::Undecided,
            [] => Self::Clean,
            _ => Self::Known,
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
    pub must_give: &'a [Kind],
    pub report: Option<&'a Report>,
    /// Those that nobody asked for.
    pub findings: Vec<&'a Finding>,
    pub took: Duration,
}

impl<'a> Run<'a> {
    pub fn of(path: String, report: &'a Report, took: Duration) -> Self {
        Self {
            path,
            program: None,
            planted: None,
            status: Status::of(report),
            reason: report.undecided(),
            must_give: &[],
            report: Some(report),
            findings: report.findings.iter().collect(),
            took,
        }
    }

    /// A canary passes by giving those kinds, whatever else comes with them.
    pub fn owing(self, must_give: &'a [Kind]) -> Self {
        let gives = |kind: &Kind| self.findings.iter().any(|finding| finding.kind == *kind);
        match must_give.iter().all(gives) {
            _ if must_give.is_empty() => self,
            true => Self { status: Status::Caught, must_give, findings: Vec::new(), ..self },
            false => Self { status: Status::Missed, must_give, ..self },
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
                let kinds: Vec<_> = self.must_give.iter().map(|kind| kind.name()).collect();
                Some(format!("it must give `{}`, and did not", kinds.join("`, `")))
            }
            Status::Undecided | Status::Mistaken => self.reason.map(str::to_owned),
            _ => None,
        }
    }
}

pub struct Dossier<'a> {
    pub programs: u64,
    pub runs: Vec<Run<'a>>,
    pub unmatched: &'a [Unmatched],
    pub exit: Exit,
    pub conclusion: String,
}
