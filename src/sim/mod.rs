//! The simulated GPU. It follows the CUDA driver's rules, and is stricter than hardware.
//!
//! It needs only `std` and `probe`, and takes its own memory where no counter sees it.

pub(crate) mod kernel;
mod memory;
mod pages;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use kernel::{Kernel, Launch};
use memory::Allocations;
pub(crate) use streams::StreamId;
use streams::{Mark, Stalls, Streams, Work};

pub(crate) use crate::probe::Fault;
use crate::probe::{self, private};

/// A lazy queue must move under polling, or a loop that polls would never end.
const QUERIES_BEFORE_PROGRESS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Device(usize),
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventId(pub u64);

/// A driver's error, with its code in `cuda.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DriverError {
    InvalidValue = 1,
    OutOfMemory = 2,
    InvalidDevice = 101,
    InvalidHandle = 400,
    IllegalAddress = 700,
}

pub(crate) struct Gpu(Mutex<State>);

struct State {
    allocations: Allocations,
    streams: Streams,
    events: BTreeMap<EventId, Event>,
    events_created: u64,
    first_fault: Option<Fault>,
}

struct Event {
    mark: Mark,
    queries: u32,
}

impl Gpu {
    pub fn new(devices: usize, capacity: usize, seed: u64) -> Self {
        Self(Mutex::new(State {
            allocations: private::unseen(|| Allocations::new(devices, capacity)),
            streams: Streams::new(seed),
            events: BTreeMap::new(),
            events_created: 0,
            first_fault: None,
        }))
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        private::unseen(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn first_fault(&self) -> Option<Fault> {
        self.with(|state| state.first_fault)
    }

    /// Makes one allocation fail, after `successes` more have not.
    #[cfg(test)]
    pub fn fail_allocation_after(&self, successes: usize) {
        self.with(|state| state.allocations.successes_left = Some(successes));
    }

    /// Leaves each device `spare` bytes beyond those it has given out, or else its whole capacity.
    pub fn limit_memory(&self, spare: Option<usize>) {
        self.with(|state| state.allocations.limit(spare));
    }

    pub fn allocate(&self, place: Place, bytes: usize) -> Result<u64, DriverError> {
        self.with(|state| state.allocations.allocate(place, bytes))
    }

    /// Waits for all streams first, as `cuMemFree` may.
    pub fn free(&self, address: u64) -> Result<(), DriverError> {
        self.with(|state| {
            state.streams.synchronize_all();
            state.allocations.free(address).map_err(|fault| {
                state.report(fault);
                DriverError::InvalidValue
            })
        })
    }

    pub fn create_stream(&self, device: usize) -> Result<StreamId, DriverError> {
        self.with(|state| {
            if device >= state.allocations.devices() {
                return Err(DriverError::InvalidDevice);
            }
            probe::with_books(|books| books.streams += 1);
            Ok(state.streams.create())
        })
    }

    /// Does not wait: the stream's work still runs.
    pub fn destroy_stream(&self, stream: StreamId) -> Result<(), DriverError> {
        self.with(|state| state.streams.destroy(stream))?;
        probe::with_books(|books| books.streams -= 1);
        Ok(())
    }

    pub fn synchronize_stream(&self, stream: StreamId) -> Result<(), DriverError> {
        self.with(|state| state.synchronize(stream))
    }

    pub fn synchronize_all(&self) {
        self.with(|state| state.streams.synchronize_all());
    }

    /// Queues what acts as a very long kernel: it ends only when the host waits for it.
    pub fn stall(&self, stream: StreamId) -> Result<(), DriverError> {
        self.with(|state| state.streams.enqueue(stream, Work::Stall).map(drop))
    }

    /// Lets time pass: all work runs that no stall holds back, and that orders nothing.
    pub fn run_all(&self) {
        self.with(|state| state.streams.run_all(Stalls::Hold));
    }

    /// A new event, after the work that `stream` has so far.
    pub fn record_event(&self, stream: StreamId) -> Result<EventId, DriverError> {
        self.with(|state| {
            let mark = state.streams.record(stream)?;
            state.events_created += 1;
            state.events.insert(EventId(state.events_created), Event { mark, queries: 0 });
            probe::with_books(|books| books.events += 1);
            Ok(EventId(state.events_created))
        })
    }

    pub fn query_event(&self, event: EventId) -> Result<bool, DriverError> {
        self.with(|State { events, streams, .. }| {
            let event = events.get_mut(&event).ok_or(DriverError::InvalidHandle)?;
            event.queries = event.queries.saturating_add(1);
            if event.queries > QUERIES_BEFORE_PROGRESS {
                streams.run_until(vec![event.mark.moment], Stalls::Hold);
            }
            let done = streams.has_run(event.mark.moment);
            if done {
                streams.synchronize(&event.mark);
            }
            Ok(done)
        })
    }

    pub fn wait_for_event(&self, stream: StreamId, event: EventId) -> Result<(), DriverError> {
        self.with(|State { events, streams, .. }| {
            streams.wait(stream, &events.get(&event).ok_or(DriverError::InvalidHandle)?.mark)
        })
    }

    pub fn destroy_event(&self, event: EventId) -> Result<(), DriverError> {
        self.with(|state| state.events.remove(&event).map(drop))
            .ok_or(DriverError::InvalidHandle)?;
        probe::with_books(|books| books.events -= 1);
        Ok(())
    }

    /// Copies between device or pinned allocations, when the stream gets there.
    pub fn copy(
        &self,
        stream: StreamId,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<(), DriverError> {
        let work = Work::Copy { to, from, bytes };
        self.with(|state| state.submit(stream, work, &[span(from, bytes)], span(to, bytes)))
    }

    /// Copies from pageable memory, which is read before this returns.
    pub fn upload(&self, stream: StreamId, to: u64, from: &[u8]) -> Result<(), DriverError> {
        self.with(|state| {
            let work = Work::Upload { to, staged: from.to_vec() };
            state.submit(stream, work, &[], span(to, from.len()))
        })
    }

    /// Copies to pageable memory, and so waits for the stream.
    pub fn download(&self, stream: StreamId, to: &mut [u8], from: u64) -> Result<(), DriverError> {
        self.with(|state| {
            state.submit(stream, Work::Nothing, &[span(from, to.len())], 0..0)?;
            state.synchronize(stream)?;
            // SAFETY: the range was checked to lie in a live allocation.
            unsafe { std::ptr::copy(from as *const u8, to.as_mut_ptr(), to.len()) };
            Ok(())
        })
    }

    /// # Safety
    /// The kernel touches nothing outside `reads` and `writes`.
    pub unsafe fn launch(
        &self,
        stream: StreamId,
        kernel: Kernel,
        launch: &Launch,
        reads: &[Range<u64>],
        writes: Range<u64>,
    ) -> Result<(), DriverError> {
        self.with(|state| {
            state.submit(stream, Work::Launch(kernel, Box::new(*launch)), reads, writes)
        })
    }
}

fn span(address: u64, bytes: usize) -> Range<u64> {
    address..address.saturating_add(bytes as u64)
}

impl State {
    fn report(&mut self, fault: Fault) {
        if self.first_fault.is_none() {
            self.first_fault = Some(fault);
            probe::with_books(|books| books.device.fault = books.device.fault.or(Some(fault)));
        }
    }

    fn synchronize(&mut self, stream: StreamId) -> Result<(), DriverError> {
        let mark = self.streams.mark(stream)?;
        self.streams.synchronize(&mark);
        Ok(())
    }

    fn submit(
        &mut self,
        stream: StreamId,
        work: Work,
        reads: &[Range<u64>],
        writes: Range<u64>,
    ) -> Result<(), DriverError> {
        let accesses = || {
            let all = reads.iter().map(|range| (range, false)).chain([(&writes, true)]);
            all.filter(|(range, _)| !range.is_empty())
        };
        if let Err(fault) =
            accesses().try_for_each(|(range, _)| self.allocations.check_bounds(range))
        {
            self.report(fault);
            return Err(DriverError::IllegalAddress);
        }
        let now = self.streams.enqueue(stream, work)?;
        for (range, writes) in accesses() {
            let allocation = self.allocations.touch(range, writes);
            // Only the first fault is kept, so after it the history would grow for nothing.
            if self.first_fault.is_none() && allocation.races(range, writes, now, &self.streams) {
                self.report(Fault::Race);
            }
        }
        Ok(())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        probe::with_books(|books| {
            books.streams -= self.streams.open_count() as i64;
            books.events -= self.events.len() as i64;
        });
    }
}
