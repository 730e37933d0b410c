//! The embedded engine as a subject.

use slab::Slab;

use super::{Block, Failure, Subject};
use crate::engine::planted::Bug;
use crate::engine::{
    self, BackwardOptions, Batches, Capsule, DType, Device, Engine, EngineOptions, Loader,
    LoaderOptions, Nested, Operand, Stream, Tensor,
};
use crate::probe::Memory;
use crate::probe::private::unseen;
use crate::program::{self, Class, Handle, Op, Step, Value};

type Result<T> = std::result::Result<T, Failure>;

impl From<engine::Error> for Failure {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::OutOfMemory { .. } => Self::OutOfMemory,
            _ => Self::Error(error.to_string()),
        }
    }
}

pub(crate) struct Embedded {
    objects: Slab<Object>,
    engine: Engine,
}

enum Object {
    Tensor(Tensor),
    Capsule(Capsule),
    Stream(Stream),
    Loader(Loader),
    Iterator(Batches),
}

/// The object behind an argument, whose class the table of operations has checked.
macro_rules! object {
    ($place:expr, $class:ident) => {
        match $place {
            Object::$class(object) => object,
            _ => unreachable!("a handle keeps its class"),
        }
    };
}

impl Embedded {
    pub fn new(planted: Option<Bug>) -> Self {
        let engine = Engine::with_options(&EngineOptions::default().plant(planted));
        Self { objects: Slab::new(), engine }
    }

    fn tensor(&self, value: &Value) -> &Tensor {
        object!(&self.objects[value.handle().id], Tensor)
    }

    fn stream(&self, handle: Handle) -> &Stream {
        object!(&self.objects[handle.id], Stream)
    }

