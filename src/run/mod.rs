//! One program on one subject, step by step, under the oracles.
//!
//! The counters are the process's, so nothing else may be running in it.

mod lockstep;
mod progress;
mod rehearsal;
mod reruns;
#[cfg(test)]
mod tests;
mod verdict;
mod watched;

use std::{panic, thread};

use lockstep::{Interruption, Lockstep};
pub(crate) use progress::Progress;
use verdict::Verdict;
use watched::Watched;

use crate::finding::{Finding, Kind};
use crate::ledger::{Error, Ledger};
use crate::oracle::allocator;
use crate::oracle::growth::Growth;
use crate::oracle::late_release::LateRelease;
use crate::oracle::residue::Drained;
use crate::probe::private::{seen, unseen};
use crate::program::{Halt, Mistake, Program, Site, walk};
use crate::report::campaign::Outcome;
use crate::report::{Report, Undecided};
use crate::steady::{Plan, Stop};
use crate::subject::Subject;

/// Only touched pages cost anything, and a subject that recurses gets to finish its program.
const STACK_BYTES: usize = 256 << 20;

/// `announce` is told of each finding as it is made.
pub(crate) fn run(
    program: &Program,
    subject: &mut dyn Subject,
    plan: Plan,
    progress: &Progress,
    announce: &(dyn Fn(&Finding) + Sync),
) -> Outcome {
    if program.gpus > subject.gpus() {
        let (needed, present) = (program.gpus - 1, subject.gpus());
        return Outcome::Skipped(format!(
            "it needs cuda:{needed}, and the subject has {present} GPUs"
        ));
    }
    let judge = || {
        let ledger = match seen(Ledger::open) {
            Ok(ledger) => ledger,
            Err(error) => {
                return Outcome::Judged(Report::without_verdict(Undecided::because(error)));
            }
        };
        let verdict = Verdict::new(announce);
        Run { program, lockstep: Lockstep::new(subject, progress), ledger, plan, verdict }.judge()
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("subject".into()).stack_size(STACK_BYTES);
        match builder.spawn_scoped(scope, || unseen(judge)) {
            Ok(thread) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(error) => Outcome::Judged(Report::without_verdict(Undecided::because(format!(
                "cannot start a thread with {} MiB of stack: {error}",
                STACK_BYTES >> 20
            )))),
        }
    })
}

struct Run<'a> {
    program: &'a Program,
    lockstep: Lockstep<'a>,
    ledger: Ledger,
    plan: Plan,
    verdict: Verdict<'a>,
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
        match self.all_checks() {
            Err(End::Mistake(mistake)) => return Outcome::Mistaken(mistake),
            Err(End::Ledger(error)) => self.verdict.leave_open(error),
            Ok(()) | Err(End::Concluded) => {}
        }
        allocator::audit().into_iter().for_each(|finding| self.verdict.add(finding));
        if !self.program.has_loop {
            self.verdict.leave_out("growth, as the program has no `loop`".into());
        }
        self.verdict.report.unwatched.extend(self.ledger.unwatched());
        Outcome::Judged(self.verdict.report)
    }

    fn all_checks(&mut self) -> Result<(), End> {
        // First, since the program at its full size may overflow the stack.
        self.check_stack()?;
        self.finish()?;
        let before = Drained::read(&self.ledger)?;
        self.run_as_written()?;
        self.finish()?;
        let after = Drained::read(&self.ledger)?;
        let findings = &self.verdict.report.findings;
        let subject_grows =
            findings.iter().any(|finding| finding.kind == Kind::Growth && finding.holder.is_none());
        if let Some(finding) = after.left_since(&before) {
            self.verdict.add(finding);
        } else if after.heaps_rose_since(&before) && !subject_grows {
            self.check_heaps(&after)?;
        }
        Ok(())
    }

    fn last_site(&self) -> Site {
        Site { at: self.program.body.end, ..Site::default() }
    }

    fn finish(&mut self) -> Result<(), End> {
        self.lockstep.finish(self.last_site()).map_err(|halt| self.conclude(halt))
    }

    /// Puts the reason for `halt` into the verdict.
    fn conclude(&mut self, halt: Halt) -> End {
        match (halt, self.lockstep.interruption.take()) {
            (Halt::Mistake(mistake), _) => return End::Mistake(mistake),
            (_, Some(Interruption::Finding(finding))) => self.verdict.add(finding),
            (_, Some(Interruption::OutOfMemory)) if self.verdict.report.findings.is_empty() => {
                self.verdict.leave_open("memory ran out before the end of the program");
            }
            _ => {}
        }
        End::Concluded
    }

    fn run_as_written(&mut self) -> Result<(), End> {
        let last_site = self.last_site();
        let mut watched = Watched {
            lockstep: &mut self.lockstep,
            verdict: &mut self.verdict,
            ledger: &self.ledger,
            plan: self.plan,
            growth: None,
            late_release: Some(LateRelease::start()),
        };
        let Err(halt) = walk(self.program, &mut watched).and_then(|()| {
            watched.lockstep.model.sweep();
            watched.look_for_late_release(last_site)
        }) else {
            return Ok(());
        };
        // A loop that grows until it meets a limit, or the end of memory, has shown its growth.
        let ran_out = matches!(watched.lockstep.interruption, Some(Interruption::OutOfMemory));
        let limit = match &halt {
            Halt::Mistake(mistake) if mistake.is_over_limit() => Some(mistake),
            _ => None,
        };
        let met_limit = |growth: &Growth| limit.is_some() && growth.is_own_fault();
        if let Some(growth) = watched.growth.filter(|growth| ran_out || met_limit(growth)) {
            let mut report = growth.verdict(Stop::OutOfMemory);
            if let (Some(finding), Some(Mistake { at, message, .. })) =
                (report.findings.first_mut(), limit)
            {
                finding.notes.push(format!("the run ended on line {}: {message}", at.line));
            }
            if ran_out || !report.findings.is_empty() {
                self.verdict.add_loop(report);
                return Err(End::Concluded);
            }
        }
        Err(self.conclude(halt))
    }
}
