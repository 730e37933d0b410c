//! Streams, and which one each thread's work goes to.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use leakgate_cudasim::StreamId;

use crate::runtime::Runtime;
use crate::sync::thread_local;
use crate::{Engine, Error, Result, lock};

type GpuOfEngine = (*const Runtime, usize);

thread_local! {
    /// The streams entered on this thread, the innermost last.
    static ENTERED: RefCell<Vec<(GpuOfEngine, StreamId)>> = const { RefCell::new(Vec::new()) };
}

/// A queue of work on one GPU. Dropping the last handle waits for that work, and gives the driver
/// back the memory that was cached for the stream.
#[derive(Clone)]
pub struct Stream(Arc<Owned>);

struct Owned {
    engine: Engine,
    device: usize,
    id: StreamId,
}

impl Engine {
    /// A new stream on GPU number `device`.
    pub fn stream(&self, device: usize) -> Result<Stream> {
        self.gpu(device)?;
        let id = self.0.driver.create_stream(device).map_err(Error::driver)?;
        Ok(Stream(Arc::new(Owned { engine: self.clone(), device, id })))
    }

    /// Where this thread's work on `device` goes.
    pub(crate) fn current_stream(&self, device: usize) -> Result<StreamId> {
        let (default, gpu) = (self.gpu(device)?.default_stream, (Arc::as_ptr(&self.0), device));
        Ok(ENTERED.with_borrow(|entered| {
            entered.iter().rev().find(|(of, _)| *of == gpu).map_or(default, |&(_, id)| id)
        }))
    }

    /// Runs `work` with `stream` as the current stream of `device`, on this thread.
    pub(crate) fn on_stream<T>(
        &self,
        device: usize,
        stream: StreamId,
        work: impl FnOnce() -> T,
    ) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                ENTERED.with_borrow_mut(Vec::pop);
            }
        }
        ENTERED.with_borrow_mut(|entered| entered.push(((Arc::as_ptr(&self.0), device), stream)));
        let _leave = Leave;
        work()
    }
}

impl Stream {
    /// Runs `work` with this as the current stream of its GPU, on this thread.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.engine.on_stream(self.0.device, self.0.id, work)
    }

    /// Queues what acts as a very long kernel: it ends only when the host waits for it.
    #[doc(hidden)]
    pub fn stall(&self) -> Result<()> {
        self.0.engine.0.driver.stall(self.0.id).map_err(Error::driver)
    }

    /// Waits for the work on this stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.engine.0.driver.synchronize_stream(self.0.id).map_err(Error::driver)
    }

    /// Orders this stream's later work after what the current stream of its GPU has so far.
    pub fn wait_for_current(&self) -> Result<()> {
        let Owned { engine, device, id } = &*self.0;
        engine.0.driver.wait_for_stream(*id, engine.current_stream(*device)?).map_err(Error::driver)
    }

    /// Orders the later work of the current stream of this one's GPU after what this has so far.
    pub fn make_current_wait(&self) -> Result<()> {
        let Owned { engine, device, id } = &*self.0;
        engine.0.driver.wait_for_stream(engine.current_stream(*device)?, *id).map_err(Error::driver)
    }

    pub(crate) fn id_in(&self, engine: &Engine) -> Result<StreamId> {
        match self.0.engine.is(engine) {
            true => Ok(self.0.id),
            false => Err(Error::invalid("record_stream", "the stream belongs to another engine")),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.0.device).finish_non_exhaustive()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let runtime = &self.engine.0;
        // Once its work is done, no block needs to remember the stream. A drop has nobody to tell
        // if the driver has failed.
        let _ = runtime.driver.synchronize_stream(self.id);
        for gpu in &runtime.gpus {
            let _ = lock(&gpu.allocator).retire(self.id);
        }
        lock(&runtime.pinned).retire(self.id);
        let _ = runtime.driver.destroy_stream(self.id);
    }
}
