//! What must be alive and what must be dead after each step, and which steps must be refused.
//!
//! The model shares no code with any subject. It keeps no counts of owners either: a storage is
//! alive exactly when a variable can reach it.

mod autograd;
mod census;
mod compute;
mod dry_run;
mod layout;
mod loader;
mod parallel;
mod shape;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use census::{Census, Holder};
pub(crate) use dry_run::dry_run;
use store::{History, Object, Store, TensorId};
pub(crate) use store::{StorageId, Weight};

use crate::program::{Class, Device, Halt, Handle, Op, Site, Step, Value, limits};

/// Why a step cannot be taken.
#[derive(Debug)]
pub(crate) enum Invalid {
    /// A subject must refuse it too.
    Refusal(String),
    /// It is past a limit or means nothing, so no subject is asked.
    Misuse(String),
}

impl Invalid {
    pub fn into_halt(self, op: Op, site: Site) -> Halt {
        let mistake = |reason| site.at.mistake(format!("`{}`: {reason}", op.name()));
        match self {
            Self::Refusal(_) if site.in_try => Halt::Refused,
            Self::Refusal(reason) | Self::Misuse(reason) => Halt::Mistake(mistake(reason)),
        }
    }
}

type Result<T> = std::result::Result<T, Invalid>;

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Invalid::Refusal(reason.into()))
}

#[derive(Default)]
pub(crate) struct Model {
    store: Store,
    /// Whether the step in hand records a graph.
    recording: bool,
    statements_since_sweep: usize,
    /// About how many elements have been computed.
    work: u64,
}

/// A storage as the oracles see it.
#[derive(Clone, Copy)]
pub(crate) struct StorageFacts {
    pub id: StorageId,
    pub device: Device,
    pub bytes: u64,
}

impl Model {
    /// A refused step changes nothing.
    pub fn apply(&mut self, step: &Step) -> Result<Value> {
        self.recording = !step.no_grad;
        let result = self.dispatch(step.op, &step.arguments)?;
        self.count_work(&step.arguments, &result);
        if self.excess().is_some() {
            self.store.sweep();
        }
        let Some(excess) = self.excess() else { return Ok(result) };
        result.for_each_handle(&mut |handle| self.release(handle));
        Err(Invalid::Misuse(excess))
    }

    fn dispatch(&mut self, op: Op, arguments: &[Value]) -> Result<Value> {
        let tensor = |index: usize| self.tensor_of(&arguments[index]);
        let made = match (op, arguments) {
            (Op::Zeros | Op::Ones | Op::Randn, [shape, device, dtype, requires_grad]) => self
                .create(op, &shape.shape(), device.device(), dtype.dtype(), requires_grad.flag())?,
            (Op::Add | Op::Sub | Op::Mul | Op::Div, [left, right]) => {
                self.arithmetic(op, self.operand(left), self.operand(right))?
            }
            (Op::Matmul, _) => self.matmul(tensor(0), tensor(1))?,
            (Op::Exp | Op::Tanh | Op::Relu, _) => self.function(op, tensor(0))?,
            (Op::Sum | Op::Mean, _) => self.reduce(tensor(0))?,
            (Op::AddInPlace | Op::MulInPlace | Op::ExpInPlace | Op::ReluInPlace, _) => {
                self.change(op, tensor(0), arguments.get(1).and_then(|other| self.operand(other)))?
            }
            (Op::Narrow, [_, dim, start, length]) => {
                self.narrow(tensor(0), dim.int(), start.size(), length.size())?
            }
            (Op::Reshape, [_, shape]) => self.reshape(tensor(0), shape)?,
            (Op::Transpose, [_, a, b]) => self.transpose(tensor(0), a.int(), b.int())?,
            (Op::Split, [_, size, dim]) => {
                let pieces = self.split(tensor(0), size.size(), dim.int())?;
                return Ok(self.hand_out_all(pieces));
            }
            (Op::Cat, [parts, dim]) => {
                let parts: Vec<_> = parts.children().map(|part| self.tensor_of(part)).collect();
                self.cat(&parts, dim.int())?
            }
            (Op::Clone, _) => self.duplicate(tensor(0))?,
            (Op::Detach, _) => {
                self.store.new_tensor(self.data(tensor(0)).clone(), History::Constant)
            }
            (Op::To, [_, device, _]) => self.transfer(tensor(0), device.device())?,
            (Op::Backward, [_, retain, create]) => {
                let retain = if *retain == Value::None { create } else { retain };
                self.backward(tensor(0), retain.flag(), create.flag())?;
                return Ok(Value::None);
            }
            (Op::Grad, _) => match self.gradient(tensor(0)).and_then(|gradient| *gradient) {
                Some(gradient) => gradient,
                None => return Ok(Value::None),
            },
            (Op::ZeroGrad, _) => {
                self.gradient(tensor(0)).map(Option::take);
                return Ok(Value::None);
            }
            (Op::ToDlpack, _) => {
                return Ok(self.hand_out(Object::Capsule(Some(self.data(tensor(0)).clone()))));
            }
            (Op::FromDlpack, [capsule]) => self.consume(capsule.handle())?,
            (Op::Stream, [Value::Device(Device::Cuda(_))]) => {
                return Ok(self.hand_out(Object::Stream));
            }
            (Op::Stream, _) => return Err(Invalid::Misuse("only a GPU has streams".into())),
            (Op::RecordStream, _) if self.device(tensor(0)) == Device::Cpu => {
                return refuse("no stream uses a tensor on cpu");
            }
            (Op::RecordStream | Op::Synchronize | Op::EmptyCache | Op::Settle, _) => {
                return Ok(Value::None);
            }
            (Op::Scatter, [value, devices]) => return self.scatter(value, devices),
            (Op::Gather, [parts, device]) => return self.gather(parts, device.device()),
            (Op::Broadcast, [_, devices]) => {
                let source = tensor(0);
                let copies =
                    devices.children().map(|device| self.transfer(source, device.device()));
                let copies = copies.collect::<Result<_>>()?;
                return Ok(self.hand_out_all(copies));
            }
            (Op::Loader, _) => return self.loader(arguments),
            (Op::Iter, [loader]) => return Ok(self.iterate(loader.handle())),
            (Op::Next, [iterator]) => return self.next_batch(iterator.handle()),
            _ => unreachable!("`{}` got other arguments than the table gives it", op.name()),
        };
        Ok(self.hand_out(Object::Tensor(made)))
    }

