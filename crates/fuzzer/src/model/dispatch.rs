//! From an operation and its arguments to the part of the model that knows it.

use super::compute::Operand;
use super::order::Lane;
use super::store::{History, Object, TensorId};
use super::{Invalid, Model, Result, refuse};
use crate::program::{Device, Family, Op, Value};

fn mismatch(op: Op) -> ! {
    unreachable!("`{}` got other arguments than the table gives it", op.name())
}

impl Model {
    pub(super) fn dispatch(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let tensor = |index: usize| self.tensor_of(&arguments[index]);
        let made = match (op, arguments) {
            (Op::Zeros | Op::Ones | Op::Randn, [shape, device, dtype, requires_grad]) => self
                .create(op, &shape.shape(), device.device(), dtype.dtype(), requires_grad.flag())?,
            (Op::Add | Op::Sub | Op::Mul | Op::Div, [left, right]) => {
                self.arithmetic(op, self.operand(left), self.operand(right))?
            }
            _ if Op::STAGES.contains(&op) => {
                self.compute(op, tensor(0), arguments.get(1).map(|other| self.tensor_of(other)))?
            }
            _ if op.changes_in_place() => {
                self.change(op, tensor(0), arguments.get(1).map(|other| self.operand(other)))?
            }
            (Op::Narrow, [_, dim, start, length]) => {
                self.narrow(tensor(0), dim.int(), start.size(), length.size())?
            }
            (Op::Reshape, [_, shape]) => self.reshape(tensor(0), shape)?,
            (Op::Transpose, [_, a, b]) => self.transpose(tensor(0), a.int(), b.int())?,
            (Op::Cat, [parts, dim]) => self.cat(&self.tensors_of(parts), dim.int())?,
            (Op::Detach, _) => {
                self.store.new_tensor(self.data(tensor(0)).clone(), History::Constant)
            }
            (Op::To, [_, device, non_blocking]) => {
                self.transfer(tensor(0), device.device(), non_blocking.flag())?
            }
            (Op::Grad, _) => match self.gradient(tensor(0)).and_then(|gradient| *gradient) {
                Some(gradient) => gradient,
                None => return Ok(Value::None),
            },
            (Op::FromDlpack, [capsule]) => self.consume(capsule.handle())?,
            _ if op.family() == Family::Streams => return self.on_streams(op, arguments),
            _ => return self.giving_no_single_tensor(op, arguments),
        };
        Ok(self.new_handle_for(Object::Tensor(made)))
    }

    fn giving_no_single_tensor(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let tensor = || self.tensor_of(&arguments[0]);
        let list = match (op, arguments) {
            (Op::Split, [_, size, dim]) => self.split(tensor(), size.size(), dim.int())?,
            (Op::Broadcast, [_, devices]) => self.broadcast(tensor(), devices)?,
            (Op::Checkpoint, [inputs, stages]) => {
                let stages: Vec<_> = stages.children().map(Value::function).collect();
                self.checkpoint(&self.tensors_of(inputs), &stages)?
            }
            (Op::RegisterHook, [_, factor]) => {
                return self.register_hook(tensor(), self.operand(factor));
            }
            (Op::ToDlpack, [_, versioned]) => return self.export(tensor(), versioned.flag()),
            (Op::Foreign, _) => return self.foreign(arguments),
            (Op::Scatter, [value, devices]) => return self.scatter(value, devices),
            (Op::Gather, [parts, device]) => return self.gather(parts, device.device()),
            (Op::Replicate, [parameters, devices]) => {
                return self.replicate(&self.tensors_of(parameters), devices);
            }
            (Op::AllReduce, [tensors, out]) => {
                let outputs = (*out != Value::None).then(|| self.tensors_of(out));
                return self.all_reduce(&self.tensors_of(tensors), outputs.as_deref());
            }
            (Op::DataParallel, [replicas]) => return self.data_parallel(self.tensors_of(replicas)),
            (Op::Loader, _) => return self.loader(arguments),
            (Op::Iter, [loader]) => return Ok(self.iterate(loader.handle())),
            (Op::Next, [iterator]) => return self.next_batch(iterator.handle()),
            _ => return self.giving_nothing(op, arguments).map(|()| Value::None),
        };
        Ok(self.new_handles_for(list))
    }

    fn giving_nothing(&mut self, op: Op, arguments: &[Value]) -> Result<()> {
        match (op, arguments) {
            (Op::Backward, [root, retain, create]) => {
                let retain = if *retain == Value::None { create } else { retain };
                self.backward(self.tensor_of(root), retain.flag(), create.flag())?;
            }
            (Op::ZeroGrad, [leaf]) => drop(self.gradient(self.tensor_of(leaf)).map(Option::take)),
            (Op::RemoveHook, [hook]) => self.remove_hook(hook.handle()),
            (Op::Wait, [work]) => self.wait(work.handle()),
            (Op::Settle, _) => {}
            _ => mismatch(op),
        }
        Ok(())
    }

    fn on_streams(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        // The stream that is named, and the current one of its GPU.
        let lanes = arguments.last().and_then(|last| match last {
            Value::Handle(stream) => match self.store.objects[stream.id] {
                Object::Stream(lane, gpu) => Some((lane, self.lane(Device::Cuda(gpu)))),
                _ => None,
            },
            _ => None,
        });
        match (op, lanes) {
            (Op::Stream, _) => {
                let Device::Cuda(gpu) = arguments[0].device() else {
                    return Err(Invalid::Misuse("only a GPU has streams".into()));
                };
                let lane = self.store.order.open_stream();
                return Ok(self.new_handle_for(Object::Stream(lane, gpu)));
            }
            (Op::RecordStream, Some((lane, _))) => {
                let storage = self.data(self.tensor_of(&arguments[0])).storage;
                if self.store.storages[storage].device == Device::Cpu {
                    return refuse("no stream uses a tensor on cpu");
                }
                self.store.storages[storage].uses.record(lane);
            }
            (Op::Fork, Some((lane, current))) => self.store.order.wait(lane, current),
            (Op::Join, Some((lane, current))) => self.store.order.wait(current, lane),
            (Op::Stall, Some((lane, _))) => self.store.order.stall(lane),
            (Op::Synchronize, Some((lane, _))) => self.store.order.wait(Lane::Host, lane),
            (Op::Synchronize, None) => self.store.order.synchronize_all(),
            (Op::EmptyCache, _) => {}
            _ => mismatch(op),
        }
        Ok(Value::None)
    }

    pub(super) fn operand(&self, value: &Value) -> Operand {
        value.number().map_or_else(|| Operand::Tensor(self.tensor_of(value)), Operand::Number)
    }

    fn tensors_of(&self, list: &Value) -> Vec<TensorId> {
        list.children().map(|item| self.tensor_of(item)).collect()
    }
}
