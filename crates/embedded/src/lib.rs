//! The embedded engine as a subject.

mod convert;
mod functions;
mod operations;
mod statistics;

use std::ops::Range;

use leakgate_engine::{
    self as engine, Batches, Capsule, DataParallel, Device, Engine, EngineOptions, HookHandle,
    Loader, Stream, Tensor, Work,
};
use leakgate_fuzzer::program::{Class, Dialect, Handle, Step, Value};
use leakgate_fuzzer::subject::{Adapter, Failure, Statistic, StorageBlock, bytes_of};
use leakgate_probe::Memory;
use leakgate_probe::private::untracked;
use slab::Slab;

pub struct Embedded {
    objects: Slab<Object>,
    /// Kept as Python keeps the last exception, so that what an error owns is seen.
    last_error: Option<engine::Error>,
    engine: Engine,
}

enum Object {
    Tensor(Tensor),
    Capsule(Capsule),
    Stream(Stream),
    Loader(Loader),
    Iterator(Batches),
    Hook(HookHandle),
    Work(Work),
    Wrapper(DataParallel),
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
use object;

impl Embedded {
    pub fn new(options: &EngineOptions) -> engine::Result<Self> {
        Ok(Self {
            objects: Slab::new(),
            last_error: None,
            engine: Engine::try_with_options(options)?,
        })
    }

    pub fn simulated() -> Self {
        Self::new(&EngineOptions::default()).expect("the default options are valid")
    }

    fn tensor(&self, value: &Value) -> &Tensor {
        object!(&self.objects[value.handle().id], Tensor)
    }

    fn stream(&self, handle: Handle) -> &Stream {
        object!(&self.objects[handle.id], Stream)
    }

    fn keep(&mut self, object: Object) -> Value {
        let class = match object {
            Object::Tensor(_) => Class::Tensor,
            Object::Capsule(_) => Class::Capsule,
            Object::Stream(_) => Class::Stream,
            Object::Loader(_) => Class::Loader,
            Object::Iterator(_) => Class::Iterator,
            Object::Hook(_) => Class::Hook,
            Object::Work(_) => Class::Work,
            Object::Wrapper(_) => Class::Wrapper,
        };
        Value::Handle(Handle { class, id: untracked(|| self.objects.insert(object)) })
    }

    fn on_streams(&mut self, streams: &[Handle], step: &Step) -> engine::Result<Value> {
        if let [outermost, inner @ ..] = streams {
            return self.stream(*outermost).clone().run(|| self.on_streams(inner, step));
        }
        let mut call = || self.call(step.op, &step.arguments);
        if step.context.no_grad {
            engine::no_grad(call)
        } else if step.context.save_on_cpu {
            engine::with_saved_tensor_hooks(functions::pack_on_cpu, call)
        } else {
            call()
        }
    }

    fn failure(&mut self, error: engine::Error) -> Failure {
        match self.last_error.insert(error) {
            engine::Error::OutOfMemory { .. } => Failure::OutOfMemory,
            other => Failure::Error(other.to_string()),
        }
    }
}

impl Adapter for Embedded {
    fn dialect(&self) -> Dialect {
        Dialect { gpus: self.engine.device_count(), ..Dialect::WHOLE }
    }

    fn apply(&mut self, step: &Step) -> Result<Value, Failure> {
        self.on_streams(&step.context.streams, step).map_err(|error| self.failure(error))
    }

    fn release(&mut self, handle: Handle) {
        self.objects.remove(handle.id);
    }

    fn rebind(&mut self, old: Handle, new: Handle) {
        if let (Object::Tensor(mut old), Object::Tensor(new)) =
            (self.objects.remove(old.id), &self.objects[new.id])
        {
            old.clone_from(new);
        }
    }

    fn statistics(&self, report: &mut dyn FnMut(Statistic)) {
        statistics::of(&self.engine, report);
    }

    fn block(&self, handle: Handle) -> Option<StorageBlock> {
        let Object::Tensor(tensor) = &self.objects[handle.id] else { return None };
        let address = tensor.block_address()?;
        Some(match tensor.device() {
            Device::Cpu => StorageBlock::RustHeap(address),
            Device::Pinned => StorageBlock::Pool(Memory::Pinned, address),
            Device::Cuda(_) => StorageBlock::Pool(Memory::Device, address),
            other => unreachable!("programs have no {other}"),
        })
    }

    // The enum's padding is left out, as it may hold stale pointers.
    fn memory_of(&self, handle: Handle) -> Option<Range<usize>> {
        Some(match self.objects.get(handle.id)? {
            Object::Tensor(object) => bytes_of(object),
            Object::Capsule(object) => bytes_of(object),
            Object::Stream(object) => bytes_of(object),
            Object::Loader(object) => bytes_of(object),
            Object::Iterator(object) => bytes_of(object),
            Object::Hook(object) => bytes_of(object),
            Object::Work(object) => bytes_of(object),
            Object::Wrapper(object) => bytes_of(object),
        })
    }

    fn parts(&self) -> Vec<(&'static str, Range<usize>)> {
        let error = self.last_error.as_ref().map(|error| ("the last error", bytes_of(error)));
        [("the engine", bytes_of(&self.engine))].into_iter().chain(error).collect()
    }

    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure> {
        let tensor = object!(&self.objects[tensor.id], Tensor);
        let read = self.engine.synchronize().and_then(|()| convert::elements(tensor));
        read.map_err(|error| self.failure(error))
    }

    fn fail_allocation(&mut self, successes: Option<usize>) {
        self.engine.fail_allocation(successes);
    }

    fn limit_memory(&mut self, spare_bytes: Option<usize>) {
        self.engine.limit_memory(spare_bytes);
    }

    fn wait_for_threads(&mut self) {
        self.engine.wait_for_threads();
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.engine.settle().map_err(|error| self.failure(error))
    }

    fn drain(&mut self) -> Result<(), Failure> {
        self.last_error = None;
        let engine = &self.engine;
        let drained =
            engine.synchronize().and_then(|()| engine.settle()).and_then(|()| engine.empty_cache());
        drained.map_err(|error| self.failure(error))
    }
}
