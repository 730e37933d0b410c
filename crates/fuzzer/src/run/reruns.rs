//! The checks that run a smaller form of the program several times.

use leakgate_core::finding::Kind;
use leakgate_track::Meter;
use leakgate_track::explain::Target;

use super::bench::STACK_BYTES;
use super::rehearsal::{Rehearsal, shortened};
use super::{End, Rigour, Run};
use crate::model::Model;
use crate::oracle::gauge::Gauge;
use crate::oracle::residue::{self, Drained};
use crate::oracle::stack_depth::{self, Depths};
use crate::program::{Capability, Halt, Mistake, MistakeKind, Program, walk};

/// How much stack is painted. The next is tried when one is too little.
const GAUGE_BYTES: [usize; 3] = [128 << 10, 4 << 20, STACK_BYTES / 2];

impl Run<'_> {
    pub(super) fn check_stack(&mut self) -> Result<(), End> {
        let Some(quarter) = self.depths(1)? else { return Ok(()) };
        if let Some(whole) = self.depths(4)?
            && stack_depth::is_suspect(&quarter, &whole)
            && let Some(half) = self.depths(2)?
            // The first time, start-up may have gone deeper than the graph.
            && let Some(quarter) = self.depths(1)?
            && let Some(finding) = stack_depth::verdict(self.program, self.lockstep.model.dialect, [&quarter, &half, &whole])
        {
            self.lockstep.verdict.add(finding);
        }
        Ok(())
    }

    fn depths(&mut self, quarters: u64) -> Result<Option<Depths>, End> {
        // In a library, large frames that do not recur may hide a short recursion.
        let stretches = !self.lockstep.model.dialect.can(Capability::IterativeGraphWalks)
            && !matches!(self.rigour, Rigour::Screen);
        let Some((program, repeats)) = stack_depth::scaled(self.program, quarters, stretches)
        else {
            return Ok(None);
        };
        for bytes in GAUGE_BYTES {
            // SAFETY: the bench's thread has twice as much, and with a gauge a rehearsal
            // starts no thread.
            let gauge = Some(unsafe { Gauge::paint(bytes) });
            let depths = Some(Default::default());
            let mut rehearsal = Rehearsal {
                lockstep: &mut self.lockstep,
                passes: 2,
                program: &program,
                gauge,
                depths,
            };
            let (walked, depths) = (walk(&program, &mut rehearsal), rehearsal.depths);
            if !self.close_rehearsal(walked, "stack depth")? {
                return Ok(None);
            }
            if let Some(bytes) = depths {
                return Ok(Some(Depths { repeats, bytes }));
            }
        }
        self.lockstep.verdict.leave_open("the subject uses too much stack for it to be measured");
        Ok(None)
    }

    /// One rerun compares values. `suspect` is the reading after the run as written, if a counter
    /// rose in that. It may have been start-up, so it is judged by whether it goes on rising.
    pub(super) fn check_values_and_reruns(&mut self, suspect: Option<&Drained>) -> Result<(), End> {
        let program = shortened(self.program);
        self.lockstep.model = Model::with_values(self.lockstep.model.dialect);
        let (true, Some(earlier)) = (self.rerun(&program)?, suspect) else { return Ok(()) };
        if !Drained::read(&self.lockstep.counters(self.ledger))?.rose_since(earlier) {
            return Ok(());
        }
        if let Rigour::Screen = self.rigour {
            self.lockstep.verdict.suspect(Kind::Residue, "a counter rose with each of two runs");
            return Ok(());
        }
        let mut meter =
            Meter::start(&self.lockstep.counters(self.ledger), residue::RERUNS, Vec::new())?;
        while self.rerun(&program)? {
            if let Some(stop) = meter.end_pass(&self.lockstep.counters(self.ledger), &[])? {
                let mut report = residue::left_by_each_run(&meter, stop);
                let (target, finding) =
                    (meter.trails.as_ref().map(Target::Growth), report.findings.pop());
                report.findings.extend(finding.map(|it| self.lockstep.explained(it, target, None)));
                self.lockstep.verdict.add_all(report);
                break;
            }
        }
        Ok(())
    }

    fn rerun(&mut self, program: &Program) -> Result<bool, End> {
        // With two, what one pass leaves meets the next. A screening leaves that to its sample.
        let passes = if let Rigour::Screen = self.rigour { 1 } else { 2 };
        let mut rehearsal =
            Rehearsal { lockstep: &mut self.lockstep, passes, program, gauge: None, depths: None };
        let walked = walk(program, &mut rehearsal);
        self.close_rehearsal(walked, "values, and residue on the heaps")
    }

    /// Says whether the rehearsal ran to its end. If not, the report says `check` was left out.
    fn close_rehearsal(&mut self, walked: Result<(), Halt>, check: &str) -> Result<bool, End> {
        let obstacle = match walked {
            Ok(()) => None,
            Err(Halt::Mistake(Mistake { kind: MistakeKind::Unsupported, .. })) => {
                Some("the subject lacks a step")
            }
            Err(Halt::Mistake(_)) => Some("the program is not valid with fewer repeats"),
            Err(_) if std::mem::take(&mut self.lockstep.ran_out) => Some("memory ran out"),
            Err(halt) => return Err(self.conclude(halt)),
        };
        if let Some(obstacle) = obstacle {
            self.lockstep.verdict.leave_out(format!("{check} ({obstacle})"));
        }
        self.finish()?;
        Ok(obstacle.is_none())
    }
}