    fn consume(&mut self, capsule: Handle) -> Result<TensorId> {
        match &mut self.store.objects[capsule.id] {
            Object::Capsule(held @ Some(_)) => {
                let data = held.take().expect("it was just matched");
                Ok(self.store.new_tensor(data, History::Constant))
            }
            _ => refuse("the capsule has already been consumed"),
        }
    }

    fn hand_out(&mut self, object: Object) -> Value {
        Value::Handle(Handle { class: object.class(), id: self.store.objects.insert(object) })
    }

    fn hand_out_all(&mut self, tensors: Vec<TensorId>) -> Value {
        Value::List(tensors.into_iter().map(|id| self.hand_out(Object::Tensor(id))).collect())
    }

    fn tensor_of(&self, value: &Value) -> TensorId {
        self.operand(value).expect("the table of operations asks for a tensor")
    }

    /// `None` for anything but a tensor.
    fn operand(&self, value: &Value) -> Option<TensorId> {
        let Value::Handle(Handle { class: Class::Tensor, id }) = value else { return None };
        if let Object::Tensor(tensor) = self.store.objects[*id] { Some(tensor) } else { None }
    }

    fn count_work(&mut self, arguments: &[Value], result: &Value) {
        let mut work = 100;
        for value in arguments.iter().chain([result]) {
            value.for_each_handle(&mut |handle| {
                work += self.storage_of(handle).map_or(0, |storage| storage.bytes / 4);
            });
        }
        self.work += work;
    }

    fn excess(&self) -> Option<String> {
        let weight = self.weight();
        if weight.bytes > limits::LIVE_BYTES {
            Some(format!("the live tensors are over the limit of {} GiB", limits::LIVE_BYTES >> 30))
        } else if weight.nodes > limits::LIVE_NODES as u64 {
            Some(format!("the live graph is over the limit of {} nodes", limits::LIVE_NODES))
        } else {
            None
        }
    }

    pub fn release(&mut self, handle: Handle) {
        self.store.objects.remove(handle.id);
    }

    /// Forgets what no handle can reach.
    pub fn sweep(&mut self) {
        self.statements_since_sweep = 0;
        self.store.sweep();
    }

    /// Sweeps after each statement of a small program, and ever more rarely as it grows, so that
    /// the cost stays linear. Says whether it did.
    pub fn sweep_if_due(&mut self) -> bool {
        const SMALL: usize = 256;
        let size = self.store.len();
        self.statements_since_sweep += 1;
        let is_due = self.statements_since_sweep >= (size / SMALL).saturating_pow(2).min(size / 4);
        if is_due {
            self.sweep();
        }
        is_due
    }

    pub fn storage_of(&self, handle: Handle) -> Option<StorageFacts> {
        let id = self.data(self.operand(&Value::Handle(handle))?).storage;
        let storage = &self.store.storages[id];
        Some(StorageFacts { id, device: storage.device, bytes: storage.bytes })
    }

    /// A dead storage looks alive until the next sweep, and so does its weight.
    pub fn is_alive(&self, storage: StorageId) -> bool {
        self.store.storages.contains_key(storage)
    }

    pub fn weight(&self) -> Weight {
        self.store.weight()
    }

    /// The most bytes that a subject may have in use on the devices that `counts` picks. `None`
    /// while a gradient's graph holds values whose sizes are up to the subject.
    pub fn bytes_allowed(&self, counts: impl Fn(Device) -> bool) -> Option<u64> {
        self.store.bytes_allowed(counts)
    }

    pub fn work(&self) -> u64 {
        self.work
    }
}
