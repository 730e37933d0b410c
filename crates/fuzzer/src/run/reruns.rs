//! The checks that run a smaller form of the program several times.

use leakgate_core::finding::Kind;
use leakgate_track::Sampler;

use super::runner::STACK_BYTES;
use super::short_run::{Reads, ShortRun, shortened};
use super::{CheckLevel, End, Run};
use crate::model::Model;
use crate::oracle::painted_stack::PaintedStack;
use crate::oracle::residue::{self, Drained};
use crate::oracle::stack_depth::{self, Depths};
use crate::program::{Capability, Halt, Program, ProgramError, ProgramErrorKind, walk};

/// How much stack is painted. The next is tried when one is too little.
const PAINTED_BYTES: [usize; 3] = [128 << 10, 4 << 20, STACK_BYTES / 2];

impl Run<'_> {
    pub(super) fn check_stack(&mut self) -> Result<(), End> {
        let Some(quarter) = self.depths(1)? else { return Ok(()) };
        if let Some(whole) = self.depths(4)?
            && stack_depth::is_suspect(&quarter, &whole)
            && let Some(half) = self.depths(2)?
            && let Some(most) = self.depths(3)?
            // The first time, start-up may have gone deeper than the graph.
            && let Some(quarter) = self.depths(1)?
            && let Some(finding) = stack_depth::verdict(self.program, self.lockstep.model.dialect, [&quarter, &half, &most, &whole])
        {
            self.lockstep.verdict.add(finding);
        }
        Ok(())
    }

    fn depths(&mut self, quarters: u64) -> Result<Option<Depths>, End> {
        // In a library, large frames that do not recur may hide a short recursion.
        let stretches = !self.lockstep.model.dialect.can(Capability::IterativeGraphWalks)
            && !matches!(self.check_level, CheckLevel::Screen);
        let Some((program, repeats)) = stack_depth::scaled(self.program, quarters, stretches)
        else {
            return Ok(None);
        };
        for bytes in PAINTED_BYTES {
            // SAFETY: the runner's thread has twice as much, and on a painted stack a short run
            // starts no thread.
            let painted_stack = Some(unsafe { PaintedStack::paint(bytes) });
            let mut short_run =
                ShortRun::new(&mut self.lockstep, &program, 2, Reads::AfterEachStep);
            (short_run.painted_stack, short_run.depths) = (painted_stack, Some(Default::default()));
            let (walked, depths) = (walk(&program, &mut short_run), short_run.depths);
            if !self.close_short_run(walked, "stack depth")? {
                return Ok(None);
            }
            if let Some(bytes) = depths {
                return Ok(Some(Depths { repeats, bytes }));
            }
        }
        self.lockstep
            .verdict
            .mark_undecided("the subject uses too much stack for it to be measured");
        Ok(None)
    }

    /// Two reruns compare values. `suspect` is the reading after the run as written, if a counter
    /// rose in that. It may have been start-up, so it is judged by whether it goes on rising.
    pub(super) fn check_values_and_reruns(&mut self, suspect: Option<&Drained>) -> Result<(), End> {
        let program = shortened(self.program);
        self.lockstep.model = Model::with_values(self.lockstep.model.dialect);
        if !self.rerun(&program, Reads::AfterEachStep)? {
            return Ok(());
        }
        // Only a GPU works behind the host's back.
        if program.gpus > 0
            && self.lockstep.model.dialect.has_values
            && !self.lockstep.verdict.has(Kind::WrongValue)
        {
            self.lockstep.model = Model::with_values(self.lockstep.model.dialect);
            self.rerun(&program, Reads::AtEnd)?;
        }
        let Some(earlier) = suspect else { return Ok(()) };
        if !Drained::read(&self.lockstep.counters(self.counters))?.rose_since(earlier) {
            return Ok(());
        }
        if let CheckLevel::Screen = self.check_level {
            self.lockstep.verdict.suspect(Kind::Residue, "a counter rose with each of two runs");
            return Ok(());
        }
        let mut sampler =
            Sampler::start(&self.lockstep.counters(self.counters), residue::RERUNS, Vec::new())?;
        while self.rerun(&program, Reads::AfterEachStep)? {
            if let Some(stop) = sampler.end_pass(&self.lockstep.counters(self.counters), &[])? {
                let mut report = residue::left_by_each_run(&sampler, stop);
                if let Some(finding) = report.findings.pop() {
                    report.findings = self.lockstep.explained_by_holder(finding, &sampler, None);
                }
                self.lockstep.verdict.add_all(report);
                break;
            }
        }
        Ok(())
    }

    fn rerun(&mut self, program: &Program, reads: Reads) -> Result<bool, End> {
        // With two, what one pass leaves meets the next. A screening leaves that to its sample.
        let passes = if let CheckLevel::Screen = self.check_level { 1 } else { 2 };
        let walked = walk(program, &mut ShortRun::new(&mut self.lockstep, program, passes, reads));
        self.close_short_run(walked, "values, and residue on the heaps")
    }

    /// Says whether the short run ran to its end. If not, the report says `check` was left out.
    fn close_short_run(&mut self, walked: Result<(), Halt>, check: &str) -> Result<bool, End> {
        let obstacle = match walked {
            Ok(()) => None,
            Err(Halt::ProgramError(ProgramError {
                kind: ProgramErrorKind::Unsupported, ..
            })) => Some("the subject lacks a step"),
            Err(Halt::ProgramError(_)) => Some("the program is not valid with fewer repeats"),
            Err(_) if std::mem::take(&mut self.lockstep.ran_out) => Some("memory ran out"),
            Err(halt) => return Err(self.conclude(halt)),
        };
        if let Some(obstacle) = obstacle {
            self.lockstep.verdict.mark_unwatched(format!("{check} ({obstacle})"));
        }
        self.finish()?;
        Ok(obstacle.is_none())
    }
}
