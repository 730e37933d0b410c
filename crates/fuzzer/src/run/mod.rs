//! One program on one subject, step by step, under the oracles.
//!
//! The counters are the process's, so nothing else may be running in it.

mod bench;
mod faults;
mod lockstep;
mod progress;
mod provenance;
mod rehearsal;
mod reproducer;
mod reruns;
mod script;
mod verdict;
mod watched;

pub use bench::Bench;
use leakgate_core::finding::{Cause, Finding, Kind};
use leakgate_core::steady::{Plan, Stop};
use leakgate_core::unwatched::Unwatched;
use leakgate_report::Report;
use leakgate_report::words::counted;
use leakgate_track::explain::Target;
use leakgate_track::{Error, Ledger, native, record};
use lockstep::Lockstep;
pub use progress::Progress;
pub use reproducer::reproducer;
use serde::{Deserialize, Serialize};
use verdict::Verdict;
use watched::Watched;

use crate::oracle::allocator;
use crate::oracle::growth::{Growth, Screen};
use crate::oracle::late_release::LateRelease;
use crate::oracle::residue::Drained;
use crate::program::{Capability, Conventions, Halt, Mistake, MistakeKind, Program, Site, walk};
use crate::subject::Adapter;

/// How one run of a program ended.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every outcome is judged")]
pub enum Outcome {
    Judged(Report),
    /// The subject lacks something that the program needs.
    Skipped(String),
    Mistaken(Mistake),
}

/// How a program's loops are judged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Rigour {
    /// A few passes, by the exact counters. A loop that is not level by then is undecided.
    Screen,
    Rule(Plan),
}

impl Rigour {
    /// Enough to tell which suspects deserve the full rule, and to shrink them by.
    pub const BRIEF: Self = Self::Rule(Plan { clear_from: 64, passes_max: 256, ..Plan::FULL });
}

/// When a report gets a profile of the heap and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Profiling {
    #[default]
    Never,
    OnFinding,
    Always,
}

impl Bench {
    /// `announce` is told of each finding as it is made.
    pub fn run(
        &self,
        program: &Program,
        subject: &mut dyn Adapter,
        rigour: Rigour,
        progress: &Progress,
        announce: &(dyn Fn(&Finding) + Sync),
    ) -> Outcome {
        let dialect = subject.dialect();
        if program.gpus > dialect.gpus {
            let (needed, present) = (program.gpus - 1, counted(dialect.gpus as f64, "GPU"));
            let is_bare = dialect.conventions == Conventions::Torch && dialect.gpus == 0;
            let hint = if is_bare { "; `leakgate exec` gives a CUDA build some" } else { "" };
            return Outcome::Skipped(format!(
                "it needs cuda:{needed}, and the subject has {present}{hint}"
            ));
        }
        if let Some(part) = dialect.lacks_part_of(program) {
            return Outcome::Skipped(format!("the subject has no `{part}`"));
        }
        let ledger = if let Rigour::Screen = rigour { &self.exact_ledger } else { &self.ledger };
        let mut lockstep = Lockstep::new(subject, progress, Verdict::new(announce));
        lockstep.explains =
            self.explains.get() && (record::is_on() || dialect.can(Capability::FindsHolders));
        if lockstep.explains && dialect.can(Capability::FindsHolders) {
            native::follow_blocks();
        }
        Run { program, lockstep, ledger, rigour, profiling: self.profiling.get() }.judge()
    }
}

struct Run<'a> {
    program: &'a Program,
    lockstep: Lockstep<'a>,
    ledger: &'a Ledger,
    rigour: Rigour,
    profiling: Profiling,
}

/// Why a run ends early.
enum End {
    Mistake(Mistake),
    Ledger(Error),
    /// The verdict has the reason.
    Concluded,
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Ledger(error)
    }
}

