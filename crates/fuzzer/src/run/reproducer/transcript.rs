//! Walks a program on the model and the call recorder, and adds the checks that its finding needs.

use std::collections::BTreeMap;

use leakgate_core::finding::{Finding, Kind};

use super::helpers::{self, WATCHES_MAX};
use super::rounds::{Rounds, Start};
use crate::model::{Invalid, Model, StorageId};
use crate::program::{
    Context, Dialect, Halt, Handle, Machine, Op, Position, Step, StepLocation, Value, Variables,
};
use crate::subject::{Adapter, CallRecorder, Code, Failure, RustAdapter};

/// Recursion takes at least 16 bytes a level, so this many overflow 2 MiB.
const DEEP_CHAIN: u64 = 200_000;
/// A shorter `repeat` is no chain.
const CHAIN_MIN: u64 = 32;

pub(super) struct Transcript<'a> {
    pub call_recorder: &'a CallRecorder,
    pub adapter: RustAdapter<'a, CallRecorder>,
    /// The adapter's handle for each of the model's.
    pub pairs: BTreeMap<usize, Handle>,
    pub starts: BTreeMap<Position, Start>,
    finding: &'a Finding,
    model: Model,
    /// Each until it dies.
    watched: Vec<Option<StorageId>>,
}

fn cannot(reason: impl ToString, site: StepLocation) -> Halt {
    site.at.error(reason.to_string()).into()
}

impl<'a> Transcript<'a> {
    pub fn new(call_recorder: &'a CallRecorder, dialect: Dialect, finding: &'a Finding) -> Self {
        Self {
            call_recorder,
            adapter: RustAdapter::new(call_recorder, dialect),
            pairs: BTreeMap::new(),
            starts: BTreeMap::new(),
            finding,
            model: Model::with_values(dialect),
            watched: Vec::new(),
        }
    }

    /// Whether the checks differ from round to round, so that each must be written out.
    pub fn unrolls(&self) -> bool {
        matches!(self.finding.kind, Kind::WrongValue | Kind::LateRelease)
    }

    fn write(&self, line: String) {
        self.call_recorder.script().lines.push(line);
    }

    fn transcribe(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        self.call_recorder.script().is_on_thread = site.in_thread;
        let theirs = |value: &Value| value.map_handles(&|ours| self.pairs[&ours.id]);
        let step = Step { arguments: step.arguments.iter().map(theirs).collect(), ..step.clone() };
        self.adapter.apply(&step).map_err(|failure| match failure {
            Failure::Unsupported(reason) | Failure::Error(reason) => cannot(reason, site),
            _ => cannot("the adapter's `spell` panicked", site),
        })
    }

    fn transcribe_refusal(&mut self, step: &Step, site: StepLocation) -> Result<(), Halt> {
        let start = self.call_recorder.script().lines.len();
        self.transcribe(step, site)?.for_each_handle(&mut |handle| self.adapter.release(handle));
        let lines = &mut self.call_recorder.script().lines;
        // If the way in which it refuses is at fault, that must end the program.
        let (opener, closer) = match self.finding.kind {
            Kind::Crash => ("let _ = (|| -> Outcome<()> {", "})();"),
            _ => ("assert_refused(|| {", "});"),
        };
        let body = [lines.split_off(start), vec!["Ok(())".into()]].concat();
        lines.extend(
            [opener.into()].into_iter().chain(helpers::indented(body)).chain([closer.into()]),
        );
        Ok(())
    }

    fn check_values(&self, handle: Handle, site: StepLocation) -> Result<(), Halt> {
        let is_at_issue =
            self.finding.kind == Kind::WrongValue && self.finding.line == Some(site.at.line);
        let Some(values) = is_at_issue.then(|| self.model.values_of(handle)).flatten() else {
            return Ok(());
        };
        let name = self.adapter.tensor(self.pairs[&handle.id]);
        let given =
            self.call_recorder.spelled(Code::Values(name)).map_err(|error| cannot(error, site))?;
        let right = values.iter().map(|approx| match approx.error.is_finite() {
            true => format!("({:?}, {:.2e})", approx.value, approx.error * 1.01),
            false => "(0.0, f64::INFINITY)".into(),
        });
        self.write(format!("assert_near(&{given}, &[{}]);", Vec::from_iter(right).join(", ")));
        Ok(())
    }

