//! Collects the oracles' findings into one report.

use std::fmt;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::unwatched::Unwatched;
use leakgate_report::{Report, Undecided};

pub(super) struct ReportBuilder<'a> {
    pub report: Report,
    /// Told of each finding at once, since the subject may yet take the process down.
    announce: &'a (dyn Fn(&Finding) + Sync),
}

impl<'a> ReportBuilder<'a> {
    pub fn new(announce: &'a (dyn Fn(&Finding) + Sync)) -> Self {
        Self { report: Report::empty(), announce }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.report.findings.iter().any(|finding| finding.kind == kind)
    }

    /// The first finding of each kind and fingerprint is kept.
    pub fn add(&mut self, finding: Finding) {
        let is_same =
            |old: &Finding| old.kind == finding.kind && old.fingerprint == finding.fingerprint;
        if !self.report.findings.iter().any(is_same) {
            (self.announce)(&finding);
            self.report.findings.push(finding);
            self.report.findings.sort_by_key(|finding| finding.kind);
        }
    }

    pub fn add_any(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// The levels shown are those of the last loop, or of the first that was not steady.
    pub fn add_loop(&mut self, mut report: Report) {
        if !self.has(Kind::Growth) && self.report.undecided.is_none() {
            self.report.passes = report.passes;
            self.report.levels = std::mem::take(&mut report.levels);
            self.report.charts = std::mem::take(&mut report.charts);
            self.report.segments = std::mem::take(&mut report.segments);
        }
        self.report.unwatched.append(&mut report.unwatched);
        self.add_all(report);
    }

    pub fn add_all(&mut self, report: Report) {
        report.findings.into_iter().for_each(|finding| self.add(finding));
        self.report.undecided = self.report.undecided.take().or(report.undecided);
    }

    /// Says once that something was not checked.
    pub fn mark_unwatched(&mut self, what: impl Into<Unwatched>) {
        let what = what.into();
        if !self.report.unwatched.contains(&what) {
            self.report.unwatched.push(what);
        }
    }

    /// For a screening, which cannot tell whether there is a finding of this kind.
    pub fn suspect(&mut self, kind: Kind, reason: &str) {
        self.report.suspected.push(kind);
        self.mark_undecided(reason);
    }

    pub fn mark_undecided(&mut self, reason: impl fmt::Display) {
        self.report.undecided.get_or_insert_with(|| Undecided::because(reason));
    }
}
