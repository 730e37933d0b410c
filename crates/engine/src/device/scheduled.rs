//! The simulated GPU behind a lock that the model checker sees. It cannot see the simulator's own,
//! and so would never switch threads just before a call to the driver.

use std::ops::Range;

use leakgate_cudasim::kernel::{Kernel, Launch};
use leakgate_cudasim::{EventId, Fault, Gpu, Place, StreamId};

use super::driver::{Driver, Result};
use crate::lock;
use crate::sync::Mutex;

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        fn $name(&self, $($argument: $type),*) $(-> $output)? {
            Driver::$name(&*lock(self), $($argument),*)
        }
    )*};
}

impl Driver for Mutex<Gpu> {
    forward! {
        allocate(place: Place, bytes: usize) -> Result<u64>;
        free(address: u64) -> Result<()>;
        limit_memory(spare: Option<usize>);
        create_stream(device: usize) -> Result<StreamId>;
        destroy_stream(stream: StreamId) -> Result<()>;
        synchronize_stream(stream: StreamId) -> Result<()>;
        synchronize_all() -> Result<()>;
        stall(stream: StreamId) -> Result<()>;
        let_streams_run() -> Result<()>;
        record_event(stream: StreamId) -> Result<EventId>;
        query_event(event: EventId) -> Result<bool>;
        wait_for_event(stream: StreamId, event: EventId) -> Result<()>;
        destroy_event(event: EventId) -> Result<()>;
        copy(stream: StreamId, to: u64, from: u64, bytes: usize) -> Result<()>;
        upload(stream: StreamId, to: u64, from: &[u8]) -> Result<()>;
        download(stream: StreamId, to: &mut [u8], from: u64) -> Result<()>;
        note_host_access(range: Range<u64>, writes: bool);
        first_fault() -> Option<Fault>;
    }

    unsafe fn launch(&self, stream: StreamId, kernel: Kernel, launch: &Launch) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { lock(self).launch(stream, kernel, launch) }
    }
}
