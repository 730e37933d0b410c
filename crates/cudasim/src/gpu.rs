//! The calls that a simulated GPU takes.
//!
//! A call that waits gives `NOT_READY`, and can be made again, while a [`Gpu::hold`] is in its way.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use leakgate_probe::driver_event::DriverEvent;
use leakgate_probe::private;

use super::kernel::{Kernel, Launch};
use super::pages::{AddressRange, Pages};
use super::state::State;
use super::streams::{Mark, Moment, Stalls, Work};
use super::{
    Caller, DriverBlock, DriverError, EventId, Fault, Misuse, Place, Setup, StreamId, span,
};

type Result<T> = std::result::Result<T, DriverError>;

pub struct Gpu(Mutex<State>);

impl Gpu {
    pub fn new(setup: &Setup) -> Self {
        Self(Mutex::new(private::untracked(|| State::new(setup))))
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        private::untracked(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn first_fault(&self) -> Option<Fault> {
        self.with(|state| state.first_fault)
    }

    /// Makes one allocation fail, after `successes` more have not.
    pub fn fail_allocation_after(&self, successes: usize) {
        self.with(|state| state.allocations.successes_left = Some(successes));
    }

    /// Leaves each device `spare` bytes beyond those it has given out, or else its whole capacity.
    pub fn limit_memory(&self, spare: Option<usize>) {
        self.with(|state| state.allocations.limit(spare));
    }

    pub fn allocate(&self, place: Place, bytes: usize) -> Result<u64> {
        self.with(|state| {
            state.allocations.admit(place, bytes)?;
            let mut pages = Pages::new(bytes).ok_or(DriverError::OUT_OF_MEMORY)?;
            if place == Place::Pinned {
                // The host writes there without telling us.
                pages.note_written(bytes);
            }
            let address = pages.address();
            state.insert(place, address, bytes, Some(pages));
            Ok(address)
        })
    }

    /// Tracks memory that `allocate` takes from a real driver. Only [`Self::note_work`]
    /// may be given such memory.
    pub fn adopt(
        &self,
        place: Place,
        bytes: usize,
        allocate: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        self.with(|state| {
            state.allocations.admit(place, bytes)?;
            allocate().inspect(|&address| state.insert(place, address, bytes, None))
        })
    }

    /// Waits for all streams first, as `cuMemFree` may.
    pub fn free(&self, address: u64) -> Result<()> {
        self.with(|state| state.streams.synchronize_all().and_then(|()| state.free(address, None)))
    }

    pub fn create_stream(&self, device: usize) -> Result<StreamId> {
        self.with(|state| {
            if device >= state.allocations.devices() {
                return Err(DriverError::INVALID_DEVICE);
            }
            (state.listener)(DriverEvent::Streams(1));
            Ok(state.streams.create())
        })
    }

    /// Does not wait: the stream's work still runs.
    pub fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        self.with(|state| {
            state.streams.destroy(stream).map(|()| (state.listener)(DriverEvent::Streams(-1)))
        })
    }

    pub fn synchronize_stream(&self, stream: StreamId) -> Result<()> {
        self.with(|state| state.streams.synchronize_stream(stream))
    }

    pub fn synchronize_all(&self) -> Result<()> {
        self.with(|state| state.streams.synchronize_all())
    }

    /// Queues what acts as a very long kernel: it ends only when the host waits for it.
    pub fn stall(&self, stream: StreamId) -> Result<()> {
        self.with(|state| state.streams.enqueue(stream, Work::Stall).map(drop))
    }

    /// Lets time pass: all work runs that no stall holds back, and that orders nothing.
    pub fn run_all(&self) {
        self.with(|state| state.streams.run_all(Stalls::Hold));
    }

    /// A new event, after the work that `stream` has so far.
    pub fn record_event(&self, stream: StreamId) -> Result<EventId> {
        self.with(|state| {
            let mark = state.streams.record(stream)?;
            state.events_created += 1;
            state.events.insert(EventId(state.events_created), (mark, 0));
            (state.listener)(DriverEvent::Events(1));
            Ok(EventId(state.events_created))
        })
    }

    pub fn query_event(&self, event: EventId) -> Result<bool> {
        self.with(|State { events, streams, .. }| {
            let (mark, queries) = events.get_mut(&event).ok_or(DriverError::INVALID_HANDLE)?;
            Ok(streams.query(mark, queries))
        })
    }

    pub fn wait_for_event(&self, stream: StreamId, event: EventId) -> Result<()> {
        self.with(|State { events, streams, .. }| {
            streams.wait(stream, &events.get(&event).ok_or(DriverError::INVALID_HANDLE)?.0)
        })
    }

    pub fn destroy_event(&self, event: EventId) -> Result<()> {
        self.with(|state| {
            state.events.remove(&event).ok_or(DriverError::INVALID_HANDLE)?;
            (state.listener)(DriverEvent::Events(-1));
            Ok(())
        })
    }

    /// Queues work that runs on a real GPU, or not at all.
    pub fn note_work(
        &self,
        stream: StreamId,
        reads: &[Range<u64>],
        writes: Range<u64>,
    ) -> Result<()> {
        self.with(|state| state.submit(stream, Work::Elsewhere, reads, writes))
    }

    /// Checks a read or a write by the CPU against the work that the host has not waited for.
    pub fn note_host_access(&self, range: Range<u64>, writes: bool) {
        self.with(|state| state.access_from_host(range, writes));
    }

    /// Copies between device or pinned allocations, when the stream gets there.
    pub fn copy(&self, stream: StreamId, to: u64, from: u64, bytes: usize) -> Result<()> {
        let (target, source) = (span(to, bytes), span(from, bytes));
        self.with(|state| {
            // Zeros on zeros would only make the pages resident.
            let is_idle = state.is_zero(&target) && state.is_zero(&source);
            let work = if is_idle { Work::Elsewhere } else { Work::Copy { to, from, bytes } };
            state.submit(stream, work, &[source], target)
        })
    }

    /// Copies from pageable memory, which is read before this returns.
    pub fn upload(&self, stream: StreamId, to: u64, from: &[u8]) -> Result<()> {
        self.with(|state| {
            // First, as the source may be as much too short as the target.
            state.check_bounds(&span(to, from.len()))?;
            let is_idle =
                state.is_zero(&span(to, from.len())) && from.iter().all(|&byte| byte == 0);
            let work =
                if is_idle { Work::Elsewhere } else { Work::Upload { to, staged: from.to_vec() } };
            state.submit(stream, work, &[], span(to, from.len()))
        })
    }

    /// Copies to pageable memory, and so waits for the stream.
    pub fn download(&self, stream: StreamId, to: &mut [u8], from: u64) -> Result<()> {
        self.with(|state| {
            state.streams.synchronize_stream(stream)?;
            state.submit(stream, Work::Elsewhere, &[span(from, to.len())], 0..0)?;
            state.streams.synchronize_stream(stream)?;
            // SAFETY: the range was checked to lie in a live allocation.
            unsafe { std::ptr::copy(from as *const u8, to.as_mut_ptr(), to.len()) };
            Ok(())
        })
    }

    /// # Safety
    /// The launch [suits](Launch::suits) the kernel.
    pub unsafe fn launch(&self, stream: StreamId, kernel: Kernel, launch: &Launch) -> Result<()> {
        let [writes, reads @ ..] = launch.accesses();
        self.with(|state| {
            let bounds =
                reads.iter().chain([&writes]).try_for_each(|range| state.check_bounds(range));
            bounds.map_err(|_| DriverError::ILLEGAL_ADDRESS)?;
            state.submit(stream, Work::Launch(kernel, Box::new(*launch)), &reads, writes)
        })
    }
}

/// What only `libcuda.so` asks for.
#[allow(dead_code)]
impl Gpu {
    /// Says who makes the calls that follow.
    pub fn set_caller(&self, caller: Caller) {
        self.with(|state| state.caller = caller);
    }

