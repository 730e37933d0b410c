//! Counts what the process holds from the driver, simulated or real.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use leakgate_cudasim::{Caller, Fault, Misuse, Place};
use leakgate_journal::{
    Backend, Change, Connection, DriverClock, Event, Incident, Line, ResourceKind, Source,
};
use leakgate_probe::driver_event::{DriverEvent, Role};
use leakgate_probe::private::MAPPED_BYTES;

use crate::entry::{BACKEND, Effect, lock};
use crate::forward;
use crate::handles::{HandleEffect, Handles, Key};
use crate::recorder::RECORDER;

/// How many frees are remembered, to name both stacks of a second one.
const FREED_MAX: usize = 1024;
/// PyTorch makes this many streams at once for a device. They count as one piece of work, or they
/// would be most of a short program's readings, and all of them rising.
const STREAM_POOL_MAX: usize = 128;

static WATCH: LazyLock<Mutex<Watch>> = LazyLock::new(Mutex::default);
static WANTS_STACKS: AtomicBool = AtomicBool::new(false);

pub fn with<T>(work: impl FnOnce(&mut Watch) -> T) -> T {
    work(&mut lock(&WATCH))
}

pub fn caller_of(entry_point: &'static str) -> Caller {
    let Some(recorder) = WANTS_STACKS.load(Relaxed).then(|| RECORDER.as_ref()).flatten() else {
        return Caller::default();
    };
    let stack = (recorder.caller)();
    if with(|watch| watch.named_stacks.insert(stack)) {
        recorder.connection.write(&Line::EntryPoint(stack, entry_point.into()));
    }
    Caller(stack)
}

#[derive(Default)]
pub struct Watch {
    has_started: bool,
    role: Option<Role>,
    listener: Option<extern "C" fn(DriverEvent)>,
    /// There if the supervisor judges this process.
    connection: Option<&'static Connection>,
    /// The stacks whose entry points are in the journal.
    named_stacks: BTreeSet<u32>,
    /// The lines that are logged only once.
    mentioned: BTreeSet<String>,
    held: BTreeMap<Key, Held>,
    freed: VecDeque<(Key, Held, Caller)>,
    handles: Handles,
    primary_contexts: BTreeMap<i32, u64>,
    has_new_work: bool,
    is_downloading: bool,
    launches: u32,
    /// A context, and how many streams it has made since the last other work.
    stream_pool: (u64, usize),
}

#[derive(Clone, Copy)]
pub struct Held {
    bytes: usize,
    made_by: Caller,
    context: u64,
    device: u32,
}

/// The one entry point for leakgate's own counters. It gives the count of the bytes that the driver
/// has mapped, which of a real one is unknown.
#[unsafe(no_mangle)]
extern "C" fn leakgate_attach_v1(
    role: Role,
    listener: extern "C" fn(DriverEvent),
) -> Option<&'static AtomicI64> {
    forward::pass_on_role(role);
    with(|watch| {
        (watch.role, watch.listener) = (Some(role), Some(listener));
        for (&(resource_kind, handle), held) in &watch.held {
            driver_event(resource_kind, handle, *held, 1)
                .inspect(|&driver_event| listener(driver_event));
        }
        if watch.has_started {
            watch.mention(Line::Role(role));
        }
    });
    matches!(*BACKEND, Backend::Simulate { .. }).then_some(&MAPPED_BYTES)
}

fn driver_event(
    resource_kind: ResourceKind,
    address: u64,
    Held { bytes, device, .. }: Held,
    change: i64,
) -> Option<DriverEvent> {
    let is_pinned = resource_kind == ResourceKind::Pinned;
    Some(match resource_kind {
        ResourceKind::Context | ResourceKind::MemoryPool | ResourceKind::AddressReservation => {
            return None;
        }
        ResourceKind::Stream => DriverEvent::Streams(change),
        ResourceKind::Event => DriverEvent::Events(change),
        _ if change > 0 => {
            DriverEvent::Reserved { is_pinned, device, address, bytes: bytes as u64 }
        }
        _ => DriverEvent::Unreserved { is_pinned, address },
    })
}

impl Watch {
    pub fn mention(&mut self, line: Line) {
        self.log_once(line.to_string(), &line);
    }

    fn log_once(&mut self, identity: String, line: &Line) {
        if self.mentioned.insert(identity) {
            RECORDER.as_ref().inspect(|recorder| recorder.connection.write(line));
        }
    }

