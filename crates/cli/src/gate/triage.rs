//! Triage: shrinks a suspect, compares it with earlier findings, and confirms it.

use std::io;
use std::time::{Duration, Instant};

use leakgate_core::finding::{Finding, Resource, printable};
use leakgate_fuzzer::generate::shrink;
use leakgate_fuzzer::program::{Capability, Catch, Dialect, Position, Program, parse};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, reproducer};
use leakgate_fuzzer::subject::Library;

use super::channel::Task;
use super::dedup::DedupKey;
use super::search::{are_alike, check_levels_for, same_fault};
use super::suite::bug_named;
use super::supervisor::Supervisor;
use crate::report::search::{Found, Reproducer};

/// The default of `--shrink-time`.
pub(super) const SHRINK_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunMode {
    Plain,
    Explained,
    WithoutBug,
}

pub(super) struct Triage<'a> {
    pub run: &'a dyn Fn(String, CheckLevel, RunMode) -> io::Result<Outcome>,
    pub library: Option<Library>,
    pub planted: Option<&'static str>,
    /// Once it says no, the suspect is confirmed as far as it has shrunk.
    pub should_continue: &'a dyn Fn() -> bool,
    /// The same once this much time has passed.
    pub shrink_time: Duration,
    /// The fingerprints that have been confirmed already.
    pub seen: &'a [String],
    /// Whether a dedup key matches the suspect, so that shrinking it would teach nothing.
    pub is_audit: bool,
}

pub(super) enum Triaged {
    New(Box<Found>, DedupKey),
    Seen(Option<DedupKey>),
    Unconfirmed,
}

impl Supervisor<'_> {
    pub(crate) fn run(&self, text: String, check_level: CheckLevel) -> io::Result<Outcome> {
        Ok(self.launch(Task::Run { text, check_level }, &mut |_| true)?.outcome())
    }

    pub(super) fn run_in(
        &self,
        text: String,
        check_level: CheckLevel,
        mode: RunMode,
    ) -> io::Result<Outcome> {
        let planted = self.planted.filter(|_| mode != RunMode::WithoutBug);
        Self { planted, records: mode == RunMode::Explained, ..*self }.run(text, check_level)
    }

    /// Each run is in a fresh process. `None` if it is not confirmed.
    pub(crate) fn triage(
        &self,
        program: &Program,
        suspect: &Finding,
        should_continue: &dyn Fn() -> bool,
    ) -> io::Result<Option<Found>> {
        let run = &|text, check_level, mode| self.run_in(text, check_level, mode);
        let Self { library, planted, shrink_time, .. } = *self;
        let triage = Triage {
            run,
            library,
            planted,
            should_continue,
            shrink_time,
            seen: &[],
            is_audit: false,
        };
        Ok(match triage.triage(program, suspect)? {
            Triaged::New(found, _) => Some(*found),
            _ => None,
        })
    }
}