    pub fn take_misuse(&self) -> Option<Misuse> {
        self.with(|state| state.misuse.take())
    }

    /// The block, live or lately freed, that `address` lies in or just behind.
    pub fn block_near(&self, address: u64) -> Option<DriverBlock> {
        self.with(|state| state.allocations.block_near(address))
    }

    pub fn spare_bytes(&self, device: usize) -> Result<usize> {
        self.with(|state| state.allocations.spare_bytes(device))
    }

    /// Says that the host may write the block at `address` without telling us.
    pub fn share_with_host(&self, address: u64) {
        self.with(|state| {
            let allocation = state.allocations.containing(address);
            allocation.pages.iter_mut().for_each(|pages| pages.note_written(usize::MAX));
        });
    }

    /// Takes memory that has no address yet.
    pub fn take_capacity(&self, place: Place, bytes: usize) -> Result<()> {
        self.with(|state| {
            let amount = isize::try_from(bytes).map_err(|_| DriverError::OUT_OF_MEMORY)?;
            state.allocations.admit(place, bytes).map(|()| state.allocations.charge(place, amount))
        })
    }

    pub fn return_capacity(&self, place: Place, bytes: usize) {
        self.with(|state| state.allocations.charge(place, -(bytes as isize)));
    }

    /// Makes a block of a part of `addresses` that has none. [`Self::free`] takes it away.
    pub fn map(
        &self,
        addresses: &AddressRange,
        start: u64,
        bytes: usize,
        place: Place,
    ) -> Result<()> {
        let pages = addresses.part(start, bytes).ok_or(DriverError::INVALID_VALUE)?;
        self.with(|state| state.insert(place, start, bytes, Some(pages)));
        Ok(())
    }