    fn operand(&self, value: &Value) -> Operand<'_> {
        value.number().map_or_else(|| self.tensor(value).into(), Operand::Number)
    }

    fn keep(&mut self, object: Object) -> Value {
        let class = match object {
            Object::Tensor(_) => Class::Tensor,
            Object::Capsule(_) => Class::Capsule,
            Object::Stream(_) => Class::Stream,
            Object::Loader(_) => Class::Loader,
            Object::Iterator(_) => Class::Iterator,
        };
        Value::Handle(Handle { class, id: unseen(|| self.objects.insert(object)) })
    }

    fn keep_if_any(&mut self, tensor: Option<Tensor>) -> Value {
        tensor.map_or(Value::None, |tensor| self.keep(Object::Tensor(tensor)))
    }

    fn keep_all(&mut self, tensors: Vec<Tensor>) -> Value {
        self.keep_nested(Nested::List(tensors.into_iter().map(Nested::Tensor).collect()))
    }

    fn keep_nested(&mut self, nested: Nested) -> Value {
        match nested {
            Nested::Tensor(tensor) => self.keep(Object::Tensor(tensor)),
            Nested::Number(number) => Value::Float(number),
            Nested::List(items) => {
                Value::List(items.into_iter().map(|item| self.keep_nested(item)).collect())
            }
            Nested::Map(entries) => Value::Map(
                entries.into_iter().map(|(key, value)| (key, self.keep_nested(value))).collect(),
            ),
        }
    }

    fn nested(&self, value: &Value) -> Nested {
        match value {
            Value::List(items) => {
                Nested::List(items.iter().map(|item| self.nested(item)).collect())
            }
            Value::Map(entries) => Nested::Map(
                entries.iter().map(|(key, value)| (key.clone(), self.nested(value))).collect(),
            ),
            _ => value
                .number()
                .map_or_else(|| Nested::Tensor(self.tensor(value).clone()), Nested::Number),
        }
    }

    fn on_streams(&mut self, streams: &[Handle], step: &Step) -> Result<Value> {
        match streams {
            [outermost, inner @ ..] => {
                self.stream(*outermost).clone().run(|| self.on_streams(inner, step))
            }
            [] if step.no_grad => engine::no_grad(|| self.call(step.op, &step.arguments)),
            [] => self.call(step.op, &step.arguments),
        }
    }

    fn call(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let input = || self.tensor(&arguments[0]);
        let dim = |value: &Value| isize::try_from(value.int()).unwrap_or(isize::MAX);
        let made = match (op, arguments) {
            (Op::Zeros | Op::Ones | Op::Randn, [shape, place, element, requires_grad]) => {
                let (shape, options) = (shape.shape(), (device(place), dtype(element)));
                let tensor = match op {
                    Op::Zeros => self.engine.zeros(&shape, options)?,
                    Op::Ones => self.engine.ones(&shape, options)?,
                    _ => self.engine.randn(&shape, options)?,
                };
                if requires_grad.flag() { tensor.requiring_grad()? } else { tensor }
            }
            (Op::Add | Op::Sub | Op::Mul | Op::Div, [left, right]) => match (op, left.number()) {
                (Op::Add, None) => input().add(self.operand(right))?,
                (Op::Sub, None) => input().sub(self.operand(right))?,
                (Op::Mul, None) => input().mul(self.operand(right))?,
                (_, None) => input().div(self.operand(right))?,
                (Op::Add, Some(number)) => self.tensor(right).add(number)?,
                (Op::Sub, Some(number)) => self.tensor(right).rsub(number)?,
                (Op::Mul, Some(number)) => self.tensor(right).mul(number)?,
                (_, Some(number)) => self.tensor(right).rdiv(number)?,
            },
            (Op::Matmul, [_, other]) => input().matmul(self.tensor(other))?,
            (Op::Exp, _) => input().exp()?,
            (Op::Tanh, _) => input().tanh()?,
            (Op::Relu, _) => input().relu()?,
            (Op::Sum, _) => input().sum()?,
            (Op::Mean, _) => input().mean()?,
            (Op::AddInPlace | Op::MulInPlace | Op::ExpInPlace | Op::ReluInPlace, _) => {
                match op {
                    Op::AddInPlace => input().add_(self.operand(&arguments[1]))?,
                    Op::MulInPlace => input().mul_(self.operand(&arguments[1]))?,
                    Op::ExpInPlace => input().exp_()?,
                    _ => input().relu_()?,
                }
                input().clone()
            }
            (Op::Narrow, [_, along, start, length]) => {
                input().narrow(dim(along), start.size(), length.size())?
            }
            (Op::Reshape, [_, shape]) => {
                let shape = shape.shape_for(input().shape().iter().product());
                input()
                    .reshape(&shape.ok_or_else(|| Failure::Error("no size fits the -1".into()))?)?
            }
            (Op::Transpose, [_, a, b]) => input().transpose(dim(a), dim(b))?,
            (Op::Split, [_, size, along]) => {
                return Ok(self.keep_all(input().split(size.size(), dim(along))?));
            }
            (Op::Cat, [parts, along]) => {
                let parts: Vec<_> =
                    parts.children().map(|part| self.tensor(part).clone()).collect();
                Tensor::cat(&parts, dim(along))?
            }
            (Op::Clone, _) => input().duplicate()?,
            (Op::Detach, _) => input().detach(),
            (Op::To, [_, place, Value::Bool(true)]) => input().to_non_blocking(device(place))?,
            (Op::To, [_, place, _]) => input().to(device(place))?,
            (Op::Grad, _) => return Ok(self.keep_if_any(input().grad())),
            (Op::ToDlpack, [_, versioned]) => {
                let capsule = if versioned.flag() {
                    input().to_dlpack()
                } else {
                    input().to_dlpack_legacy()?
                };
                return Ok(self.keep(Object::Capsule(capsule)));
            }
            (Op::FromDlpack, [capsule]) => {
                self.engine.from_dlpack(object!(&self.objects[capsule.handle().id], Capsule))?
            }
            (Op::Stream, [Value::Device(program::Device::Cuda(gpu))]) => {
                return Ok(self.keep(Object::Stream(self.engine.stream(*gpu)?)));
            }
            (Op::Scatter, [value, places]) => {
                let parts = engine::scatter(&self.nested(value), &devices(places))?;
                return Ok(self.keep_nested(Nested::List(parts)));
            }
            (Op::Gather, [parts, place]) => {
                let parts: Vec<_> = parts.children().map(|part| self.nested(part)).collect();
                return Ok(self.keep_nested(engine::gather(&parts, device(place))?));
            }
            (Op::Broadcast, [_, places]) => {
                return Ok(self.keep_all(engine::broadcast(input(), &devices(places))?));
            }
            (Op::Loader | Op::Iter | Op::Next, _) => {
                let result = self.load(op, arguments);
                // Or how many pinned blocks are cached would depend on who wins a race.
                self.engine.wait_for_threads();
                return result;
            }
            _ => return self.command(op, arguments).map(|()| Value::None),
        };
        Ok(self.keep(Object::Tensor(made)))
    }

    /// The operations that have no result.
    fn command(&self, op: Op, arguments: &[Value]) -> Result<()> {
        match (op, arguments) {
            (Op::Backward, [root, retain, create]) => {
                let options = BackwardOptions::default().create_graph(create.flag());
                self.tensor(root).backward_with(match retain {
                    Value::Bool(retain) => options.retain_graph(*retain),
                    _ => options,
                })?;
            }
            (Op::ZeroGrad, [leaf]) => self.tensor(leaf).zero_grad(),
            (Op::RecordStream, [tensor, stream]) => {
                self.tensor(tensor).record_stream(self.stream(stream.handle()))?;
            }
            (Op::Synchronize, [Value::Handle(stream)]) => self.stream(*stream).synchronize()?,
            (Op::Synchronize, _) => self.engine.synchronize()?,
            (Op::EmptyCache, _) => self.engine.empty_cache()?,
            (Op::Settle, _) => self.engine.settle()?,
            _ => unreachable!("`{}` got other arguments than the table gives it", op.name()),
        }
        Ok(())
    }

    fn load(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        match (op, arguments) {
            (Op::Loader, [shape, batches, workers, prefetch, pin_memory, persistent]) => {
                let options = LoaderOptions::default()
                    .workers(workers.size())
                    .prefetch(prefetch.size())
                    .pin_memory(pin_memory.flag())
                    .persistent(persistent.flag());
                let (engine, shape) = (self.engine.clone(), shape.shape());
                let make = move |_| Ok(vec![engine.ones(&shape, Device::Cpu)?]);
                Ok(self.keep(Object::Loader(Loader::new(
                    &self.engine,
                    batches.size(),
                    options,
                    make,
                ))))
            }
            (Op::Iter, [loader]) => {
                let batches = object!(&self.objects[loader.handle().id], Loader).iter()?;
                Ok(self.keep(Object::Iterator(batches)))
            }
            _ => {
                let batches = object!(&mut self.objects[arguments[0].handle().id], Iterator);
                let batch = batches.next().transpose()?.and_then(|mut batch| batch.pop());
                Ok(self.keep_if_any(batch))
            }
        }
    }
}

