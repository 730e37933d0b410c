//! One program on one subject, step by step, under the oracles.
//!
//! The counters are the process's, so nothing else may be running in it.

mod faults;
mod lockstep;
mod main_run;
mod progress;
mod provenance;
mod report_builder;
mod reproducer;
mod reruns;
mod runner;
mod script;
mod short_run;

use leakgate_core::finding::{Cause, Finding, Kind};
use leakgate_core::steady::{Plan, Stop};
use leakgate_core::unwatched::Unwatched;
use leakgate_report::Report;
use leakgate_report::words::counted;
use leakgate_track::explain::Target;
use leakgate_track::{Counters, Error, python, record};
use lockstep::Lockstep;
use main_run::MainRun;
pub use progress::Progress;
use report_builder::ReportBuilder;
pub use reproducer::reproducer;
pub use runner::Runner;
use serde::{Deserialize, Serialize};

use crate::oracle::allocator;
use crate::oracle::growth::{Growth, Screen};
use crate::oracle::late_release::LateRelease;
use crate::oracle::residue::Drained;
use crate::program::{
    Capability, Conventions, Halt, Program, ProgramError, ProgramErrorKind, StepLocation, walk,
};
use crate::subject::Adapter;

/// How one run of a program ended.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every outcome is judged")]
pub enum Outcome {
    Judged(Report),
    /// The subject lacks something that the program needs.
    Skipped(String),
    Invalid(ProgramError),
}

/// How a program's loops are judged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum CheckLevel {
    /// A few passes, by the exact counters. A loop that is not level by then is undecided.
    Screen,
    Rule(Plan),
}

impl CheckLevel {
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

impl Runner {
    /// `announce` is told of each finding as it is made.
    pub fn run(
        &self,
        program: &Program,
        subject: &mut dyn Adapter,
        check_level: CheckLevel,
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
        let counters = if let CheckLevel::Screen = check_level {
            &self.exact_counters
        } else {
            &self.counters
        };
        let mut lockstep = Lockstep::new(subject, progress, ReportBuilder::new(announce));
        lockstep.explains =
            self.explains.get() && (record::is_on() || dialect.can(Capability::FindsHolders));
        let _tracking = (lockstep.explains && dialect.can(Capability::FindsHolders)).then(|| {
            python::attach(None);
            record::Tracking::start()
        });
        Run { program, lockstep, counters, check_level, profiling: self.profiling.get() }.judge()
    }
}

struct Run<'a> {
    program: &'a Program,
    lockstep: Lockstep<'a>,
    counters: &'a Counters,
    check_level: CheckLevel,
    profiling: Profiling,
}

/// Why a run ends early.
enum End {
    ProgramError(ProgramError),
    Counters(Error),
    /// The verdict has the reason.
    Concluded,
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Counters(error)
    }
}

impl Run<'_> {
    fn judge(mut self) -> Outcome {
        let ended = self.all_checks();
        let has_findings = !self.lockstep.verdict.report.findings.is_empty();
        if matches!(ended, Err(End::ProgramError(_))) || ended.is_err() && !has_findings {
            // The subject may serve another program.
            let _ = self.finish();
        }
        let counters = self.lockstep.counters(self.counters);
        // Taken on every way out, or the next program would get it.
        let (mut verdict, discrepancy) = (self.lockstep.verdict, allocator::audit());
        match ended {
            Err(End::ProgramError(ProgramError {
                at,
                message,
                kind: ProgramErrorKind::Unsupported,
                ..
            })) => {
                if verdict.report.findings.is_empty() {
                    return Outcome::Skipped(format!("line {}: {message}", at.line));
                }
                verdict.mark_unwatched(format!("from line {} on: {message}", at.line));
            }
            Err(End::ProgramError(program_error)) => return Outcome::Invalid(program_error),
            Err(End::Counters(error)) => verdict.mark_undecided(error),
            Ok(()) | Err(End::Concluded) => {}
        }
        verdict.add_any(discrepancy);
        if self.lockstep.model.dialect.can(Capability::ReferenceCycles)
            && verdict.has(Kind::LateRelease)
        {
            // A graph that has leaked keeps its foreign operands too, through no fault of DLPack's.
            verdict.report.findings.retain(|finding| finding.cause != Cause::DeleterNeverRan);
        }
        if let CheckLevel::Rule(_) = self.check_level {
            if !self.program.has_loop {
                verdict.mark_unwatched(Unwatched::Growth);
            }
            if !self.lockstep.model.dialect.has_values {
                verdict.mark_unwatched("values, as the simulated GPU skips the library's kernels");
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
            (Drained::read(&self.lockstep.counters(self.counters))?, record::now());
        self.run_as_written()?;
        self.finish()?;
        let after = Drained::read(&self.lockstep.counters(self.counters))?;
        if !self.lockstep.model.dialect.can(Capability::NoLazyStartUp) {
            // A library may start a pool of threads or open a device at any time. And what grows
            // may be let go by `empty_cache`, so residue says something that growth does not.
            return self.check_values_and_reruns(after.rose_since(&before).then_some(&after));
        }
        let left = after.left_since(&before).and_then(|left| {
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

    fn last_site(&self) -> StepLocation {
        StepLocation { at: self.program.body.end, ..StepLocation::default() }
    }

    fn finish(&mut self) -> Result<(), End> {
        self.lockstep.finish(self.last_site()).map_err(|halt| self.conclude(halt))
    }

    /// Makes sure that the verdict has the reason for `halt`.
    fn conclude(&mut self, halt: Halt) -> End {
        if let Halt::ProgramError(program_error) = halt {
            return End::ProgramError(program_error);
        }
        if self.lockstep.ran_out && self.lockstep.verdict.report.findings.is_empty() {
            self.lockstep.verdict.mark_undecided("memory ran out before the end of the program");
        }
        End::Concluded
    }

    fn run_as_written(&mut self) -> Result<(), End> {
        let last_site = self.last_site();
        let mut main_run = MainRun {
            lockstep: &mut self.lockstep,
            counters: self.counters,
            check_level: self.check_level,
            growth: None,
            screen: Screen::default(),
            late_release: LateRelease::start(),
            started_at: record::now(),
            profiling: self.profiling,
        };
        let walked = walk(self.program, &mut main_run);
        main_run.lockstep.progress.allow_pass(None);
        let Err(halt) = walked.and_then(|()| {
            main_run.lockstep.model.sweep();
            main_run.look_for_late_release(last_site, None)
        }) else {
            if main_run.lockstep.verdict.report.profile.is_none() {
                main_run.take_profile();
            }
            return Ok(());
        };
        // A loop that grows until it meets a limit, or the end of memory, has shown its growth.
        let ran_out = main_run.lockstep.ran_out;
        let limit = match &halt {
            Halt::ProgramError(program_error)
                if program_error.kind == ProgramErrorKind::OverLimit =>
            {
                Some(program_error)
            }
            _ => None,
        };
        let met_limit = |growth: &Growth| limit.is_some() && growth.is_own_fault();
        if let Some(growth) = main_run.growth.take().filter(|growth| ran_out || met_limit(growth)) {
            let mut report = growth.verdict(Stop::OutOfMemory);
            if let (Some(finding), Some(ProgramError { at, message, .. })) =
                (report.findings.first_mut(), limit)
            {
                finding.notes.push(format!("the run ended on line {}: {message}", at.line));
            }
            if ran_out || !report.findings.is_empty() {
                main_run.end_loop(&growth, report, None);
                return Err(End::Concluded);
            }
        }
        Err(self.conclude(halt))
    }
}
