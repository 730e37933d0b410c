//! PyTorch and NumPy as subjects.
//!
//! The interpreter runs inside the worker, so that the counters, the painted stack and the
//! foreign producer work on it as they do on Rust code. The operations are in `python/`.

mod capsule;
mod idle;
mod installation;
mod interpreter;
mod objects;
mod runtime;

pub use installation::{Installation, Package};
pub use interpreter::Interpreter;
use leakgate_probe::private::untracked;
use leakgate_track::InterpreterCounts;
use leakgate_track::explain::python::PythonHolder;
use leakgate_track::python::api::{Gil, Object, ObjectKind};
pub use runtime::Runtime;
use slab::Slab;

use super::{Adapter, Failure, StorageBlock};
use crate::program::{Class, Context, DType, Dialect, Family, Handle, Op, Step, Value};

/// The function for `op`, whose own name may be one of Python's.
pub fn python_name(op: Op) -> &'static str {
    match op {
        Op::Sum => "sum_all",
        Op::Iter => "iterate",
        Op::Next => "next_batch",
        _ => op.name(),
    }
}

pub fn python_dtype(dtype: DType) -> &'static str {
    let names = DType::NAMES[dtype as usize].1;
    names.get(1).unwrap_or(&names[0])
}

pub struct PythonAdapter {
    interpreter: &'static Interpreter,
    objects: Slab<Object>,
    /// Whether a loader may have threads or processes.
    has_loaded: bool,
    counts: InterpreterCounts,
}

fn class_given_by(op: Op) -> Class {
    match op {
        Op::ToDlpack | Op::Foreign => Class::Capsule,
        Op::Stream => Class::Stream,
        Op::Loader => Class::Loader,
        Op::Iter => Class::Iterator,
        Op::RegisterHook => Class::Hook,
        _ => Class::Tensor,
    }
}

fn flatten(gil: &Gil, nested: &Object, numbers: &mut Vec<f64>) {
    match nested.kind(gil) {
        ObjectKind::List => nested.items(gil).iter().for_each(|item| flatten(gil, item, numbers)),
        _ => numbers.push(nested.number(gil)),
    }
}

impl PythonAdapter {
    pub fn new(interpreter: &'static Interpreter) -> Self {
        Self {
            interpreter,
            objects: Slab::new(),
            has_loaded: false,
            counts: InterpreterCounts::default(),
        }
    }

    fn operation(&self, op: Op) -> &Object {
        self.interpreter.operations[op as usize].as_ref().expect("the dialect has it")
    }

    fn object_for(&self, gil: &Gil, value: &Value) -> Object {
        match value {
            Value::None => gil.none(),
            Value::Bool(flag) => gil.flag(*flag),
            Value::Int(number) => gil.int(*number),
            Value::Float(number) => gil.float(*number),
            Value::Device(device) => gil.text(&device.to_string()),
            Value::DType(dtype) => gil.text(python_dtype(*dtype)),
            Value::Function(op) => self.operation(*op).share(gil),
            Value::List(items) => gil.list(items.iter().map(|item| self.object_for(gil, item))),
            Value::Map(entries) => {
                gil.dict(entries.iter().map(|(key, value)| (&**key, self.object_for(gil, value))))
            }
            Value::Handle(handle) => self.objects[handle.id].share(gil),
        }
    }

    fn keep(&mut self, gil: &Gil, object: Object, class: Class) -> Value {
        match object.kind(gil) {
            ObjectKind::None => Value::None,
            ObjectKind::Number => Value::Float(object.number(gil)),
            ObjectKind::List => Value::List(
                object.items(gil).into_iter().map(|it| self.keep(gil, it, class)).collect(),
            ),
            ObjectKind::Dict => {
                let entries = object.items(gil).into_iter().filter_map(|pair| {
                    let [key, value] = pair.items(gil).try_into().ok()?;
                    Some((key.to_text(gil), self.keep(gil, value, class)))
                });
                Value::Map(entries.collect())
            }
            ObjectKind::Other => {
                Value::Handle(Handle { class, id: untracked(|| self.objects.insert(object)) })
            }
        }
    }

