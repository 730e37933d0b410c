//! The threads behind a loader: workers that make batches, and one that pins them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leakgate_cudasim::StreamId;

use super::activity::Busy;
use super::queue::Queue;
use super::{Batch, Source};
use crate::planted::Bug;
use crate::sync::thread::{self, JoinHandle};
use crate::{Device, Engine, Error, Result, Stream, lock};

/// An order for one batch.
struct Job {
    index: usize,
    /// Its place among all the jobs of these workers.
    serial: u64,
    /// The iterator closes it when it no longer wants the batch.
    reply: Arc<Queue<Result<Batch>>>,
    /// Last, so that everything else is let go before the engine looks idle.
    _busy: Busy,
}

/// `None` for a batch that is no longer wanted.
type Made = (Option<Result<Batch>>, Job);

/// Dropping this stops the threads and waits for them.
pub(super) struct Workers {
    jobs: Arc<Queue<Job>>,
    to_pin: Arc<Queue<Made>>,
    threads: Vec<JoinHandle<()>>,
    jobs_ordered: AtomicU64,
}

impl Workers {
    pub fn start(source: &Arc<Source>) -> Result<Arc<Self>> {
        let room = source.ahead().min(source.batches);
        let mut workers = Self {
            jobs: Queue::new(room),
            to_pin: Queue::new(room),
            threads: Vec::new(),
            jobs_ordered: AtomicU64::new(0),
        };
        for _ in 0..source.options.workers {
            let (source, jobs, to_pin) =
                (source.clone(), workers.jobs.clone(), workers.to_pin.clone());
            let stream = source.options.gpu().map(|gpu| WorkerStream::new(&source.engine, gpu));
            let stream = stream.transpose()?;
            workers
                .spawn("loader-worker", move || work(&source, stream.as_ref(), &jobs, &to_pin))?;
        }
        if source.options.pins() {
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

    pub fn order(&self, index: usize, reply: Arc<Queue<Result<Batch>>>, _busy: Busy) {
        self.jobs.push(Job {
            index,
            serial: self.jobs_ordered.fetch_add(1, Relaxed),
            reply,
            _busy,
        });
    }

    pub fn stop(&self) {
        self.jobs.close();
        self.to_pin.close();
    }

    pub fn are_stopped(&self) -> bool {
        self.jobs.is_closed()
    }

    /// Lets go of the threads without telling them, so that they wait for jobs for ever.
    pub fn detach(mut self) {
        self.threads.clear();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if !self.threads.is_empty() {
            self.stop();
        }
        for thread in self.threads.drain(..) {
            // A panic of the user's code has been caught, and one of ours has been printed.
            let _ = thread.join();
        }
    }
}

/// Where one worker's work on the GPU goes.
struct WorkerStream {
    gpu: usize,
    id: StreamId,
    /// Dropped as the thread ends, which gives back the stream's pool.
    _owner: Option<Stream>,
}

impl WorkerStream {
    fn new(engine: &Engine, gpu: usize) -> Result<Self> {
        if engine.has(Bug::WorkersPerEpochPools) {
            engine.gpu(gpu)?;
            let id = engine.0.driver.create_stream(gpu).map_err(Error::driver)?;
            lock(&engine.0.thread_streams).push(id);
            return Ok(Self { gpu, id, _owner: None });
        }
        let stream = engine.stream(gpu)?;
        Ok(Self { gpu, id: stream.id_in(engine)?, _owner: Some(stream) })
    }

    /// A batch that any stream can use at once, also if `make` itself worked on the GPU.
    fn batch(&self, source: &Source, index: usize) -> Result<Batch> {
        let batch = source.engine.on_stream(self.gpu, self.id, || source.batch(index))?;
        source.engine.0.driver.synchronize_stream(self.id).map_err(Error::driver)?;
        Ok(batch)
    }
}

fn work(source: &Source, stream: Option<&WorkerStream>, jobs: &Queue<Job>, to_pin: &Queue<Made>) {
    while let Some(job) = jobs.pop() {
        let make = || match stream {
            Some(stream) => stream.batch(source, job.index),
            None => source.batch(job.index),
        };
        let panicked =
            |_| Err(Error::invalid("next", format!("making batch {} panicked", job.index)));
        let made = (!job.reply.is_closed())
            .then(|| catch_unwind(AssertUnwindSafe(make)).unwrap_or_else(panicked));
        match made {
            _ if source.options.pins() => to_pin.push((made, job)),
            Some(result) => job.reply.push(result),
            None => {}
        }
    }
}

/// In the order of the jobs, so that which block a batch gets does not depend on which worker is faster.
fn pin_batches(to_pin: &Queue<Made>, keeps_batch: bool) {
    let mut _last = None;
    for serial in 0.. {
        let Some((made, job)) = to_pin.pop_where(|(_, job)| job.serial == serial) else { break };
        let Some(pinned) = made.map(|batch| pin(batch?)) else { continue };
        if keeps_batch {
            // Python's locals outlive the loop's body, and only one of the two was cleared.
            _last = pinned.as_ref().ok().cloned();
        }
        job.reply.push(pinned);
    }
}

/// Moves the tensors that are in pageable memory to pinned memory.
pub(super) fn pin(batch: Batch) -> Result<Batch> {
    let pin = |tensor: crate::Tensor| match tensor.device() {
        Device::Cpu => tensor.to(Device::Pinned),
        _ => Ok(tensor),
    };
    batch.into_iter().map(pin).collect()
}