    /// No block may be left in them.
    pub fn free_addresses(&self, addresses: AddressRange) {
        self.with(|state| state.allocations.forget_freed(span(addresses.start, addresses.bytes)));
    }

    /// Whether nothing has ever been written there.
    pub fn is_zero(&self, range: Range<u64>) -> bool {
        self.with(|state| state.is_zero(&range))
    }

    /// Frees after the work that a stream has so far, or else at once. Neither waits.
    pub fn free_in_order(&self, address: u64, stream: Option<StreamId>) -> Result<()> {
        self.with(|state| state.free(address, stream))
    }

    /// Repeats `pattern` over `range`.
    pub fn fill(&self, stream: StreamId, range: Range<u64>, pattern: [u8; 4]) -> Result<()> {
        self.with(|state| {
            let is_idle = range.is_empty() || pattern == [0; 4] && state.is_zero(&range);
            let work = if is_idle { Work::Elsewhere } else { Work::Fill(range.clone(), pattern) };
            state.submit(stream, work, &[], range)
        })
    }

    /// Orders the later work of `waiter` after what `awaited` has so far.
    pub fn order(&self, waiter: StreamId, awaited: StreamId) -> Result<()> {
        self.with(|state| state.streams.order(waiter, awaited))
    }

    pub fn query_stream(&self, stream: StreamId) -> Result<bool> {
        self.with(|state| state.streams.query_stream(stream))
    }

    pub fn synchronize_event(&self, event: EventId) -> Result<()> {
        self.with(|State { events, streams, .. }| {
            streams.synchronize(&events.get(&event).ok_or(DriverError::INVALID_HANDLE)?.0)
        })
    }

    /// When the event is reached, counted in pieces of work that each take the same time.
    pub fn time_of(&self, event: EventId) -> Option<u64> {
        self.with(|state| state.events.get(&event).map(|(Mark { time, .. }, _)| *time))
    }

    /// Queues work that nothing gets past until [`Self::let_go`].
    pub fn hold(&self, stream: StreamId) -> Result<Moment> {
        self.with(|state| state.streams.enqueue(stream, Work::Hold))
    }

    pub fn let_go(&self, hold: Moment) {
        self.with(|state| state.streams.let_go(hold));
    }
}
