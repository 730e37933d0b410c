//! Streams, and the order that the legacy default stream imposes.

use std::sync::LazyLock;

use leakgate_cudasim::{DriverError, StreamId};

use super::contexts::this_thread;
use super::{MACHINE, Machine, UNFINISHED, require};
use crate::entry::{Result, lock};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy)]
pub struct Stream {
    pub id: StreamId,
    pub context: u64,
    pub flags: u32,
    pub priority: i32,
}

/// A key's destructor runs after the program's own thread-local ones, which may call the driver.
pub(super) fn tidy_when_thread_ends() {
    extern "C" fn tidy(thread: *mut libc::c_void) {
        let thread = thread as u64;
        let mut machine = lock(&MACHINE);
        machine.contexts.covered.remove(&thread);
        let contexts = machine.contexts.active.iter_mut();
        let own: Vec<_> = contexts
            .filter_map(|(&handle, context)| {
                Some((handle, context.per_thread_streams.remove(&thread)?))
            })
            .collect();
        for (context, stream) in own {
            machine.retire(context, stream).expect("the context and its stream are there");
        }
    }
    static KEY: LazyLock<Option<u32>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(tidy)) } == 0).then_some(key)
    });
    // SAFETY: the key is ours, and `tidy` takes its value for a number.
    KEY.map(|key| unsafe { libc::pthread_setspecific(key, this_thread() as _) });
}

impl Machine {
    pub fn create_stream(&mut self, flags: u32, priority: i32) -> Result<u64> {
        let (device, context) = (self.current_device()?, self.current_handle());
        require(flags <= NON_BLOCKING)?;
        let (id, handle) = (self.gpu.create_stream(device)?, self.new_handle());
        if flags != NON_BLOCKING {
            self.context(context)?.blocking_streams.insert(id);
        }
        self.streams.insert(handle, Stream { id, context, flags, priority: priority.clamp(-5, 0) });
        Ok(handle)
    }

    pub fn destroy_stream(&mut self, handle: u64) -> Result {
        let stream = self.streams.remove(&handle).ok_or(DriverError::INVALID_HANDLE)?;
        self.retire(stream.context, stream.id)
    }

    /// Destroys a stream, and hands its work on to those who would have waited for it.
    fn retire(&mut self, context: u64, stream: StreamId) -> Result {
        let context = self.contexts.active.get_mut(&context).ok_or(DriverError::INVALID_CONTEXT)?;
        let heir = if context.blocking_streams.remove(&stream) {
            context.legacy_stream
        } else {
            context.heir
        };
        self.gpu.order(heir, stream).and_then(|()| self.gpu.destroy_stream(stream))
    }

    pub fn stream(&mut self, handle: u64) -> Result<Stream> {
        if handle > PER_THREAD {
            let stream = *self.streams.get(&handle).ok_or(DriverError::INVALID_HANDLE)?;
            return self.context(stream.context).map(|_| stream);
        }
        let (device, context) = (self.current_device()?, self.current_handle());
        let built_in = |id| Ok(Stream { id, context, flags: 0, priority: 0 });
        if handle == LEGACY || handle != PER_THREAD && !self.zero_is_per_thread {
            return built_in(self.context(context)?.legacy_stream);
        }
        if let Some(&id) = self.context(context)?.per_thread_streams.get(&this_thread()) {
            return built_in(id);
        }
        let id = self.gpu.create_stream(device)?;
        self.context(context)?.per_thread_streams.insert(this_thread(), id);
        self.context(context)?.blocking_streams.insert(id);
        tidy_when_thread_ends();
        built_in(id)
    }

    /// The stream, made to wait for all that its next work comes after.
    pub fn enter(&mut self, handle: u64) -> Result<StreamId> {
        let Stream { id, context, .. } = self.stream(handle)?;
        let context = &self.contexts.active[&context];
        if id == context.legacy_stream {
            context.blocking_streams.iter().try_for_each(|&other| self.gpu.order(id, other))?;
        } else if context.blocking_streams.contains(&id) {
            self.gpu.order(id, context.legacy_stream)?;
        }
        Ok(id)
    }

    pub fn synchronize_stream(&mut self, handle: u64) -> Result {
        self.enter(handle).and_then(|stream| self.gpu.synchronize_stream(stream))
    }

    pub fn query_stream(&mut self, handle: u64) -> Result {
        let stream = self.enter(handle)?;
        if self.gpu.query_stream(stream)? { Ok(()) } else { Err(UNFINISHED) }
    }
}
