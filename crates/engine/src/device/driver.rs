//! The narrow face of a GPU. Everything above it is the same code on any driver.

use std::ops::Range;

use leakgate_cudasim::kernel::{Kernel, Launch};
use leakgate_cudasim::{DriverError, EventId, Fault, Place, StreamId};

pub(super) type Result<T> = std::result::Result<T, DriverError>;

pub(crate) trait Driver: Send + Sync {
    fn allocate(&self, place: Place, bytes: usize) -> Result<u64>;
    /// Waits for the work that may use the memory.
    fn free(&self, address: u64) -> Result<()>;
    /// Leaves each GPU `spare` bytes beyond those it has given out, or else its whole capacity.
    fn limit_memory(&self, spare: Option<usize>);

    fn create_stream(&self, device: usize) -> Result<StreamId>;
    fn destroy_stream(&self, stream: StreamId) -> Result<()>;
    fn synchronize_stream(&self, stream: StreamId) -> Result<()>;
    fn synchronize_all(&self) -> Result<()>;
    /// Queues work that ends only when the host waits for it.
    fn stall(&self, stream: StreamId) -> Result<()>;
    /// Returns when every stream is idle or stalled, and orders as little as the driver allows.
    fn let_streams_run(&self) -> Result<()>;

    /// A new event, after the work that `stream` has so far.
    fn record_event(&self, stream: StreamId) -> Result<EventId>;
    fn query_event(&self, event: EventId) -> Result<bool>;
    fn wait_for_event(&self, stream: StreamId, event: EventId) -> Result<()>;
    fn destroy_event(&self, event: EventId) -> Result<()>;

    /// Between device or pinned memory, when the stream gets there.
    fn copy(&self, stream: StreamId, to: u64, from: u64, bytes: usize) -> Result<()>;
    /// From pageable memory, which is read before this returns.
    fn upload(&self, stream: StreamId, to: u64, from: &[u8]) -> Result<()>;
    /// To pageable memory, which is written before this returns.
    fn download(&self, stream: StreamId, to: &mut [u8], from: u64) -> Result<()>;

    /// # Safety
    /// The launch [suits](Launch::suits) the kernel.
    unsafe fn launch(&self, stream: StreamId, kernel: Kernel, launch: &Launch) -> Result<()>;

    /// Says that the CPU reads or writes pinned memory, for a driver that looks for races.
    fn note_host_access(&self, range: Range<u64>, writes: bool);

    /// The first misuse seen, by a driver that looks for them.
    fn first_fault(&self) -> Option<Fault>;

    /// Orders the later work of `waiter` after what `awaited` has so far.
    fn wait_for_stream(&self, waiter: StreamId, awaited: StreamId) -> Result<()> {
        if waiter == awaited {
            return Ok(());
        }
        let event = self.record_event(awaited)?;
        self.wait_for_event(waiter, event).and(self.destroy_event(event))
    }
}