    /// Records a call that has succeeded in `context`. True for the one that starts the driver.
    ///
    /// # Safety
    /// The pointers in `effect` can be read.
    pub unsafe fn note(
        &mut self,
        effect: Effect,
        made_by: Caller,
        context: u64,
        device: u32,
    ) -> bool {
        let held = |bytes| Held { bytes, made_by, context, device };
        // SAFETY: the caller's promise.
        unsafe {
            match effect {
                Effect::Starts if !self.has_started => {
                    self.start();
                    return true;
                }
                Effect::Makes(resource_kind, handle, bytes) => {
                    self.make(resource_kind, *handle, held(bytes))
                }
                Effect::MakesOutsideContext(resource_kind, handle, bytes) => {
                    self.make(resource_kind, *handle, Held { context: 0, ..held(bytes) });
                }
                Effect::MakesRows(address, row_bytes, rows) => {
                    self.make(ResourceKind::Device, *address, held(*row_bytes * rows));
                }
                Effect::Registers(address, bytes) => {
                    self.make(ResourceKind::Pinned, address, held(bytes))
                }
                Effect::OfHandle(effect) => self.note_handle(effect, made_by),
                Effect::Ends(resource_kind, handle) => _ = self.end(resource_kind, handle, made_by),
                Effect::Works => self.note_work(),
                Effect::Launches | Effect::LaunchesUnchecked => {
                    self.launches = self.launches.wrapping_add(1);
                    self.note_work();
                }
                Effect::Downloads(to) if self.is_pinned(to) => self.note_download(),
                Effect::Downloads(_) | Effect::DownloadsAndWaits => {
                    self.note_download();
                    self.note_wait();
                }
                Effect::Waits => self.note_wait(),
                Effect::Retains(device, context) => {
                    self.primary_contexts.insert(device, *context);
                }
                Effect::EndsContext(context) => self.end_context(context),
                Effect::Nothing | Effect::Informs | Effect::Starts | Effect::Releases(_) => {}
            }
        }
        false
    }

    /// # Safety
    /// As for [`Self::note`].
    unsafe fn note_handle(&mut self, effect: HandleEffect, caller: Caller) {
        let mut ended = Vec::new();
        // SAFETY: the caller's promise.
        unsafe {
            match effect {
                HandleEffect::Creates(handle, bytes, properties) => {
                    let device = (*properties).location.device();
                    let kind = device.map_or(ResourceKind::Pinned, |_| ResourceKind::Device);
                    let (kind, address) = self.handles.create(*handle, kind, bytes);
                    let device = device.unwrap_or(0) as u32;
                    self.make(kind, address, Held { bytes, made_by: caller, context: 0, device });
                }
                HandleEffect::Retains(handle) => self.handles.retain(*handle),
                HandleEffect::Releases(handle) => {
                    if let Some(key) = self.handles.key_of(handle) {
                        self.remember_free((key.0, handle), self.held[&key], caller);
                    }
                    ended.extend(self.handles.release(handle));
                }
                HandleEffect::Maps(address, handle) => self.handles.map(address, handle),
                HandleEffect::Unmaps(address, bytes) => ended = self.handles.unmap(address, bytes),
            }
        }
        ended.into_iter().for_each(|(kind, address)| _ = self.end(kind, address, caller));
    }

    fn start(&mut self) {
        self.has_started = true;
        self.role.map(Line::Role).into_iter().for_each(|line| self.mention(line));
        if self.role != Some(Role::Worker) {
            self.mention(Line::DriverStarted);
            self.connection = RECORDER.as_ref().map(|recorder| recorder.connection);
            WANTS_STACKS.store(true, Relaxed);
        }
    }

    fn is_pinned(&self, address: u64) -> bool {
        let mut before =
            self.held.range((ResourceKind::Pinned, 0)..=(ResourceKind::Pinned, address));
        before.next_back().is_some_and(|(&(_, start), held)| address < start + held.bytes as u64)
    }

    fn note_work(&mut self) {
        self.is_downloading = false;
        self.note_call();
    }

    fn note_download(&mut self) {
        // The first of a run reads back the last step's result, and so belongs to that step.
        self.is_downloading = !self.has_new_work || self.is_downloading;
        self.note_call();
    }

    fn note_call(&mut self) {
        (self.has_new_work, self.stream_pool) = (true, (0, 0));
        self.clock().map(|clock| clock.calls.fetch_add(1, Relaxed));
        self.note_lengths();
    }

    fn note_wait(&mut self) {
        self.stream_pool = (0, 0);
        if let Some(clock) = self.clock().filter(|_| std::mem::take(&mut self.has_new_work)) {
            let [calls, waits] = clock.lengths();
            clock.sync_rate.note_wait(calls, waits);
            clock.waits.store(waits + 1, Relaxed);
            self.note_lengths();
        }
    }

