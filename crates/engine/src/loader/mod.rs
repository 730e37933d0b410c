//! A data loader: worker threads, bounded prefetch and a pinning thread.

mod activity;
mod queue;
mod workers;

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};

pub(super) use activity::Activity;
use queue::Queue;
use workers::Workers;

use super::planted::Bug;
use super::sync::Mutex;
use super::{Device, Engine, Error, Result, Tensor, lock};

type Batch = Vec<Tensor>;

/// How a [`Loader`] makes its batches.
#[derive(Clone, Copy, Debug)]
pub struct LoaderOptions {
    workers: usize,
    prefetch: usize,
    pin_memory: bool,
    persistent: bool,
    device: Device,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        Self { workers: 0, prefetch: 2, pin_memory: false, persistent: false, device: Device::Cpu }
    }
}

impl LoaderOptions {
    /// How many threads make batches. With none, the default, `next` makes each one itself.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// How many batches each worker keeps ready: two by default, and at least one.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { prefetch: prefetch.max(1), ..self }
    }

    /// Moves batches to pinned memory, on a thread of its own if there are workers.
    pub fn pin_memory(self, pin_memory: bool) -> Self {
        Self { pin_memory, ..self }
    }

    /// Keeps the threads from one epoch to the next.
    pub fn persistent(self, persistent: bool) -> Self {
        Self { persistent, ..self }
    }

    /// Where batches arrive. With the default, [`Device::Cpu`], they stay where they were made.
    ///
    /// With a GPU, `pin_memory` is ignored. Each worker has a stream of its own and waits for its
    /// copy, and `next` records the caller's current stream on the batch.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    fn gpu(&self) -> Option<usize> {
        if let Device::Cuda(gpu) = self.device { Some(gpu) } else { None }
    }

    fn pins(&self) -> bool {
        self.device == Device::Pinned || (self.pin_memory && self.device == Device::Cpu)
    }
}

/// Makes numbered batches, in order, for any number of epochs.
pub struct Loader {
    source: Arc<Source>,
    persistent_workers: Mutex<Option<Arc<Workers>>>,
    /// Planted: the workers that the loader takes for its own, though iterators need them.
    stopped_on_drop: Mutex<Vec<Weak<Workers>>>,
}

struct Source {
    engine: Engine,
    batches: usize,
    options: LoaderOptions,
    make: Box<dyn Fn(usize) -> Result<Batch> + Send + Sync>,
}

impl Source {
    /// How many batches may be on order.
    fn ahead(&self) -> usize {
        match self.engine.has(Bug::PrefetchWholeEpoch) {
            true => self.batches,
            false => self.options.workers.saturating_mul(self.options.prefetch),
        }
    }

    /// Batch number `index`, moved to the loader's GPU if it has one.
    fn batch(&self, index: usize) -> Result<Batch> {
        let batch = (self.make)(index)?;
        let Some(gpu) = self.options.gpu() else { return Ok(batch) };
        batch.into_iter().map(|tensor| tensor.to(Device::Cuda(gpu))).collect()
    }

    /// Keeps a worker from reusing the batch's memory while the caller's stream still works on it.
    fn hand_over(&self, batch: Batch) -> Result<Batch> {
        if let Some(gpu) = self.options.gpu() {
            for data in batch.iter().map(Tensor::data) {
                data.storage.record_stream(data.engine().current_stream(gpu)?)?;
            }
        }
        Ok(batch)
    }
}

impl Loader {
    /// A loader of `batches` batches. `make` is given the number of one, and returns its tensors.
    pub fn new(
        engine: &Engine,
        batches: usize,
        options: LoaderOptions,
        make: impl Fn(usize) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Self {
        let source = Source { engine: engine.clone(), batches, options, make: Box::new(make) };
        Self {
            source: Arc::new(source),
            persistent_workers: Mutex::default(),
            stopped_on_drop: Mutex::default(),
        }
    }

    /// Starts an epoch. The iterator does not need the loader to stay alive.
    pub fn iter(&self) -> Result<Batches> {
        let source = &self.source;
        let workers = match &mut *lock(&self.persistent_workers) {
            _ if source.options.workers == 0 => None,
            Some(running) => Some(running.clone()),
            unused if source.options.persistent => {
                Some(unused.insert(Workers::start(source)?).clone())
            }
            _ => Some(Workers::start(source)?),
        };
        if source.engine.has(Bug::PoolDiesBeforeIterator) {
            let mut started = lock(&self.stopped_on_drop);
            let is_other =
                |old: &Arc<Workers>| workers.as_ref().is_none_or(|new| !Arc::ptr_eq(old, new));
            started.retain(|old| old.upgrade().as_ref().is_some_and(is_other));
            started.extend(workers.as_ref().map(Arc::downgrade));
        }
        let mut batches =
            Batches { source: source.clone(), ordered: 0, replies: VecDeque::new(), workers };
        batches.order_ahead();
        Ok(batches)
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        lock(&self.stopped_on_drop)
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|workers| workers.stop());
    }
}

/// One epoch of a [`Loader`]. It keeps its threads until it is dropped or has passed its end.
pub struct Batches {
    source: Arc<Source>,
    ordered: usize,
    replies: VecDeque<Arc<Queue<Result<Batch>>>>,
    workers: Option<Arc<Workers>>,
}

impl Batches {
    fn order_ahead(&mut self) {
        let Some(workers) = &self.workers else { return };
        while self.replies.len() < self.source.ahead() && self.ordered < self.source.batches {
            let (reply, busy) = (Queue::new(1), self.source.engine.0.activity.begin());
            self.replies.push_back(reply.clone());
            workers.order(self.ordered, reply, busy);
            self.ordered += 1;
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Vec<Tensor>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(reply) = self.replies.pop_front() {
            let batch = match self.workers.as_deref().is_some_and(Workers::are_stopped) {
                true => Some(Err(Error::invalid("next", "the loader's workers have stopped"))),
                false => reply.pop(),
            };
            self.order_ahead();
            return batch.map(|batch| self.source.hand_over(batch?));
        }
        if self.ordered == self.source.batches {
            self.workers = None;
            return None;
        }
        self.ordered += 1;
        let batch = self.source.batch(self.ordered - 1);
        Some(if self.source.options.pins() { batch.and_then(workers::pin) } else { batch })
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.replies.iter().for_each(|reply| reply.close());
        if self.source.engine.has(Bug::IteratorNeverClosed)
            && let Some(workers) = self.workers.take().and_then(Arc::into_inner)
        {
            workers.detach();
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("batches", &self.source.batches).finish_non_exhaustive()
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = self.source.batches - self.ordered + self.replies.len();
        f.debug_struct("Batches").field("left", &left).finish_non_exhaustive()
    }
}