impl Subject for Embedded {
    fn gpus(&self) -> usize {
        self.engine.device_count()
    }

    fn apply(&mut self, step: &Step) -> Result<Value> {
        self.on_streams(&step.streams, step)
    }

    fn release(&mut self, handle: Handle) {
        self.objects.remove(handle.id);
    }

    fn block(&self, handle: Handle) -> Option<Block> {
        let Object::Tensor(tensor) = &self.objects[handle.id] else { return None };
        let address = tensor.block_address()?;
        Some(match tensor.device() {
            Device::Cpu => Block::RustHeap(address),
            Device::Pinned => Block::Pool(Memory::Pinned, address),
            Device::Cuda(_) => Block::Pool(Memory::Device, address),
        })
    }

    fn wait_for_threads(&mut self) {
        self.engine.wait_for_threads();
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.engine.settle()?)
    }

    fn drain(&mut self) -> Result<()> {
        self.engine.settle()?;
        self.engine.synchronize()?;
        Ok(self.engine.empty_cache()?)
    }
}

fn device(value: &Value) -> Device {
    match value.device() {
        program::Device::Cpu => Device::Cpu,
        program::Device::Pinned => Device::Pinned,
        program::Device::Cuda(gpu) => Device::Cuda(gpu),
    }
}

fn devices(list: &Value) -> Vec<Device> {
    list.children().map(device).collect()
}

fn dtype(value: &Value) -> DType {
    match value.dtype() {
        program::DType::F32 => DType::F32,
        program::DType::F64 => DType::F64,
        program::DType::F16 => DType::F16,
        program::DType::BF16 => DType::BF16,
        program::DType::I64 => DType::I64,
        program::DType::U8 => DType::U8,
        program::DType::Bool => DType::Bool,
    }
}
