//! A short run of a program, with no verdict of its own on memory.

use std::collections::BTreeMap;

use super::lockstep::Lockstep;
use crate::oracle::stack_depth::Gauge;
use crate::program::{
    Action, Block, Halt, Handle, Machine, Opener, Position, Program, Site, Step, Value, Variables,
};

/// Twice, so that what one pass leaves meets the next.
const PASSES: usize = 2;
const REPEATS_MAX: u64 = 64;

pub(super) struct Rehearsal<'a, 'b> {
    pub lockstep: &'a mut Lockstep<'b>,
    /// With it, `thread` blocks run on this thread, where they are measured.
    pub gauge: Option<Gauge>,
    /// `None` once a statement has gone too deep for the gauge.
    pub depths: Option<BTreeMap<Position, usize>>,
}

/// `program` with no long `repeat`.
pub(super) fn shortened(program: &Program) -> Program {
    fn shorten(block: &mut Block) {
        for statement in &mut block.statements {
            if let Action::Block(opener, inner) = &mut statement.action {
                if let Opener::Repeat(count) = opener {
                    *count = REPEATS_MAX.min(*count);
                }
                shorten(inner);
            }
        }
    }
    let mut program = program.clone();
    shorten(&mut program.body);
    program
}

impl Machine for Rehearsal<'_, '_> {
    fn call(&mut self, step: &Step, site: Site) -> Result<Value, Halt> {
        self.lockstep.call(step, site)
    }

    fn release(&mut self, handle: Handle, site: Site) -> Result<(), Halt> {
        self.lockstep.release(handle, site)
    }

    fn end_statement(&mut self, site: Site) -> Result<(), Halt> {
        self.lockstep.model.sweep_if_due();
        if let (Some(gauge), Some(depths), false) = (&self.gauge, &mut self.depths, site.in_repeat)
        {
            match gauge.read() {
                Some(depth) => {
                    let deepest = depths.entry(site.at).or_default();
                    *deepest = depth.max(*deepest);
                }
                None => self.depths = None,
            }
        }
        Ok(())
    }

    fn wants_pass(&mut self, done: usize, site: Site, _: Variables) -> Result<bool, Halt> {
        self.lockstep.require("settle", site, |subject| subject.settle())?;
        Ok(done < PASSES)
    }

    fn has_threads(&self) -> bool {
        self.gauge.is_none()
    }
}
