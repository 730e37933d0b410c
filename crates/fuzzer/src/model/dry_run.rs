//! Runs a program on the model alone, to find its mistakes and its flaws with no subject.

use leakgate_core::steady::PASSES_MIN;

use super::store::Object;
use super::{Footprint, Model, States};
use crate::program::{
    Dialect, Halt, Handle, Machine, Position, Program, ProgramError, Step, StepLocation, Value,
    Variables, walk,
};

/// A longer program is only checked this far.
const STATEMENTS_MAX: usize = 50_000;
const WORK_MAX: u64 = 1 << 23;

/// Why a valid program is of no use to a search.
#[derive(Debug)]
pub enum Flaw {
    /// A loop's passes do not all end alike.
    Unsteady,
    Race(Position),
    /// It computes far more than a generated program should.
    Costly,
}

/// Each loop runs until two passes in a row end alike, and at most 8 times.
pub fn dry_run(program: &Program, dialect: Dialect) -> Result<Option<Flaw>, ProgramError> {
    dry_run_noting(program, dialect, None)
}

/// The same, adding the states that it reaches to `states`.
pub fn dry_run_noting(
    program: &Program,
    dialect: Dialect,
    states: Option<&mut States>,
) -> Result<Option<Flaw>, ProgramError> {
    let mut run = DryRun { model: Model::new(dialect), states, ..DryRun::default() };
    let walked = walk(program, &mut run);
    // A large model is swept seldom, and a race on a free shows only in a sweep.
    run.model.sweep();
    if run.model.has_race() {
        run.flaw.get_or_insert(Flaw::Race(program.body.end));
    }
    match walked {
        Err(Halt::ProgramError(program_error)) => Err(program_error),
        _ => Ok(run.flaw.or((run.model.work() > WORK_MAX).then_some(Flaw::Costly))),
    }
}

#[derive(Default)]
struct DryRun<'a> {
    model: Model,
    states: Option<&'a mut States>,
    statements: usize,
    last_state: Option<State>,
    flaw: Option<Flaw>,
}

#[derive(PartialEq)]
struct State {
    footprint: Footprint,
    batches_left: usize,
    backlog: u64,
}

impl Model {
    fn state(&mut self) -> State {
        let batches_left = self.store.objects.iter().map(|(_, object)| match object {
            Object::Iterator(epoch) => epoch.batches,
            _ => 0,
        });
        let batches_left = batches_left.fold(0, usize::wrapping_add);
        State { batches_left, footprint: self.sweep(), backlog: self.store.order.backlog() }
    }
}

impl Machine for DryRun<'_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        self.states.iter_mut().for_each(|states| states.note_step(&mut self.model, step, site));
        let result = self.model.apply(step).map_err(|invalid| invalid.into_halt(step.op, site))?;
        self.states.iter_mut().for_each(|states| states.note_result(step.op, &result));
        Ok(result)
    }

    fn release(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        _: StepLocation,
    ) -> Result<(), Halt> {
        self.states
            .iter_mut()
            .for_each(|states| states.note_release(&self.model, handle, successor.is_some()));
        self.model.release(handle);
        Ok(())
    }

    fn end_statement(&mut self, site: StepLocation, _: Variables) -> Result<(), Halt> {
        self.statements += 1;
        self.model.sweep_if_due(site);
        if self.model.has_race() {
            self.flaw.get_or_insert(Flaw::Race(site.at));
        }
        if self.statements < STATEMENTS_MAX { Ok(()) } else { Err(Halt::Stopped) }
    }

    fn wants_pass(&mut self, done: usize, _: StepLocation, _: Variables) -> Result<bool, Halt> {
        let state = Some(self.model.state());
        let is_steady = done >= 2 && state == self.last_state;
        self.last_state = state;
        let is_over = is_steady || done == PASSES_MIN;
        if is_over && !is_steady {
            self.flaw.get_or_insert(Flaw::Unsteady);
        }
        Ok(!is_over)
    }
}
