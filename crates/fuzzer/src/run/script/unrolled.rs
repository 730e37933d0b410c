//! A program as one line of Python for each step, with the model's claims as assertions.

use std::collections::BTreeMap;

use leakgate_core::finding::{Finding, Kind};

use super::{call, list, number, spelled};
use crate::model::{Invalid, Model, StorageId};
use crate::program::{
    Context, Dialect, Halt, Handle, Machine, Op, Program, ProgramErrorKind, Step, StepLocation,
    Value, Variables, walk,
};

/// Past this, a tensor's values are of no use to the model.
const GIVEN_MAX: u64 = 256;

struct Transcript<'a> {
    finding: &'a Finding,
    model: Model,
    lines: Vec<String>,
    /// For each of the model's handles.
    names: BTreeMap<usize, String>,
    names_made: usize,
    /// Each storage that is watched and alive, with the first name that it had.
    watched: Vec<(StorageId, String)>,
}

/// The body of the script's `main`.
pub(super) fn lines(
    program: &Program,
    dialect: Dialect,
    finding: &Finding,
) -> Result<Vec<String>, String> {
    let mut transcript = Transcript {
        finding,
        model: Model::with_values(dialect),
        // What only the collector frees must still be there to be seen.
        lines: Vec::from_iter((finding.kind == Kind::LateRelease).then(|| "gc.disable()".into())),
        names: BTreeMap::new(),
        names_made: 0,
        watched: Vec::new(),
    };
    match walk(program, &mut transcript) {
        // The run ended there too, after its finding.
        Err(Halt::ProgramError(program_error))
            if program_error.kind != ProgramErrorKind::Unsupported =>
        {
            Err(program_error.message)
        }
        _ => Ok(transcript.lines),
    }
}

impl Transcript<'_> {
    fn spelled(&self, value: &Value) -> String {
        spelled(value, &|id| self.names[&id].clone())
    }

    fn call_of(&self, Step { op, arguments, .. }: &Step, site: StepLocation, more: &str) -> String {
        let given = op.parameters().iter().zip(arguments).map(|(parameter, argument)| {
            parameter
                .default
                .is_none_or(|default| default() != *argument)
                .then(|| self.spelled(argument))
        });
        let mut text = call(*op, given);
        text.insert_str(text.len() - 1, more);
        if site.in_thread && self.finding.kind != Kind::WrongValue {
            format!("on_thread(lambda: {text})")
        } else {
            text
        }
    }

    fn write_within(&mut self, Context { no_grad, save_on_cpu, streams }: &Context, line: String) {
        let modes = [(no_grad, "no_grad()"), (save_on_cpu, "save_on_cpu()")];
        let modes = modes.into_iter().filter(|(is_on, _)| **is_on).map(|(_, mode)| mode.to_owned());
        let blocks = Vec::from_iter(
            modes.chain(streams.iter().map(|it| format!("on({})", self.names[&it.id]))),
        );
        self.lines.push(if blocks.is_empty() {
            line
        } else {
            format!("with {}: {line}", blocks.join(", "))
        });
    }

    /// Binds the handles in `value`, which `source` gives.
    fn name_parts(&mut self, value: &Value, source: String, bindings: &mut Vec<(Handle, String)>) {
        if let Value::Handle(handle) = value {
            bindings.push((*handle, source));
            return;
        }
        for (index, child) in value.children().enumerate() {
            let key = if let Value::Map(entries) = value {
                super::quoted(&entries[index].0)
            } else {
                index.to_string()
            };
            self.name_parts(child, format!("{source}[{key}]"), bindings);
        }
    }

    fn new_name(&mut self) -> String {
        self.names_made += 1;
        format!("t{}", self.names_made)
    }

    /// The model's bounds start from known inputs.
    fn give_values(&mut self, handle: Handle) {
        let bytes = self.model.storage_of(handle).map_or(0, |storage| storage.bytes);
        let elements = bytes / self.model.dtype_of(handle).bytes();
        if (1..=GIVEN_MAX).contains(&elements) {
            // Sixteenths are exact in each type of float.
            let mut random = fastrand::Rng::with_seed(self.names_made as u64);
            let numbers =
                Vec::from_iter((0..elements).map(|_| f64::from(2 * random.i8(-16..16) + 1) / 16.0));
            self.model.adopt(handle, &numbers);
            self.lines.push(format!(
                "given({}, {})",
                list(numbers.into_iter().map(number)),
                self.names[&handle.id]
            ));
        }
    }

    fn check_values(&mut self, handle: Handle, tensor: &str, site: StepLocation) {
        let is_at_issue =
            self.finding.kind == Kind::WrongValue && self.finding.line == Some(site.at.line);
        if let Some(values) = is_at_issue.then(|| self.model.values_of(handle)).flatten() {
            let right = values.iter().map(|approx| match approx.error.is_finite() {
                true => format!("({}, {:.2e})", number(approx.value), approx.error * 1.01),
                false => "None".into(),
            });
            self.lines.push(format!("assert_near(values({tensor}), {})", list(right)));
        }
    }

    fn check_gradients(&mut self, site: StepLocation) -> Result<(), Halt> {
        for leaf in self.model.leaves() {
            let step = Step {
                op: Op::Grad,
                arguments: vec![Value::Handle(leaf)],
                context: Context::default(),
            };
            if let Value::Handle(gradient) = self.call(&step, site)? {
                self.model.release(gradient);
            }
        }
        Ok(())
    }

    fn watch(&mut self, handle: Handle, op: Op, site: StepLocation) {
        let Some(storage) = self.model.storage_of(handle) else { return };
        let name = &self.names[&handle.id];
        if self.finding.kind == Kind::Deleter && op == Op::Foreign {
            self.watched.push((storage.id, name.clone()));
        } else if self.finding.kind == Kind::LateRelease
            && self.finding.made_line == Some(site.at.line)
            && storage.bytes > 0
            && !storage.may_be_part
            && !matches!(op, Op::ToDlpack | Op::Foreign | Op::Reshape)
            && self.watched.iter().all(|(watched, _)| *watched != storage.id)
        {
            self.lines.push(format!("{name}_is_gone = watch({name})[1]"));
            self.watched.push((storage.id, name.clone()));
        }
    }
}

