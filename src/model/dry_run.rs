//! Runs a program on the model alone, to find its mistakes before any subject is started.

use super::{Census, Holder, Model};
use crate::program::{Halt, Handle, Machine, Mistake, Program, Site, Step, Value, Variables, walk};

/// A longer program is only checked this far.
const STATEMENTS_MAX: usize = 50_000;

/// Makes `passes` passes of each loop. Gives a variable that makes one of them grow, if any does.
pub(crate) fn dry_run(program: &Program, passes: usize) -> Result<Option<Holder>, Mistake> {
    let mut run = DryRun { passes, ..DryRun::default() };
    match walk(program, &mut run) {
        Err(Halt::Mistake(mistake)) => Err(mistake),
        _ => Ok(run.holder),
    }
}

#[derive(Default)]
struct DryRun {
    model: Model,
    passes: usize,
    statements: usize,
    census: Census,
    holder: Option<Holder>,
}

impl Machine for DryRun {
    fn call(&mut self, step: &Step, site: Site) -> Result<Value, Halt> {
        self.model.apply(step).map_err(|invalid| invalid.into_halt(step.op, site))
    }

    fn release(&mut self, handle: Handle, _: Site) -> Result<(), Halt> {
        self.model.release(handle);
        Ok(())
    }

    fn end_statement(&mut self, _: Site) -> Result<(), Halt> {
        self.statements += 1;
        if self.statements.is_multiple_of(64) {
            self.model.sweep_if_due();
        }
        if self.statements < STATEMENTS_MAX { Ok(()) } else { Err(Halt::Stopped) }
    }

    fn wants_pass(&mut self, done: usize, _: Site, variables: Variables) -> Result<bool, Halt> {
        let is_last = done == self.passes;
        self.census.note(&mut self.model, variables, done, is_last);
        if is_last {
            let census = std::mem::take(&mut self.census);
            self.holder = self.holder.take().or(census.holder());
        }
        Ok(!is_last)
    }
}
