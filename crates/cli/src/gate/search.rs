//! Examines generated programs one after another, in this process. Every driver goes through it.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_core::steady::Plan;
use leakgate_fuzzer::generate::{Corpus, Theme};
use leakgate_fuzzer::program::{Capability, Dialect, Features, Op, Program};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Progress, Runner};
use leakgate_fuzzer::subject::Adapter;
use leakgate_probe::private::tracked;
use leakgate_report::{Report, Undecided};
use serde::{Deserialize, Serialize};

use super::dedup::{AuditClock, DedupKeys, Novelty};
use crate::gate::tested::Tested;

/// Decides a list of programs. Each builds on the earlier ones of its job, through a corpus.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub seed: u64,
    /// With none, each program draws its own.
    pub theme: Option<Theme>,
}

impl Sequence {
    pub fn program(&self, index: u64, dialect: Dialect, corpus: &mut Corpus) -> Program {
        let start = fastrand::Rng::with_seed(self.seed).u64(..);
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(start ^ index).u64(..));
        let theme = self.theme.unwrap_or(Theme::drawn(random.u64(..), dialect));
        corpus.next_program(theme, dialect, &mut random)
    }

    /// Those of a search with one job.
    pub fn programs(self, dialect: Dialect) -> impl Iterator<Item = Program> {
        let mut corpus = Corpus::empty();
        (0..).map(move |index| self.program(index, dialect, &mut corpus))
    }
}

pub(super) enum Examined {
    Clean,
    /// It needs something that the subject lacks.
    Skipped,
    /// Each of its findings is a duplicate.
    Repeat,
    NotJudged,
    /// It counts only once it has been confirmed.
    Suspect(Box<Finding>),
}

/// What a suspect is shrunk by, and what then confirms it.
pub(super) fn check_levels_for(suspect: &Finding, dialect: Dialect) -> [CheckLevel; 2] {
    match suspect.kind {
        // Where the model names a holder, it is known to be no cache.
        Kind::Growth if !suspect.is_programs_own => {
            [CheckLevel::BRIEF, CheckLevel::Rule(Plan::FULL)]
        }
        Kind::Growth | Kind::Residue => [CheckLevel::BRIEF; 2],
        Kind::StackDepth if !dialect.can(Capability::IterativeGraphWalks) => [CheckLevel::BRIEF; 2],
        _ => [CheckLevel::Screen, CheckLevel::BRIEF],
    }
}

/// A leak of Python objects moves the C heap too, and the length of the run decides which is named.
pub(super) fn are_alike(one: &Finding, other: &Finding) -> bool {
    let resources = [&one.resource, &other.resource];
    let is_one_leak =
        resources.contains(&&Resource::PythonObjects) && resources.contains(&&Resource::CHeap);
    one.symptom() == other.symptom() || one.kind == other.kind && is_one_leak
}

/// The finding of `outcome` that is the same fault as `finding`.
pub(super) fn same_fault(outcome: Outcome, finding: &Finding) -> Option<Finding> {
    let Outcome::Judged(report) = outcome else { return None };
    report.findings.into_iter().find(|other| are_alike(other, finding))
}

pub(super) struct Searcher {
    pub tested: Tested,
    pub dedup_keys: DedupKeys,
    pub audits: AuditClock,
    /// It screens many programs.
    subject: Kept,
    screening: Duration,
    /// On programs whose passes are alike, and on those whose passes differ.
    sampling: [Duration; 2],
    samples: u64,
}

/// After a finding, a subject may be in no state to be dropped.
type Kept = ManuallyDrop<Box<dyn Adapter>>;

pub(super) fn new_subject(tested: &Tested) -> Result<Kept, String> {
    tracked(|| tested.adapter()).map(ManuallyDrop::new)
}

fn retire(subject: Kept, has_findings: bool) {
    if !has_findings || subject.dialect().can(Capability::SurvivesFindings) {
        tracked(|| drop(ManuallyDrop::into_inner(subject)));
    }
}

