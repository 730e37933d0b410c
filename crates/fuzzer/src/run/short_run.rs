//! A short run of a program, with no verdict of its own on memory.

use std::collections::BTreeMap;

use leakgate_core::finding::Kind;

use super::lockstep::Lockstep;
use crate::oracle::painted_stack::PaintedStack;
use crate::oracle::wrong_value;
use crate::program::{
    Action, Capability, Context, DType, Faults, Halt, Handle, Machine, Op, Opener, Position,
    Program, StatementBlock, Step, StepLocation, Value, Variables,
};

const REPEATS_MAX: u64 = 8;

/// It compares values if the model computes them. Reading them waits for the streams, which would
/// hide races, so that is not done in the run as written.
pub(super) struct ShortRun<'a, 'b> {
    pub lockstep: &'a mut Lockstep<'b>,
    pub passes: usize,
    pub program: &'a Program,
    /// With it, `thread` blocks run on this thread, where they are measured.
    pub painted_stack: Option<PaintedStack>,
    /// `None` once a statement has gone deeper than the painted part.
    pub depths: Option<BTreeMap<Position, usize>>,
}

/// `program` with no long `repeat`.
pub(super) fn shortened(program: &Program) -> Program {
    fn shorten(block: &mut StatementBlock) {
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

impl ShortRun<'_, '_> {
    /// `what` names the tensors of `value` in a sentence, and `action` is the step to blame.
    fn compare(
        &mut self,
        value: &Value,
        what: &dyn Fn() -> String,
        action: &str,
        site: StepLocation,
    ) -> Result<(), Halt> {
        let Value::Handle(handle) = *value else {
            return value.children().try_for_each(|child| self.compare(child, what, action, site));
        };
        let lockstep = &mut *self.lockstep;
        if lockstep.model.has_race() || lockstep.verdict.has(Kind::WrongValue) {
            return Ok(());
        }
        let Some(expected) = lockstep.model.values_of(handle) else { return Ok(()) };
        let theirs = lockstep.subjects_handle(handle);
        let reading =
            if lockstep.model.dialect.can(Capability::LocalErrors) { "to" } else { "values" };
        let given = lockstep.require(reading, site, |subject| subject.read(theirs))?;
        match wrong_value::compare(what, action, &expected, &given, site.at.line) {
            Some(finding) if lockstep.model.dialect.can(Capability::LocalErrors) => {
                lockstep.verdict.add(finding)
            }
            Some(finding) => lockstep.verdict.add(match lockstep.model.dtype_of(handle) {
                DType::F64 if wrong_value::would_do_for_f32(&expected, &given) => {
                    wrong_value::as_loss_of_precision(finding, action)
                }
                _ if action == "backward" => {
                    wrong_value::attributed_to_operations(finding, self.program)
                }
                _ => finding,
            }),
            None => lockstep.model.adopt(handle, &given),
        }
        Ok(())
    }

    fn compare_gradients(&mut self, site: StepLocation) -> Result<(), Halt> {
        let site = StepLocation { faults: Faults::default(), ..site };
        for leaf in self.lockstep.model.leaves() {
            let step = Step {
                op: Op::Grad,
                arguments: vec![Value::Handle(leaf)],
                context: Context::default(),
            };
            let gradient = self.lockstep.call(&step, site)?;
            self.compare(&gradient, &|| "a gradient after `backward`".into(), "backward", site)?;
            if let Value::Handle(gradient) = gradient {
                self.lockstep.release(gradient, site)?;
            }
        }
        Ok(())
    }
}

impl Machine for ShortRun<'_, '_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        let (action, result) = (step.op.name(), self.lockstep.call(step, site)?);
        self.compare(&result, &|| format!("the result of `{action}`"), action, site)?;
        if step.op == Op::Backward && self.painted_stack.is_none() {
            self.compare_gradients(site)?;
        }
        Ok(result)
    }

    fn release(&mut self, handle: Handle, site: StepLocation) -> Result<(), Halt> {
        self.compare(
            &Value::Handle(handle),
            &|| "a tensor that is dropped here".into(),
            "drop",
            site,
        )?;
        self.lockstep.release(handle, site)
    }

    fn end_statement(&mut self, site: StepLocation, _: Variables) -> Result<(), Halt> {
        self.lockstep.end_statement(site);
        if let (Some(painted_stack), Some(depths), false) =
            (&self.painted_stack, &mut self.depths, site.in_repeat)
        {
            match painted_stack.read() {
                Some(depth) => {
                    let deepest = depths.entry(site.at).or_default();
                    *deepest = depth.max(*deepest);
                }
                None => self.depths = None,
            }
        }
        Ok(())
    }

    fn wants_pass(&mut self, done: usize, site: StepLocation, _: Variables) -> Result<bool, Halt> {
        self.lockstep.require("settle", site, |subject| subject.settle())?;
        Ok(done < self.passes)
    }

    fn has_threads(&self) -> bool {
        self.painted_stack.is_none()
    }
}