    fn take_step(
        &self,
        gil: &Gil,
        Step { op, arguments, context }: &Step,
    ) -> Result<Object, Failure> {
        let Interpreter { driver, library, .. } = self.interpreter;
        let objects = arguments.iter().map(|argument| self.object_for(gil, argument));
        let result = match (op, &arguments[..], context) {
            (Op::Foreign, [_, dtype, versioned, .., address], _) => {
                // SAFETY: the runner gives it up, and keeps it whole until its deleter is called.
                let capsule = unsafe { capsule::around(gil, address.size(), versioned.flag()) };
                let form = [dtype, versioned].map(|value| self.object_for(gil, value));
                self.interpreter.call(gil, library, "check_foreign", form)?;
                capsule
            }
            (_, _, Context { no_grad: false, save_on_cpu: false, streams })
                if streams.is_empty() =>
            {
                self.operation(*op).call(gil, objects)
            }
            (_, _, Context { no_grad, save_on_cpu, streams }) => {
                let streams = gil.list(streams.iter().map(|it| self.objects[it.id].share(gil)));
                let (operation, arguments) = (self.operation(*op).share(gil), gil.list(objects));
                let all =
                    [operation, arguments, gil.flag(*no_grad), gil.flag(*save_on_cpu), streams];
                return self.interpreter.call(gil, driver, "within", all);
            }
        };
        result.map_err(|error| self.interpreter.failure(gil, error))
    }

    /// `function` of the driver ends a pass or a program, and gives the interpreter's counts.
    fn settle_with(&mut self, function: &str) -> Result<(), Failure> {
        self.wait_for_threads();
        let (gil, mut numbers) = (Gil::take(), Vec::new());
        let counts = self.interpreter.call(&gil, &self.interpreter.driver, function, [])?;
        flatten(&gil, &counts, &mut numbers);
        let pools = Vec::from_iter(numbers.iter().map(|&it| it as i64));
        self.counts = InterpreterCounts::new(objects::live(), &pools, None);
        Ok(())
    }

    fn ask_library(&self, gil: &Gil, function: &str, tensor: Handle) -> Result<Object, Failure> {
        let tensor = self.objects[tensor.id].share(gil);
        self.interpreter.call(gil, &self.interpreter.library, function, [tensor])
    }

    /// Gives a new tensor these elements.
    pub fn fill(&self, tensor: Handle, numbers: &[f64]) -> Result<(), Failure> {
        let gil = Gil::take();
        let numbers = gil.list(numbers.iter().map(|&number| gil.float(number)));
        let arguments = [numbers, self.objects[tensor.id].share(&gil)];
        self.interpreter.call(&gil, &self.interpreter.library, "given", arguments).map(drop)
    }
}

impl Adapter for PythonAdapter {
    fn dialect(&self) -> Dialect {
        self.interpreter.dialect()
    }

    fn apply(&mut self, step: &Step) -> Result<Value, Failure> {
        self.has_loaded |= step.op.family() == Family::Loader;
        if step.op == Op::Settle {
            self.wait_for_threads();
        }
        let gil = Gil::take();
        let result = self.take_step(&gil, step)?;
        Ok(self.keep(&gil, result, class_given_by(step.op)))
    }

    fn release(&mut self, handle: Handle) {
        self.objects.remove(handle.id);
    }

    fn block(&self, handle: Handle) -> Option<StorageBlock> {
        let gil = Gil::take();
        let watch =
            (handle.class == Class::Tensor).then(|| self.ask_library(&gil, "watch", handle));
        let [identity, is_gone] = watch?.ok()?.items(&gil).try_into().ok()?;
        let is_held = move || {
            let gil = Gil::take();
            is_gone.call(&gil, []).is_ok_and(|answer| answer.number(&gil) == 0.0)
        };
        Some(StorageBlock::WeakReference(
            identity.number(&gil) as u64,
            untracked(|| Box::new(is_held)),
        ))
    }

    fn interpreter_counts(&self) -> Option<InterpreterCounts> {
        Some(self.counts)
    }

    fn holder(&self) -> Option<PythonHolder> {
        let gil = Gil::take();
        let live = gil.list(self.objects.iter().map(|(_, object)| object.share(&gil)));
        let holder = self.interpreter.call(&gil, &self.interpreter.driver, "holder", [live]);
        serde_json::from_str(&holder.ok()?.to_text(&gil)).ok()?
    }

    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure> {
        let (gil, mut numbers) = (Gil::take(), Vec::new());
        flatten(&gil, &self.ask_library(&gil, "values", tensor)?, &mut numbers);
        Ok(numbers)
    }

    fn wait_for_threads(&mut self) {
        if self.has_loaded {
            untracked(idle::wait_for_others);
        }
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.settle_with("settle")
    }

    fn drain(&mut self) -> Result<(), Failure> {
        self.settle_with("drain").inspect(|()| self.has_loaded = false)
    }
}