/// A subject that has run other programs may have spare room that hides growth.
pub(super) fn run_on_new_subject(
    runner: &Runner,
    tested: &Tested,
    program: &Program,
    check_level: CheckLevel,
    progress: &Progress,
) -> Outcome {
    match new_subject(tested) {
        Ok(mut subject) => {
            let outcome = runner.run(program, &mut **subject, check_level, progress, &|_| {});
            retire(subject, matches!(&outcome, Outcome::Judged(it) if !it.findings.is_empty()));
            outcome
        }
        Err(reason) => Outcome::Judged(Report::without_verdict(Undecided::because(reason))),
    }
}

impl Searcher {
    pub fn new(tested: Tested) -> Result<Self, String> {
        Ok(Self {
            subject: new_subject(&tested)?,
            tested,
            dedup_keys: DedupKeys::default(),
            audits: AuditClock::start(),
            screening: Duration::ZERO,
            sampling: Default::default(),
            samples: 0,
        })
    }

    pub fn examine(&mut self, runner: &Runner, program: &Program, progress: &Progress) -> Examined {
        let started = Instant::now();
        let outcome =
            runner.run(program, &mut **self.subject, CheckLevel::Screen, progress, &|_| {});
        self.screening += started.elapsed();
        let mut report = match outcome {
            Outcome::Judged(report) => report,
            Outcome::Skipped(_) => return Examined::Skipped,
            Outcome::Invalid(_) => return Examined::NotJudged,
        };
        if !report.findings.is_empty()
            && let Ok(new) = new_subject(&self.tested)
        {
            retire(std::mem::replace(&mut self.subject, new), true);
        }
        let (features, audits) = (Features::of(program), self.audits);
        let is_duplicate = |novelty| !audits.admits(novelty);
        let mut suspected =
            report.suspected.iter().map(|&kind| self.dedup_keys.of_kind(kind, features));
        let is_repeat = !report.suspected.is_empty() && suspected.all(is_duplicate);
        // In Python a longer run takes seconds, and would mostly show the same leak as growth.
        let is_plain =
            self.tested.dialect().can(Capability::SlowSteps) && !report.findings.is_empty();
        if !is_repeat
            && !is_plain
            && let Some(closer) = self.run_longer(runner, program, &report, progress)
        {
            match closer {
                Outcome::Judged(mut closer) => {
                    closer.findings.append(&mut report.findings);
                    report = closer;
                }
                _ if report.findings.is_empty() => return Examined::NotJudged,
                _ => {}
            }
        }
        // The generator's short dry run can take a loop that grows by its own fault for a steady one.
        if report.findings.iter().any(|finding| finding.is_programs_own) {
            return Examined::NotJudged;
        }
        let novelty = |finding: &Finding| self.dedup_keys.of_suspect(finding, features);
        let open = report.findings.iter().filter(|finding| !is_duplicate(novelty(finding)));
        match open.min_by_key(|finding| novelty(finding) != Novelty::New) {
            Some(finding) => Examined::Suspect(finding.clone().into()),
            None if is_repeat || !report.findings.is_empty() => Examined::Repeat,
            None if report.undecided.is_some() => Examined::NotJudged,
            None => Examined::Clean,
        }
    }

    /// A longer run, if the screening needs one or there is time for one.
    fn run_longer(
        &mut self,
        runner: &Runner,
        program: &Program,
        screened: &Report,
        progress: &Progress,
    ) -> Option<Outcome> {
        let sampling = &mut self.sampling[usize::from(program.ops.contains(Op::PassShape))];
        let (check_level, spent) = if screened.undecided.is_some() {
            (CheckLevel::BRIEF, &mut self.screening)
        } else if screened.is_clean() && program.has_loop && *sampling * 18 < self.screening {
            // A few passes miss a rare leak and a container that doubles, so a tenth of the time
            // goes to longer runs of programs that look clean.
            self.samples += 1;
            let full = CheckLevel::Rule(Plan { max_time: Duration::from_secs(1), ..Plan::FULL });
            (if self.samples.is_multiple_of(128) { full } else { CheckLevel::BRIEF }, sampling)
        } else {
            return None;
        };
        let started = Instant::now();
        let outcome = run_on_new_subject(runner, &self.tested, program, check_level, progress);
        *spent += started.elapsed();
        Some(outcome)
    }
}