fn assert_deletions(name: &str, calls: u32, duty: &str) -> String {
    format!("assert FOREIGN[\"{name}\"].deletions == {calls}, \"the deleter must {duty}\"")
}

impl Machine for Transcript<'_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        let result = match self.model.apply(step) {
            Ok(result) => result,
            Err(invalid) => {
                if matches!(invalid, Invalid::Misfit(_)) && site.in_try {
                    let line = format!("assert_refused(lambda: {})", self.call_of(step, site, ""));
                    self.write_within(&step.context, line);
                }
                return Err(invalid.into_halt(step.op, site));
            }
        };
        let (whole, mut bindings) = (self.new_name(), Vec::new());
        let more =
            if step.op == Op::Foreign { format!(", name=\"{whole}\"") } else { String::new() };
        let text = self.call_of(step, site, &more);
        self.name_parts(&result, whole.clone(), &mut bindings);
        self.write_within(
            &step.context,
            if bindings.is_empty() && step.op != Op::Grad {
                text
            } else {
                format!("{whole} = {text}")
            },
        );
        if step.op == Op::Grad {
            self.lines.push(format!(
                "assert {whole} is {}None",
                if bindings.is_empty() { "" } else { "not " }
            ));
        }
        for (handle, source) in &bindings {
            let name = if *source == whole { whole.clone() } else { self.new_name() };
            self.lines.extend((name != whole).then(|| format!("{name} = {source}")));
            self.names.insert(handle.id, name.clone());
            if step.op == Op::Randn && self.finding.kind == Kind::WrongValue {
                self.give_values(*handle);
            }
            self.check_values(*handle, &name, site);
            self.watch(*handle, step.op, site);
        }
        if bindings.first().is_some_and(|(_, source)| *source != whole) {
            self.lines.push(format!("del {whole}"));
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
        let name = self.names.remove(&handle.id).expect("it has been named");
        if self.finding.cause.step() == Some("drop") {
            self.check_values(handle, &name, site);
        }
        let storage = self.model.storage_of(handle).map(|storage| storage.id);
        if let Some((_, first_name)) =
            self.watched.iter().find(|(watched, _)| Some(*watched) == storage)
            && self.finding.kind == Kind::Deleter
        {
            self.lines.push(assert_deletions(first_name, 0, "wait for the last use"));
        }
        self.model.release(handle);
        self.lines.push(format!("del {name}"));
        Ok(())
    }

    fn end_statement(&mut self, _: StepLocation, _: Variables) -> Result<(), Halt> {
        self.model.sweep();
        let dead = self.watched.extract_if(.., |(storage, _)| !self.model.is_alive(*storage));
        self.lines.extend(dead.map(|(_, name)| match self.finding.kind {
            Kind::Deleter => assert_deletions(&name, 1, "run once"),
            _ => {
                format!("assert {name}_is_gone(), \"the memory of {name} outlives its last owner\"")
            }
        }));
        Ok(())
    }

    fn wants_pass(&mut self, done: usize, _: StepLocation, _: Variables) -> Result<bool, Halt> {
        Ok(done < 2)
    }
}