    fn watch(&mut self, handle: Handle, site: StepLocation) -> Result<(), Halt> {
        let storage = self.model.storage_of(handle).filter(|storage| storage.bytes > 0);
        let storage = storage.map(|storage| storage.id);
        if self.finding.kind == Kind::LateRelease
            && self.finding.made_line == Some(site.at.line)
            && storage.is_some()
            && !self.watched.contains(&storage)
            && self.watched.len() < WATCHES_MAX
        {
            let name = self.adapter.tensor(self.pairs[&handle.id]);
            let address = self
                .call_recorder
                .spelled(Code::Address(name))
                .map_err(|error| cannot(error, site))?;
            self.write(format!("watch({}, {address});", self.watched.len()));
            self.watched.push(storage);
        }
        Ok(())
    }

    fn check_gradients(&mut self, site: StepLocation) -> Result<(), Halt> {
        for leaf in self.model.leaves() {
            let arguments = vec![Value::Handle(leaf)];
            let step = Step { op: Op::Grad, arguments, context: Context::default() };
            if let Value::Handle(gradient) = self.call(&step, site)? {
                self.let_go(gradient);
            }
        }
        Ok(())
    }

    fn let_go(&mut self, handle: Handle) {
        self.model.release(handle);
        self.adapter.release(self.pairs.remove(&handle.id).expect("it has been paired"));
    }
}

impl Machine for Transcript<'_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        let result = match self.model.apply(step) {
            Ok(result) => result,
            Err(invalid) => {
                if matches!(invalid, Invalid::Misfit(_)) && site.in_try {
                    self.transcribe_refusal(step, site)?;
                }
                return Err(invalid.into_halt(step.op, site));
            }
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        result.for_each_handle(&mut |handle| ours.push(handle));
        self.transcribe(step, site)?.for_each_handle(&mut |handle| theirs.push(handle));
        for (handle, pair) in ours.into_iter().zip(theirs) {
            self.pairs.insert(handle.id, pair);
            if step.op == Op::Randn {
                self.model.adopt(handle, &self.call_recorder.script().numbers);
            }
            self.check_values(handle, site)?;
            self.watch(handle, site)?;
        }
        if step.op == Op::Backward && self.finding.kind == Kind::WrongValue {
            self.check_gradients(site)?;
        }
        Ok(result)
    }

    fn release(
        &mut self,
        handle: Handle,
        _: Option<Handle>,
        site: StepLocation,
    ) -> Result<(), Halt> {
        if self.finding.cause.step() == Some("drop") {
            self.check_values(handle, site)?;
        }
        self.call_recorder.script().is_on_thread = site.in_thread;
        self.let_go(handle);
        Ok(())
    }

    fn end_statement(&mut self, site: StepLocation, _: Variables) -> Result<(), Halt> {
        self.model.sweep();
        for number in 0..self.watched.len() {
            let dead = self.watched[number].take_if(|storage| !self.model.is_alive(*storage));
            if dead.is_some() && self.finding.due_line == Some(site.at.line) {
                self.write(format!("assert_freed({number});"));
            }
        }
        Ok(())
    }

    fn wants_pass(
        &mut self,
        done: usize,
        site: StepLocation,
        variables: Variables,
    ) -> Result<bool, Halt> {
        let rounds = match self.finding.kind {
            Kind::Growth => Rounds::Measured,
            Kind::Error | Kind::Crash => Rounds::Exactly(256),
            _ => Rounds::Exactly(2),
        };
        self.next_round(site.at, done as u64, rounds, variables)
    }

    fn wants_round(
        &mut self,
        done: u64,
        count: u64,
        site: StepLocation,
        variables: Variables,
    ) -> Result<bool, Halt> {
        let is_chain = self.finding.kind == Kind::StackDepth && count >= CHAIN_MIN;
        let count = if is_chain { count.max(DEEP_CHAIN) } else { count };
        self.next_round(site.at, done, Rounds::Exactly(count), variables)
    }
}
