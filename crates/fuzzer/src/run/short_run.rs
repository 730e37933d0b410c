//! A short run of a program, with no verdict of its own on memory.

use std::collections::BTreeMap;

use super::lockstep::Lockstep;
use crate::oracle::painted_stack::PaintedStack;
use crate::oracle::wrong_value;
use crate::program::{
    Action, Capability, Context, DType, Faults, Halt, Handle, Machine, Op, Opener, Position,
    Program, StatementBlock, Step, StepLocation, Value, Variables,
};

const REPEATS_MAX: u64 = 8;

/// When values are compared. Reading them waits for the streams.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reads {
    /// This tells which step is wrong.
    AfterEachStep,
    /// This sees what only goes wrong while work is in flight.
    AtEnd,
}

/// It compares values if the model computes them.
pub(super) struct ShortRun<'a, 'b> {
    lockstep: &'a mut Lockstep<'b>,
    passes: usize,
    program: &'a Program,
    reads: Reads,
    /// A tensor with a history was wrong, and so may be what its graph has saved.
    may_have_wrong_gradients: bool,
    is_ending: bool,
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

impl<'a, 'b> ShortRun<'a, 'b> {
    pub fn new(
        lockstep: &'a mut Lockstep<'b>,
        program: &'a Program,
        passes: usize,
        reads: Reads,
    ) -> Self {
        lockstep.is_rerun = true;
        Self {
            lockstep,
            passes,
            program,
            reads,
            may_have_wrong_gradients: false,
            is_ending: false,
            painted_stack: None,
            depths: None,
        }
    }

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
        let expected = lockstep.model.values_of(handle).filter(|_| !lockstep.model.has_race());
        let Some(expected) = expected else { return Ok(()) };
        if self.may_have_wrong_gradients && action == "backward" {
            lockstep.model.forget_values(handle);
            return Ok(());
        }
        let theirs = lockstep.subjects_handle(handle);
        let reading =
            if lockstep.model.dialect.can(Capability::LocalErrors) { "to" } else { "values" };
        let given = lockstep.require(reading, site, |subject| subject.read(theirs))?;
        let finding = wrong_value::compare(what, action, &expected, &given, site.at.line);
        if finding.is_some() {
            // What follows from a wrong value is no finding of its own.
            lockstep.model.forget_values(handle);
            self.may_have_wrong_gradients |=
                action == "backward" || lockstep.model.handle_requires_grad(handle);
        }
        match finding {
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

    fn compare_gradients(&mut self, leaves: Vec<Handle>, site: StepLocation) -> Result<(), Halt> {
        let site = StepLocation { faults: Faults::default(), ..site };
        for leaf in leaves {
            let step = Step {
                op: Op::Grad,
                arguments: vec![Value::Handle(leaf)],
                context: Context::default(),
            };
            let gradient = self.lockstep.call(&step, site)?;
            self.compare(&gradient, &|| "a gradient after `backward`".into(), "backward", site)?;
            if let Value::Handle(gradient) = gradient {
                self.lockstep.release(gradient, None, site)?;
            }
        }
        Ok(())
    }
}

impl Machine for ShortRun<'_, '_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        if self.reads == Reads::AtEnd {
            // Random numbers would have to be read to be known.
            let known = (step.op == Op::Randn).then(|| Step { op: Op::Ones, ..step.clone() });
            return self
                .lockstep
                .call(known.as_ref().filter(|_| !site.in_try).unwrap_or(step), site);
        }
        let (action, result) = (step.op.name(), self.lockstep.call(step, site)?);
        self.compare(&result, &|| format!("the result of `{action}`"), action, site)?;
        if step.op == Op::Backward && self.painted_stack.is_none() {
            self.compare_gradients(self.lockstep.model.leaves_to_check(), site)?;
        }
        Ok(result)
    }

    fn release(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        site: StepLocation,
    ) -> Result<(), Halt> {
        if site.at == self.program.body.end
            && !std::mem::replace(&mut self.is_ending, true)
            && self.painted_stack.is_none()
        {
            self.compare_gradients(self.lockstep.model.leaves(), site)?;
        }
        let what = match self.reads {
            Reads::AfterEachStep => Some("a tensor that is dropped here"),
            Reads::AtEnd => self.is_ending.then_some("a tensor that is first read at the end"),
        };
        if let Some(what) = what {
            self.compare(&Value::Handle(handle), &|| what.into(), "drop", site)?;
        }
        self.lockstep.release(handle, successor, site)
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
