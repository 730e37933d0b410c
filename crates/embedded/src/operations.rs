//! Each operation of the table, through the engine's public functions.

use std::ptr::{NonNull, with_exposed_provenance_mut};

use leakgate_engine::{
    self as engine, BackwardOptions, Capsule, DataParallel, Device, Error, Loader, LoaderOptions,
    Managed, Nested, Result, Tensor,
};
use leakgate_fuzzer::program::{Family, Op, Value};

use super::convert::devices;
use super::{Embedded, Object, functions, object};

fn dim(value: &Value) -> isize {
    isize::try_from(value.int()).unwrap_or(isize::MAX)
}

impl Embedded {
    pub(super) fn call(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let input = || self.tensor(&arguments[0]);
        let made = match (op, arguments) {
            (Op::Zeros | Op::Ones | Op::Randn, [shape, place, element, requires_grad]) => {
                let (shape, options) = (shape.shape(), (place.device(), element.dtype()));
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
            _ if Op::STAGES.contains(&op) => {
                functions::stage(op, input(), arguments.get(1).map(|other| self.tensor(other)))?
            }
            _ if op.changes_in_place() => {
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
                let no_fit = || Error::invalid("reshape", "no size fits the -1");
                input().reshape(&shape.ok_or_else(no_fit)?)?
            }
            (Op::Transpose, [_, a, b]) => input().transpose(dim(a), dim(b))?,
            (Op::Cat, [parts, along]) => Tensor::cat(&self.tensors(parts), dim(along))?,
            (Op::Detach, _) => input().detach(),
            // SAFETY: the model refuses a program whose CPU races with the copy.
            (Op::To, [_, place, Value::Bool(true)]) => unsafe {
                input().to_non_blocking(place.device())?
            },
            (Op::To, [_, place, _]) => input().to(place.device())?,
            (Op::Grad, _) => return Ok(self.keep_if_any(input().grad())),
            (Op::FromDlpack, [capsule]) => {
                self.engine.from_dlpack(object!(&self.objects[capsule.handle().id], Capsule))?
            }
            _ if op.family() == Family::Loader => {
                let result = self.load(op, arguments);
                // Or how many blocks are cached would depend on who wins a race.
                self.engine.wait_for_threads();
                return result;
            }
            _ => return self.giving_several(op, arguments),
        };
        Ok(self.keep(Object::Tensor(made)))
    }

    fn giving_several(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let list = match (op, arguments) {
            (Op::Split, [input, size, along]) => {
                self.tensor(input).split(size.size(), dim(along))?
            }
            (Op::Broadcast, [input, places]) => {
                engine::broadcast(self.tensor(input), &devices(places))?
            }
            (Op::Checkpoint, [inputs, stages]) => functions::checkpoint(
                &self.tensors(inputs),
                stages.children().map(Value::function).collect(),
            )?,
            (Op::Scatter, [value, places]) => {
                let parts = engine::scatter(&self.nested(value), &devices(places))?;
                return Ok(self.keep_nested(Nested::List(parts)));
            }
            (Op::Gather, [parts, place]) => {
                let parts: Vec<_> = parts.children().map(|part| self.nested(part)).collect();
                return Ok(self.keep_nested(engine::gather(&parts, place.device())?));
            }
            (Op::Replicate, [parameters, places]) => {
                let replicas = engine::replicate(&self.tensors(parameters), &devices(places))?;
                return Ok(Value::List(
                    replicas.into_iter().map(|replica| self.keep_all(replica)).collect(),
                ));
            }
            _ => return self.giving_an_object(op, arguments),
        };
        Ok(self.keep_all(list))
    }

    fn giving_an_object(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let object = match (op, arguments) {
            (Op::RegisterHook, [input, factor]) => {
                Object::Hook(functions::register_hook(self.tensor(input), self.operand(factor))?)
            }
            (Op::ToDlpack, [input, Value::Bool(true)]) => {
                Object::Capsule(self.tensor(input).to_dlpack())
            }
            (Op::ToDlpack, [input, _]) => Object::Capsule(self.tensor(input).to_dlpack_legacy()?),
            (Op::Foreign, [_, _, versioned, .., address]) => {
                let raw = NonNull::<()>::new(with_exposed_provenance_mut(address.size()));
                let raw = raw.expect("the runner gives the address of a managed tensor");
                let managed = if versioned.flag() {
                    Managed::Versioned(raw.cast())
                } else {
                    Managed::Legacy(raw.cast())
                };
                // SAFETY: the runner gives it up, and keeps it whole until its deleter is called.
                Object::Capsule(unsafe { Capsule::from_raw(managed) })
            }
            (Op::Stream, [Value::Device(Device::Cuda(gpu))]) => {
                Object::Stream(self.engine.stream(*gpu)?)
            }
            (Op::AllReduce, [tensors, Value::None]) => {
                Object::Work(engine::all_reduce(&self.tensors(tensors))?)
            }
            (Op::AllReduce, [tensors, out]) => {
                Object::Work(engine::all_reduce_into(&self.tensors(tensors), &self.tensors(out))?)
            }
            (Op::DataParallel, [replicas]) => {
                Object::Wrapper(DataParallel::new(&self.tensors(replicas))?)
            }
            _ => return self.giving_nothing(op, arguments).map(|()| Value::None),
        };
        Ok(self.keep(object))
    }

    fn giving_nothing(&self, op: Op, arguments: &[Value]) -> Result<()> {
        match (op, arguments) {
            (Op::Backward, [root, retain, create]) => {
                let options = BackwardOptions::default().create_graph(create.flag());
                self.tensor(root).backward_with(match retain {
                    Value::Bool(retain) => options.retain_graph(*retain),
                    _ => options,
                })?;
            }
            (Op::ZeroGrad, [leaf]) => self.tensor(leaf).zero_grad(),
            (Op::RemoveHook, [hook]) => object!(&self.objects[hook.handle().id], Hook).remove(),
            (Op::Wait, [work]) => object!(&self.objects[work.handle().id], Work).wait()?,
            (Op::RecordStream, [tensor, stream]) => {
                self.tensor(tensor).record_stream(self.stream(stream.handle()))?
            }
            (Op::Fork, [stream]) => self.stream(stream.handle()).wait_for_current()?,
            (Op::Join, [stream]) => self.stream(stream.handle()).make_current_wait()?,
            (Op::Stall, [stream]) => self.stream(stream.handle()).stall()?,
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
            (Op::Loader, [shape, batches, workers, prefetch, pin_memory, persistent, place]) => {
                let place = place.device();
                let options = LoaderOptions::default()
                    .workers(workers.size())
                    .prefetch(prefetch.size())
                    .pin_memory(pin_memory.flag() || place == Device::Pinned)
                    .persistent(persistent.flag())
                    .device(if place == Device::Pinned { Device::Cpu } else { place });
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