    fn clock(&self) -> Option<&'static DriverClock> {
        self.connection.map(|connection| &connection.journal.driver_clock)
    }

    fn note_lengths(&self) {
        if let Some(clock) = self.clock().filter(|_| !self.is_downloading) {
            clock
                .before_downloads
                .iter()
                .zip(clock.lengths())
                .for_each(|(kept, now)| kept.store(now, Relaxed));
        }
    }

    fn make(&mut self, resource_kind: ResourceKind, handle: u64, held: Held) {
        // A stream-ordered allocation of nothing is the null pointer.
        if handle != 0 {
            // The old one ended in some way that is not watched.
            self.end(resource_kind, handle, Caller::default());
            self.held.insert((resource_kind, handle), held);
            self.count(resource_kind, handle, held, Change::Made);
            let (context, streams) = self.stream_pool;
            let before = if resource_kind == ResourceKind::Stream && context == held.context {
                streams
            } else {
                0
            };
            if !(1..STREAM_POOL_MAX).contains(&before) {
                self.note_work();
            }
            if resource_kind == ResourceKind::Stream {
                self.stream_pool = (held.context, before + 1);
            }
        }
    }

    pub fn end(
        &mut self,
        resource_kind: ResourceKind,
        handle: u64,
        caller: Caller,
    ) -> Option<Held> {
        let held = self.held.remove(&(resource_kind, handle))?;
        self.count(resource_kind, handle, held, Change::Freed);
        if resource_kind.is_memory() {
            self.remember_free((resource_kind, handle), held, caller);
        }
        Some(held)
    }

    fn remember_free(&mut self, key: Key, held: Held, caller: Caller) {
        self.freed.truncate(FREED_MAX);
        self.freed.push_front((key, held, caller));
    }

    /// Takes back an [`Self::end`] that a real driver has refused.
    pub fn note_refused_end(
        &mut self,
        resource_kind: ResourceKind,
        handle: u64,
        held: Option<Held>,
        caller: Caller,
    ) {
        if let Some(held) = held {
            self.make(resource_kind, handle, held);
        } else if resource_kind.is_memory() {
            self.note_if_freed_before(handle, caller);
        }
    }

    /// The driver has refused to free the memory with this address or handle.
    pub fn note_if_freed_before(&mut self, handle: u64, caller: Caller) {
        let earlier = self.freed.iter().find(|((_, freed), ..)| *freed == handle);
        if let Some(&((resource_kind, _), held, freed_by)) = earlier {
            self.note_incident(Incident {
                fault: Fault::DoubleFree,
                is_pinned: resource_kind == ResourceKind::Pinned,
                offset: 0,
                bytes: 0,
                block_bytes: held.bytes as u64,
                caller: caller.0,
                made_by: held.made_by.0,
                earlier: freed_by.0,
            });
        }
    }

    pub fn end_primary_context(&mut self, device: i32) {
        self.primary_contexts.remove(&device).inspect(|&context| self.end_context(context));
    }

    /// The driver takes back all that the context held, which would hide a leak.
    pub fn end_context(&mut self, context: u64) {
        let ended: Vec<_> = self.held.extract_if(.., |_, held| held.context == context).collect();
        for ((resource_kind, handle), held) in ended {
            self.count(resource_kind, handle, held, Change::Abandoned);
        }
    }

    fn count(&mut self, resource_kind: ResourceKind, handle: u64, held: Held, change: Change) {
        let sign = if change == Change::Made { 1 } else { -1 };
        self.listener
            .zip(driver_event(resource_kind, handle, held, sign))
            .inspect(|&(listener, driver_event)| listener(driver_event));
        let Some(connection) = self.connection else { return };
        connection.push(Event {
            site: held.made_by.0.wrapping_sub(1),
            source: Source::Driver(resource_kind),
            change,
            address: handle,
            bytes: held.bytes as u64,
            weight: 1.0,
            clock: connection.journal.driver_clock.lengths(),
            launches: self.launches,
        });
    }

    pub fn note_misuse(&mut self, Misuse { fault, range, block, rival }: Misuse, caller: Caller) {
        self.note_incident(Incident {
            fault,
            is_pinned: block.is_some_and(|block| block.place == Place::Pinned),
            offset: range.start - block.map_or(0, |block| block.start),
            bytes: range.end - range.start,
            block_bytes: block.map_or(0, |block| block.bytes as u64),
            caller: caller.0,
            made_by: block.map_or(0, |block| block.made_by.0),
            earlier: rival.or(block.and_then(|block| block.freed_by)).unwrap_or_default().0,
        });
    }

    fn note_incident(&mut self, incident: Incident) {
        self.listener.inspect(|listener| listener(DriverEvent::Fault(incident.fault)));
        if self.role != Some(Role::Worker) {
            self.log_once(
                format!("{:?} {}", incident.fault, incident.caller),
                &Line::Incident(incident),
            );
        }
    }
}
