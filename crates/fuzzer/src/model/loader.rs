//! Loaders and their iterators.

use super::layout::Layout;
use super::order::{Lane, Uses};
use super::store::{History, Object};
use super::{Invalid, Model, Result};
use crate::program::{DType, Device, Dims, Handle, Value, limits};

#[derive(Clone)]
pub(super) struct Loader {
    /// Where its batches end up.
    pub device: Device,
    shape: Dims,
    pub batches: usize,
    /// How many batches its threads keep ready.
    ahead: usize,
    pub workers: usize,
    pub is_persistent: bool,
}

impl Loader {
    /// Its queues have room for all that it may order, and one more thread may pin.
    pub fn threads_and_orders(&self) -> u64 {
        (self.workers + 1 + self.ahead) as u64
    }

    pub fn prefetched_bytes(&self) -> u64 {
        let elements: usize = self.shape.iter().product();
        self.batches.min(self.ahead) as u64 * elements as u64 * DType::F32.bytes()
    }
}

impl Model {
    pub(super) fn loader(&mut self, arguments: &[Value]) -> Result<Value> {
        let [shape, batches, workers, prefetch, pin_memory, persistent, device] = arguments else {
            unreachable!("`loader` got other arguments than the table gives it");
        };
        for (name, value, limit) in
            [("workers", workers, limits::WORKERS), ("prefetch", prefetch, limits::PREFETCH)]
        {
            if value.size() > limit {
                return Err(Invalid::OverLimit(format!("`{name}` is over the limit of {limit}")));
            }
        }
        Ok(self.new_handle_for(Object::Loader(Loader {
            device: match device.device() {
                Device::Cpu if pin_memory.flag() => Device::Pinned,
                device => device,
            },
            shape: Layout::dense(&shape.shape(), DType::F32)?.shape,
            batches: batches.size(),
            ahead: workers.size() * prefetch.size().max(1),
            workers: workers.size(),
            is_persistent: persistent.flag(),
        })))
    }

    pub(super) fn iterate(&mut self, loader: Handle) -> Value {
        let Object::Loader(loader) = &self.store.objects[loader.id] else {
            unreachable!("the table of operations asks for a loader");
        };
        let epoch = loader.clone();
        self.store.bytes += epoch.prefetched_bytes();
        self.work += epoch.prefetched_bytes();
        self.new_handle_for(Object::Iterator(epoch))
    }

    pub(super) fn next_batch(&mut self, iterator: Handle) -> Result<Value> {
        let Object::Iterator(epoch) = &mut self.store.objects[iterator.id] else {
            unreachable!("the table of operations asks for an iterator");
        };
        let Some(left) = epoch.batches.checked_sub(1) else { return Ok(Value::None) };
        epoch.batches = left;
        let Loader { shape, device, ahead, .. } = epoch.clone();
        let data = self.new_data(&shape, device, DType::F32)?;
        if ahead > 0 {
            // Its block goes back to a worker's stream, which only the host's waits order.
            let mut uses = Uses::new(Lane::Host);
            uses.record(self.lane(device));
            self.store.storages[data.storage].uses = uses;
        }
        let batch = self.store.new_tensor(data, History::Constant);
        Ok(self.new_handle_for(Object::Tensor(batch)))
    }
}
