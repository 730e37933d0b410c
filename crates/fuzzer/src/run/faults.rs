//! Tries a step with an allocation that fails or with little memory, and then as it is.

use super::lockstep::Lockstep;
use crate::oracle::allocator;
use crate::program::{Family, Faults, Halt, Op, Step, StepLocation, Value};
use crate::subject::Failure;

/// Whether a subject that runs out of memory in `step` must leave everything as it was.
fn is_all_or_nothing(step: &Step) -> bool {
    match (step.op, &step.arguments[..]) {
        // It releases the graph as it goes.
        (Op::Backward, [_, retain, create]) => {
            if *retain == Value::None { create } else { retain }.flag()
        }
        // What it saves is copied after the change.
        (op, _) if op.changes_in_place() => !step.context.save_on_cpu,
        // A batch that fails is lost.
        (op, _) => op.family() != Family::Loader,
    }
}

impl Lockstep<'_> {
    /// Takes a valid step, whose handles are the subject's.
    pub(super) fn apply_under_faults(
        &mut self,
        step: &Step,
        site: StepLocation,
    ) -> Result<Value, Halt> {
        if site.faults != Faults::default() && is_all_or_nothing(step) {
            match self.try_under_faults(step, site)? {
                Err(Failure::OutOfMemory) => {}
                result => {
                    return result.map_err(|failure| self.failed(step.op.name(), failure, site));
                }
            }
        }
        self.require(step.op.name(), site, |subject| subject.apply(step))
    }

    fn try_under_faults(
        &mut self,
        step: &Step,
        site: StepLocation,
    ) -> Result<Result<Value, Failure>, Halt> {
        let size = |number: Option<u64>| {
            number.map(|number| usize::try_from(number).unwrap_or(usize::MAX))
        };
        let (successes, spare_bytes) = (size(site.faults.successes), size(site.faults.spare_bytes));
        let blocks_before = allocator::blocks_given();
        let mut result = self.ask(site, |subject| {
            subject.limit_memory(spare_bytes);
            subject.fail_allocation(successes);
            let result = subject.apply(step);
            subject.fail_allocation(None);
            result
        })?;
        // A later allocation may fail only because of where an earlier one was put.
        if matches!(result, Err(Failure::OutOfMemory))
            && successes.is_none()
            && allocator::blocks_given() == blocks_before
        {
            result =
                self.ask(site, |subject| subject.drain().and_then(|()| subject.apply(step)))?;
            self.verdict
                .add_any(result.is_ok().then(|| allocator::could_have_reclaimed(site.at.line)));
        }
        self.ask(site, |subject| subject.limit_memory(None))?;
        Ok(result)
    }
}
