//! The threads behind a loader: workers that make batches, and one that pins them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::queue::{Busy, Queue};
use super::{Batch, Source};
use crate::engine::planted::Bug;
use crate::engine::{Device, Error, Result};

/// An order for one batch.
pub(super) struct Job {
    pub index: usize,
    /// The iterator closes it when it no longer wants the batch.
    pub reply: Arc<Queue<Result<Batch>>>,
    /// Last, so that everything else is let go before the engine looks idle.
    pub _busy: Busy,
}

/// Dropping this stops the threads and waits for them.
pub(super) struct Workers {
    pub jobs: Arc<Queue<Job>>,
    to_pin: Arc<Queue<(Batch, Job)>>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(source: &Arc<Source>) -> Result<Arc<Self>> {
        let room = source.options.ahead().min(source.batches);
        let mut workers =
            Self { jobs: Queue::new(room), to_pin: Queue::new(room), threads: Vec::new() };
        for _ in 0..source.options.workers {
            let (source, jobs, to_pin) =
                (source.clone(), workers.jobs.clone(), workers.to_pin.clone());
            workers.spawn("loader-worker", move || work(&source, &jobs, &to_pin))?;
        }
        if source.options.pin_memory {
            let (to_pin, keeps_batch) =
                (workers.to_pin.clone(), source.engine.has(Bug::PinLoopKeepsBatch));
            workers.spawn("loader-pinner", move || pin_batches(&to_pin, keeps_batch))?;
        }
        Ok(Arc::new(workers))
    }

    fn spawn(&mut self, name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(body);
        let cannot_start =
            |error| Error::invalid("iter", format!("cannot start a thread: {error}"));
        self.threads.push(spawned.map_err(cannot_start)?);
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.jobs.close();
        self.to_pin.close();
        for thread in self.threads.drain(..) {
            // A panic of the user's code has been caught, and one of ours has been printed.
            let _ = thread.join();
        }
    }
}

fn work(source: &Source, jobs: &Queue<Job>, to_pin: &Queue<(Batch, Job)>) {
    while let Some(job) = jobs.pop() {
        if job.reply.is_closed() {
            continue;
        }
        let made = catch_unwind(AssertUnwindSafe(|| (source.make)(job.index)));
        let panicked =
            |_| Err(Error::invalid("next", format!("making batch {} panicked", job.index)));
        match made.unwrap_or_else(panicked) {
            Ok(batch) if source.options.pin_memory => to_pin.push((batch, job)),
            result => job.reply.push(result),
        }
    }
}

fn pin_batches(to_pin: &Queue<(Batch, Job)>, keeps_batch: bool) {
    let mut _last = None;
    while let Some((batch, job)) = to_pin.pop() {
        let pinned = pin(batch);
        if keeps_batch {
            // Python's locals outlive the loop's body, and only one of the two was cleared.
            _last = pinned.as_ref().ok().cloned();
        }
        job.reply.push(pinned);
    }
}

/// Moves the tensors that are in pageable memory to pinned memory.
pub(super) fn pin(batch: Batch) -> Result<Batch> {
    let pin = |tensor: crate::engine::Tensor| match tensor.device() {
        Device::Cpu => tensor.to(Device::Pinned),
        _ => Ok(tensor),
    };
    batch.into_iter().map(pin).collect()
}
