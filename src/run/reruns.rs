//! The checks that run a smaller form of the program several times.

use super::lockstep::Interruption;
use super::rehearsal::{Rehearsal, shortened};
use super::{End, Run, STACK_BYTES};
use crate::ledger::Meter;
use crate::oracle::residue::{self, Drained};
use crate::oracle::stack_depth::{self, Depths, Gauge};
use crate::program::{Halt, Program, walk};

/// How much stack is painted. The next is tried when one is too little.
const GAUGE_BYTES: [usize; 3] = [512 << 10, 8 << 20, STACK_BYTES / 2];

impl Run<'_> {
    pub(super) fn check_stack(&mut self) -> Result<(), End> {
        let Some(quarter) = self.depths(1)? else { return Ok(()) };
        if let Some(whole) = self.depths(4)?
            && stack_depth::is_suspect(&quarter, &whole)
            && let Some(half) = self.depths(2)?
            && let Some(finding) = stack_depth::verdict(&quarter, &half, &whole)
        {
            self.verdict.add(finding);
        }
        Ok(())
    }

    fn depths(&mut self, quarters: u64) -> Result<Option<Depths>, End> {
        let Some((program, repeats)) = stack_depth::scaled(self.program, quarters) else {
            return Ok(None);
        };
        for bytes in GAUGE_BYTES {
            // SAFETY: `run` started this thread with twice as much, and with a gauge a rehearsal
            // starts no thread.
            let gauge = Some(unsafe { Gauge::paint(bytes) });
            let depths = Some(Default::default());
            let mut rehearsal = Rehearsal { lockstep: &mut self.lockstep, gauge, depths };
            let (walked, depths) = (walk(&program, &mut rehearsal), rehearsal.depths);
            if !self.close_rehearsal(walked, "stack depth")? {
                return Ok(None);
            }
            if let Some(bytes) = depths {
                return Ok(Some(Depths { repeats, bytes }));
            }
        }
        self.verdict.leave_open("the subject uses too much stack for it to be measured");
        Ok(None)
    }

    /// `after` is from the end of the run as written, by which start-up is mostly over.
    pub(super) fn check_heaps(&mut self, after: &Drained) -> Result<(), End> {
        let program = shortened(self.program);
        if !self.rerun(&program)? || !Drained::read(&self.ledger)?.heaps_rose_since(after) {
            return Ok(());
        }
        let mut meter = Meter::start(&self.ledger, residue::RERUNS, Vec::new())?;
        while self.rerun(&program)? {
            if let Some(stop) = meter.end_pass(&self.ledger, &[])? {
                self.verdict.add_all(residue::left_by_each_run(&meter, stop));
                break;
            }
        }
        Ok(())
    }

    fn rerun(&mut self, program: &Program) -> Result<bool, End> {
        let mut rehearsal = Rehearsal { lockstep: &mut self.lockstep, gauge: None, depths: None };
        let walked = walk(program, &mut rehearsal);
        self.close_rehearsal(walked, "residue on the heaps")
    }

    /// Says whether the rehearsal ran to its end. If not, the report says `check` was left out.
    fn close_rehearsal(&mut self, walked: Result<(), Halt>, check: &str) -> Result<bool, End> {
        let obstacle = match (walked, &self.lockstep.interruption) {
            (Ok(()), _) => None,
            (Err(Halt::Mistake(_)), _) => Some("the program is not valid with fewer repeats"),
            (_, Some(Interruption::OutOfMemory)) => Some("memory ran out"),
            (Err(halt), _) => return Err(self.conclude(halt)),
        };
        self.lockstep.interruption = None;
        self.verdict
            .report
            .unwatched
            .extend(obstacle.map(|obstacle| format!("{check} ({obstacle})")));
        self.finish()?;
        Ok(obstacle.is_none())
    }
}
