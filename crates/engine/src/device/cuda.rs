//! A real GPU, through cudarc.
//!
//! Hardware cannot be stalled or given less memory on request, says nothing of a race, and finishes
//! work when it likes. So each call also goes to a simulated GPU that holds no data: the twin. It
//! decides when an event counts as done, and the hardware is then waited for. A program so gets the
//! same findings on both drivers, while the values and the driver's errors are the hardware's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::{result, sys};
use leakgate_cudasim::kernel::{Kernel, Launch};
use leakgate_cudasim::{DriverError, EventId, Fault, Gpu, Place, Setup, StreamId, span};
use leakgate_probe::driver_event::{DriverEvent, IS_ATTACHED, announce};
use leakgate_probe::private::untracked;

use super::cards::{Card, checked};
use super::driver::{Driver, Result};

pub(crate) struct Cuda(Mutex<State>);

struct State {
    cards: &'static [Card],
    twin: Gpu,
    /// Each with its device.
    streams: BTreeMap<StreamId, (sys::CUstream, usize)>,
    events: BTreeMap<EventId, (sys::CUevent, usize)>,
    blocks: BTreeMap<u64, Place>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for State {}

impl Cuda {
    pub fn new(cards: &'static [Card], setup: Setup) -> Self {
        // Under `leakgate exec` the driver itself is counted, which checks this file too.
        let listener = |driver_event| {
            if matches!(driver_event, DriverEvent::Fault(_)) || !IS_ATTACHED.load(Relaxed) {
                announce(driver_event);
            }
        };
        let twin = Gpu::new(&Setup { listener, ..setup });
        let (streams, events, blocks) = Default::default();
        Self(Mutex::new(State { cards, twin, streams, events, blocks }))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        untracked(|| work(&mut self.lock()))
    }
}

impl State {
    /// The stream, with its context made current.
    fn stream(&self, id: StreamId) -> Result<(sys::CUstream, &'static Card)> {
        let &(stream, device) = self.streams.get(&id).ok_or(DriverError::INVALID_HANDLE)?;
        Ok((stream, self.cards[device].bind()?))
    }

    fn event(&self, id: EventId) -> Result<sys::CUevent> {
        let &(event, device) = self.events.get(&id).ok_or(DriverError::INVALID_HANDLE)?;
        self.cards[device].bind().map(|_| event)
    }

    /// Pinned memory belongs to the first device's context, and is portable to the others.
    fn bind_for(&self, place: Place) -> Result<()> {
        let device = if let Place::Device(device) = place { device } else { 0 };
        self.cards.get(device).ok_or(DriverError::INVALID_DEVICE)?.bind().map(drop)
    }

    /// `address` lies in a block.
    fn place_of(&self, address: u64) -> Place {
        *self.blocks.range(..=address).next_back().expect("the twin has checked the bounds").1
    }

    fn synchronize_all(&self) -> Result<()> {
        self.twin.synchronize_all()?;
        self.cards
            .iter()
            .try_for_each(|card| card.bind().and_then(|_| checked(result::ctx::synchronize())))
    }

    fn free(&mut self, address: u64) -> Result<()> {
        self.synchronize_all().and_then(|()| self.twin.free(address))?;
        let place = self.blocks.remove(&address).expect("the twin knew the block");
        self.bind_for(place)?;
        // SAFETY: the block is live, and no work is left that could use it.
        checked(unsafe {
            match place {
                Place::Device(_) => result::free_sync(address),
                Place::Pinned => result::free_host(address as _),
            }
        })
    }

    fn destroy_stream(&mut self, id: StreamId) -> Result<()> {
        let (stream, _) = self.stream(id)?;
        self.streams.remove(&id);
        // SAFETY: the stream is live, and is now forgotten.
        self.twin.destroy_stream(id).and(checked(unsafe { result::stream::destroy(stream) }))
    }

    fn destroy_event(&mut self, id: EventId) -> Result<()> {
        let event = self.event(id)?;
        self.events.remove(&id);
        // SAFETY: the event is live, and is now forgotten.
        self.twin.destroy_event(id).and(checked(unsafe { result::event::destroy(event) }))
    }

    fn synchronize_stream(&self, id: StreamId) -> Result<()> {
        self.twin.synchronize_stream(id)?;
        // SAFETY: the stream is live.
        checked(unsafe { result::stream::synchronize(self.stream(id)?.0) })
    }
}

impl Driver for Cuda {
    fn allocate(&self, place: Place, bytes: usize) -> Result<u64> {
        // SAFETY: it only allocates, and reads nothing.
        let allocate = || unsafe {
            checked(match place {
                Place::Device(_) => result::malloc_sync(bytes),
                Place::Pinned => {
                    result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE).map(|at| at as u64)
                }
            })
        };
        self.with(|state| {
            state.bind_for(place)?;
            let address = state.twin.adopt(place, bytes, allocate)?;
            state.blocks.insert(address, place);
            Ok(address)
        })
    }

    fn free(&self, address: u64) -> Result<()> {
        self.with(|state| state.free(address))
    }

    fn limit_memory(&self, spare: Option<usize>) {
        self.lock().twin.limit_memory(spare);
    }