impl Triage<'_> {
    fn dialect(&self) -> Dialect {
        Library::dialect_of(self.library)
    }

    /// The findings of `program` that are of the kind of `suspect`, with their fingerprints.
    fn explained(&self, program: &Program, suspect: &Finding) -> io::Result<Vec<Finding>> {
        let [quick, _] = check_levels_for(suspect, self.dialect());
        let check_level =
            if self.dialect().can(Capability::SlowSteps) { quick } else { CheckLevel::BRIEF };
        Ok(match (self.run)(program.to_string(), check_level, RunMode::Explained)? {
            Outcome::Judged(report) => {
                report.findings.into_iter().filter(|it| it.kind == suspect.kind).collect()
            }
            _ => Vec::new(),
        })
    }

    fn is_new(&self, finding: &Finding) -> bool {
        !self.seen.contains(&finding.fingerprint)
    }

    /// Whether all that is like `suspect` among `findings` has been seen. `None` if there is no such.
    fn are_seen(&self, findings: &[Finding], suspect: &Finding) -> Option<bool> {
        let alike = findings.iter().filter(|finding| are_alike(finding, suspect));
        alike.map(|finding| !self.is_new(finding)).min()
    }

    fn is_seen(&self, program: &Program, suspect: &Finding) -> io::Result<Option<bool>> {
        Ok(self.are_seen(&self.explained(program, suspect)?, suspect))
    }

    /// `None` if `fails` does not hold of `program` itself.
    fn shrunk(
        &self,
        program: &Program,
        fails: &dyn Fn(&Program) -> io::Result<bool>,
    ) -> io::Result<Option<Program>> {
        let mut failure = None;
        let mut still_fails = |candidate: &Program| {
            (self.should_continue)()
                .then(|| fails(candidate))?
                .map_err(|error| failure = Some(error))
                .ok()
        };
        let small = (still_fails(program) == Some(true))
            .then(|| shrink(program, self.dialect(), &mut still_fails));
        failure.map_or(Ok(small), Err)
    }

    pub fn triage(&self, program: &Program, suspect: &Finding) -> io::Result<Triaged> {
        let started = Instant::now();
        let should_continue = &|| (self.should_continue)() && started.elapsed() < self.shrink_time;
        Triage { should_continue, ..*self }.follow(program, suspect)
    }

    fn follow(&self, program: &Program, suspect: &Finding) -> io::Result<Triaged> {
        // A holder is the same before shrinking as after.
        let has_holder = suspect.is_about_memory() && !self.seen.is_empty();
        let findings = if has_holder { self.explained(program, suspect)? } else { Vec::new() };
        // Only a search for holders tells a leak that lies beside an old one.
        let is_beside =
            |it: &&Finding| self.are_seen(&findings, suspect) == Some(true) && self.is_new(it);
        let suspect = findings.iter().find(is_beside).unwrap_or(suspect);
        let was_seen = self.are_seen(&findings, suspect);
        // In Python, one that is not named gives way to the features, which shrinking changes.
        let was_seen = was_seen
            .filter(|&was_seen| was_seen || !self.dialect().can(Capability::AnonymousCulprits));
        if self.is_audit && was_seen == Some(true) {
            return Ok(Triaged::Seen(None));
        }
        let [quick, sure] = check_levels_for(suspect, self.dialect());
        let mut small = self.shrunk(program, &|candidate| {
            let outcome = (self.run)(candidate.to_string(), quick, RunMode::Plain)?;
            Ok(same_fault(outcome, suspect).is_some())
        })?;
        if let Some(shrunk) = small.as_ref().filter(|_| !self.seen.is_empty()) {
            if !(self.should_continue)()
                && (!has_holder || self.dialect().can(Capability::AnonymousCulprits))
            {
                // What is left of it would pass for a part of its fingerprint.
                return Ok(Triaged::Unconfirmed);
            }
            if self.is_seen(shrunk, suspect)? == Some(true) {
                if was_seen != Some(false) {
                    return Ok(Triaged::Seen(Some(DedupKey::of(suspect, shrunk, self.dialect()))));
                }
                // It has slipped from a new fault to an old one.
                small = None;
            }
        }
        if small.is_none() && was_seen == Some(false) {
            let is_new = |candidate: &Program| Ok(self.is_seen(candidate, suspect)? == Some(false));
            small = self.shrunk(program, &is_new)?;
        }
        for candidate in small.iter().chain([program]) {
            if let Some(found) = self.confirmed(candidate, program, suspect, sure)? {
                let dedup_key = DedupKey::of(found.finding(), candidate, self.dialect());
                return Ok(Triaged::New(found.into(), dedup_key));
            }
        }
        Ok(Triaged::Unconfirmed)
    }

    fn confirmed(
        &self,
        candidate: &Program,
        original: &Program,
        suspect: &Finding,
        check_level: CheckLevel,
    ) -> io::Result<Option<Found>> {
        // The fault may be the program's own, or another of the subject's.
        let without = || (self.run)(candidate.to_string(), CheckLevel::BRIEF, RunMode::WithoutBug);
        let needs_bug = self.planted.is_some() && same_fault(without()?, suspect).is_none();
        let expects =
            original.expects.iter().copied().filter(|&kind| kind == suspect.kind).collect();
        let canary = Program { expects, ..candidate.clone() };
        let text =
            as_regression(&canary, suspect, self.planted.filter(|_| needs_bug), self.library);
        let Outcome::Judged(mut report) =
            (self.run)(text.clone(), check_level, RunMode::Explained)?
        else {
            return Ok(None);
        };
        report.findings.retain(|other| are_alike(other, suspect));
        report.findings.sort_by_key(|finding| !self.is_new(finding));
        report.findings.truncate(1);
        let Some(finding) = report.findings.first() else { return Ok(None) };
        let reproducer = self.library.map(|library| {
            let as_run = parse(&text).expect("a printed program parses");
            reproducer(library, &as_run, finding, report.passes)
                .map(|text| Reproducer { text, path: None })
        });
        report.undecided = None;
        let (statements, seen_after) = (candidate.statements(), Default::default());
        Ok(Some(Found { report, text, statements, reproducer, path: None, seen_after }))
    }
}

/// The text of a file for `regressions/`.
fn as_regression(
    program: &Program,
    finding: &Finding,
    planted: Option<&str>,
    library: Option<Library>,
) -> String {
    let bug = planted.and_then(|name| bug_named(name).ok());
    let catches =
        bug.map(|bug| Catch { bug: bug.name.into(), kind: finding.kind, at: Position::default() });
    let program = Program {
        sources: Vec::from_iter(bug.map(|bug| bug.source.to_owned())),
        catches: Vec::from_iter(catches),
        ..program.clone()
    };
    let it = library.map_or("It".into(), |library| format!("On {}, it", library.name));
    let about = bug.map_or_else(
        || match finding.resource {
            Resource::Subject | Resource::Stack => format!("{it} gave `{}`.", finding.kind),
            _ => format!("{it} gave `{}` on {}.", finding.kind, finding.resource.name()),
        },
        |bug| format!("The bug: {}.", bug.cause),
    );
    format!("# {}\nformat 1\n{program}", printable(&about))
}
