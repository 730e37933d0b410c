//! The simulated GPU as a driver.

use std::ops::Range;

use leakgate_cudasim::kernel::{Kernel, Launch};
use leakgate_cudasim::{EventId, Fault, Gpu, Place, StreamId};

use super::driver::{Driver, Result};

impl Driver for Gpu {
    fn allocate(&self, place: Place, bytes: usize) -> Result<u64> {
        // A tail call would drop this frame, by which a report tells a segment from its pool.
        std::hint::black_box(self.allocate(place, bytes))
    }

    fn free(&self, address: u64) -> Result<()> {
        self.free(address)
    }

    fn limit_memory(&self, spare: Option<usize>) {
        self.limit_memory(spare);
    }

    fn create_stream(&self, device: usize) -> Result<StreamId> {
        self.create_stream(device)
    }

    fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        self.destroy_stream(stream)
    }

    fn synchronize_stream(&self, stream: StreamId) -> Result<()> {
        self.synchronize_stream(stream)
    }

    fn synchronize_all(&self) -> Result<()> {
        self.synchronize_all()
    }

    fn stall(&self, stream: StreamId) -> Result<()> {
        self.stall(stream)
    }

    fn let_streams_run(&self) -> Result<()> {
        self.run_all();
        Ok(())
    }

    fn record_event(&self, stream: StreamId) -> Result<EventId> {
        self.record_event(stream)
    }

    fn query_event(&self, event: EventId) -> Result<bool> {
        self.query_event(event)
    }

    fn wait_for_event(&self, stream: StreamId, event: EventId) -> Result<()> {
        self.wait_for_event(stream, event)
    }

    fn destroy_event(&self, event: EventId) -> Result<()> {
        self.destroy_event(event)
    }

    fn copy(&self, stream: StreamId, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.copy(stream, to, from, bytes)
    }

    fn upload(&self, stream: StreamId, to: u64, from: &[u8]) -> Result<()> {
        self.upload(stream, to, from)
    }

    fn download(&self, stream: StreamId, to: &mut [u8], from: u64) -> Result<()> {
        self.download(stream, to, from)
    }

    unsafe fn launch(&self, stream: StreamId, kernel: Kernel, launch: &Launch) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.launch(stream, kernel, launch) }
    }

    fn note_host_access(&self, range: Range<u64>, writes: bool) {
        self.note_host_access(range, writes);
    }

    fn first_fault(&self) -> Option<Fault> {
        self.first_fault()
    }
}