impl Run<'_> {
    fn judge(mut self) -> Outcome {
        let ended = self.all_checks();
        let has_findings = !self.lockstep.verdict.report.findings.is_empty();
        if matches!(ended, Err(End::Mistake(_))) || ended.is_err() && !has_findings {
            // The subject may serve another program.
            let _ = self.finish();
        }
        let counters = self.lockstep.counters(self.ledger);
        // Taken on every way out, or the next program would get it.
        let (mut verdict, discrepancy) = (self.lockstep.verdict, allocator::audit());
        match ended {
            Err(End::Mistake(Mistake { at, message, kind: MistakeKind::Unsupported, .. })) => {
                if verdict.report.findings.is_empty() {
                    return Outcome::Skipped(format!("line {}: {message}", at.line));
                }
                verdict.leave_out(format!("from line {} on: {message}", at.line));
            }
            Err(End::Mistake(mistake)) => return Outcome::Mistaken(mistake),
            Err(End::Ledger(error)) => verdict.leave_open(error),
            Ok(()) | Err(End::Concluded) => {}
        }
        verdict.add_any(discrepancy);
        if self.lockstep.model.dialect.can(Capability::ReferenceCycles)
            && verdict.has(Kind::LateRelease)
        {
            // A graph that has leaked keeps its foreign operands too, through no fault of DLPack's.
            verdict.report.findings.retain(|finding| finding.cause != Cause::DeleterNeverRan);
        }
        if let Rigour::Rule(_) = self.rigour {
            if !self.program.has_loop {
                verdict.leave_out(Unwatched::Growth);
            }
            if !self.lockstep.model.dialect.has_values {
                verdict.leave_out("values, as the simulated GPU skips the library's kernels");
            }
            verdict.report.unwatched.extend(counters.unwatched());
        }
        Outcome::Judged(verdict.report)
    }

    fn all_checks(&mut self) -> Result<(), End> {
        // First, since the program at its full size may overflow the stack.
        self.check_stack()?;
        self.finish()?;
        let (before, started_at) =
            (Drained::read(&self.lockstep.counters(self.ledger))?, record::now());
        self.run_as_written()?;
        self.finish()?;
        let after = Drained::read(&self.lockstep.counters(self.ledger))?;
        if !self.lockstep.model.dialect.can(Capability::NoLazyStartUp) {
            // A library may start a pool of threads or open a device at any time. And what grows
            // may be let go by `empty_cache`, so residue says something that growth does not.
            return self.check_values_and_reruns(after.rose_since(&before).then_some(&after));
        }
        let left = after.left_since(&before).map(|left| {
            self.lockstep.explained(left, Some(Target::MadeSince(started_at, &[])), None)
        });
        self.lockstep.verdict.add_any(left);
        let findings = &self.lockstep.verdict.report.findings;
        let is_explained = findings.iter().any(|finding| {
            finding.kind == Kind::Residue
                || finding.kind == Kind::Growth && !finding.is_programs_own
        });
        self.check_values_and_reruns((after.rose_since(&before) && !is_explained).then_some(&after))
    }

    fn last_site(&self) -> Site {
        Site { at: self.program.body.end, ..Site::default() }
    }

    fn finish(&mut self) -> Result<(), End> {
        self.lockstep.finish(self.last_site()).map_err(|halt| self.conclude(halt))
    }

    /// Makes sure that the verdict has the reason for `halt`.
    fn conclude(&mut self, halt: Halt) -> End {
        if let Halt::Mistake(mistake) = halt {
            return End::Mistake(mistake);
        }
        if self.lockstep.ran_out && self.lockstep.verdict.report.findings.is_empty() {
            self.lockstep.verdict.leave_open("memory ran out before the end of the program");
        }
        End::Concluded
    }

    fn run_as_written(&mut self) -> Result<(), End> {
        let last_site = self.last_site();
        let mut watched = Watched {
            lockstep: &mut self.lockstep,
            ledger: self.ledger,
            rigour: self.rigour,
            growth: None,
            screen: Screen::default(),
            late_release: Some(LateRelease::start()),
            started_at: record::now(),
            profiling: self.profiling,
        };
        let Err(halt) = walk(self.program, &mut watched).and_then(|()| {
            watched.lockstep.model.sweep();
            watched.look_for_late_release(last_site, None)
        }) else {
            if watched.lockstep.verdict.report.profile.is_none() {
                watched.take_profile();
            }
            return Ok(());
        };
        // A loop that grows until it meets a limit, or the end of memory, has shown its growth.
        let ran_out = watched.lockstep.ran_out;
        let limit = match &halt {
            Halt::Mistake(mistake) if mistake.kind == MistakeKind::OverLimit => Some(mistake),
            _ => None,
        };
        let met_limit = |growth: &Growth| limit.is_some() && growth.is_own_fault();
        if let Some(growth) = watched.growth.take().filter(|growth| ran_out || met_limit(growth)) {
            let mut report = growth.verdict(Stop::OutOfMemory);
            if let (Some(finding), Some(Mistake { at, message, .. })) =
                (report.findings.first_mut(), limit)
            {
                finding.notes.push(format!("the run ended on line {}: {message}", at.line));
            }
            if ran_out || !report.findings.is_empty() {
                watched.end_loop(&growth, report, None);
                return Err(End::Concluded);
            }
        }
        Err(self.conclude(halt))
    }
}