    fn create_stream(&self, device: usize) -> Result<StreamId> {
        self.with(|state| {
            state.bind_for(Place::Device(device))?;
            let stream = checked(result::stream::create(StreamKind::NonBlocking))?;
            let id = state.twin.create_stream(device)?;
            state.streams.insert(id, (stream, device));
            Ok(id)
        })
    }

    fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        self.with(|state| state.destroy_stream(stream))
    }

    fn synchronize_stream(&self, stream: StreamId) -> Result<()> {
        self.with(|state| state.synchronize_stream(stream))
    }

    fn synchronize_all(&self) -> Result<()> {
        self.with(|state| state.synchronize_all())
    }

    fn stall(&self, stream: StreamId) -> Result<()> {
        self.lock().twin.stall(stream)
    }

    fn let_streams_run(&self) -> Result<()> {
        self.lock().twin.run_all();
        Ok(())
    }

    fn record_event(&self, id: StreamId) -> Result<EventId> {
        self.with(|state| {
            let (stream, _) = state.stream(id)?;
            let event =
                checked(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING))?;
            let twin = state.twin.record_event(id)?;
            state.events.insert(twin, (event, state.streams[&id].1));
            // SAFETY: both are live, and of one context.
            checked(unsafe { result::event::record(event, stream) }).map(|()| twin)
        })
    }

    fn query_event(&self, event: EventId) -> Result<bool> {
        self.with(|state| {
            let is_done = state.twin.query_event(event)?;
            if is_done {
                // SAFETY: the event is live.
                checked(unsafe { result::event::synchronize(state.event(event)?) })?;
            }
            Ok(is_done)
        })
    }

    fn wait_for_event(&self, stream: StreamId, event: EventId) -> Result<()> {
        self.with(|state| {
            state.twin.wait_for_event(stream, event)?;
            let (event, (stream, _)) = (state.event(event)?, state.stream(stream)?);
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            // SAFETY: both are live.
            checked(unsafe { result::stream::wait_event(stream, event, flags) })
        })
    }

    fn destroy_event(&self, event: EventId) -> Result<()> {
        self.with(|state| state.destroy_event(event))
    }

    fn copy(&self, id: StreamId, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.with(|state| {
            state.twin.note_work(id, &[span(from, bytes)], span(to, bytes))?;
            let (stream, _) = state.stream(id)?;
            let context = |device: usize| state.cards[device].context();
            // SAFETY: the twin has checked that both ranges lie in live blocks.
            checked(unsafe {
                match (bytes > 0).then(|| (state.place_of(to), state.place_of(from))) {
                    None => Ok(()),
                    Some((Place::Device(target), Place::Device(source))) if target != source => {
                        result::memcpy_peer_async(
                            context(target),
                            to,
                            context(source),
                            from,
                            bytes,
                            stream,
                        )
                    }
                    Some(_) => sys::cuMemcpyAsync(to, from, bytes, stream).result(),
                }
            })
        })
    }

    fn upload(&self, id: StreamId, to: u64, from: &[u8]) -> Result<()> {
        self.with(|state| {
            state.twin.note_work(id, &[], span(to, from.len()))?;
            let (stream, _) = state.stream(id)?;
            // The driver does not promise to be done with pageable memory when it returns.
            // SAFETY: the range lies in a live block, and the copy is waited for.
            checked(unsafe {
                result::memcpy_htod_async(to, from, stream)
                    .and_then(|()| result::stream::synchronize(stream))
            })
        })
    }

    fn download(&self, id: StreamId, to: &mut [u8], from: u64) -> Result<()> {
        self.with(|state| {
            state.twin.note_work(id, &[span(from, to.len())], 0..0)?;
            // SAFETY: the range lies in a live block, and the copy is waited for.
            checked(unsafe { result::memcpy_dtoh_async(to, from, state.stream(id)?.0) })?;
            state.synchronize_stream(id)
        })
    }

    unsafe fn launch(&self, id: StreamId, kernel: Kernel, launch: &Launch) -> Result<()> {
        let [writes, reads @ ..] = launch.accesses();
        self.with(|state| {
            state.twin.note_work(id, &reads, writes).map_err(|_| DriverError::ILLEGAL_ADDRESS)?;
            let (stream, card) = state.stream(id)?;
            let (function, blocks, threads) = card.geometry(kernel, &launch.plan);
            let parameters = &mut [ptr::from_ref(launch).cast_mut().cast()];
            // SAFETY: the kernel takes one `Launch`, whose accesses lie in live blocks.
            checked(unsafe {
                result::launch_kernel(
                    function,
                    (blocks, 1, 1),
                    (threads, 1, 1),
                    0,
                    stream,
                    parameters,
                )
            })
        })
    }

    fn note_host_access(&self, range: Range<u64>, writes: bool) {
        self.lock().twin.note_host_access(range, writes);
    }

    fn first_fault(&self) -> Option<Fault> {
        self.lock().twin.first_fault()
    }
}

impl Drop for State {
    /// The contexts live on for the next engine. A drop has nobody to tell if the driver has failed.
    fn drop(&mut self) {
        untracked(|| {
            for address in Vec::from_iter(self.blocks.keys().copied()) {
                let _ = self.free(address);
            }
            for event in Vec::from_iter(self.events.keys().copied()) {
                let _ = self.destroy_event(event);
            }
            for stream in Vec::from_iter(self.streams.keys().copied()) {
                let _ = self.destroy_stream(stream);
            }
        });
    }
}
