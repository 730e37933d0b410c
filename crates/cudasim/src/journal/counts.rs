//! A process's mapped file of counts.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// What a process can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Device,
    Pinned,
    Stream,
    Event,
    Context,
}

impl ResourceKind {
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Pinned, Self::Stream, Self::Event, Self::Context];
}

/// The bytes and the count of each [`ResourceKind`].
pub type Reading = [[i64; 2]; ResourceKind::ALL.len()];

pub const SITES_MAX: usize = 1 << 16;
const SLOTS: usize = 4096;
const SCALES: usize = 28;

#[repr(C)]
pub struct Counts {
    /// At each synchronisation that follows new work.
    pub by_synchronisation: Series,
    /// At each allocation and each piece of queued work.
    pub by_call: Series,
    /// The lengths of `by_call` and `by_synchronisation` before the latest run of copies to the host.
    pub before_downloads: [AtomicU64; 2],
    pub sync_rate: SyncRate,
    /// By the number of a stack. The first stands for all that had no room.
    pub sites: [StackCounts; SITES_MAX],
}

impl Counts {
    /// Of `by_call` and `by_synchronisation`.
    pub fn lengths(&self) -> [u64; 2] {
        [&self.by_call, &self.by_synchronisation].map(|series| series.length.load(Relaxed))
    }
}

/// How evenly a process synchronises.
#[repr(C)]
pub struct SyncRate {
    /// How many calls had been made by the first synchronisation, and by the latest.
    first: AtomicU64,
    latest: AtomicU64,
    /// How many synchronisations came before the latest pause in them.
    pub last_pause: AtomicU64,
}

impl SyncRate {
    /// Whether the calls since the latest of `waits` synchronisations are far more than is usual.
    pub fn is_pause(&self, calls: u64, waits: u64) -> bool {
        let (first, latest) = (self.first.load(Relaxed), self.latest.load(Relaxed));
        waits > 1 && calls.saturating_sub(latest) > 8 * (latest - first).div_ceil(waits - 1)
    }

    /// `waits` synchronisations have come before this one.
    pub fn note_wait(&self, calls: u64, waits: u64) {
        if self.is_pause(calls, waits) {
            self.last_pause.store(waits, Relaxed);
        }
        self.latest.store(calls, Relaxed);
        if waits == 0 {
            self.first.store(calls, Relaxed);
        }
    }
}

/// Any number of readings in bounded room: at scale `k`, a slot has the lowest of `2^k` readings.
/// The steady-state rule compares only lowest readings, so it loses little.
#[repr(C)]
pub struct Series {
    pub length: AtomicU64,
    scales: [[[[AtomicI64; 2]; ResourceKind::ALL.len()]; SLOTS]; SCALES],
}

impl Series {
    pub fn push(&self, reading: &Reading) {
        let index = self.length.load(Relaxed) as usize;
        for (scale, slots) in self.scales.iter().enumerate() {
            let Some(slot) = slots.get(index >> scale) else { continue };
            let is_first = index.is_multiple_of(1 << scale);
            for (lowest, &value) in slot.as_flattened().iter().zip(reading.as_flattened()) {
                if is_first || value < lowest.load(Relaxed) {
                    lowest.store(value, Relaxed);
                }
            }
        }
        self.length.store(index as u64 + 1, Relaxed);
    }

    /// The slots of the finest scale that covers the first `length` readings, and how many readings each stands for.
    pub fn slots(&self, length: usize) -> (Vec<Reading>, usize) {
        let scale = (0..SCALES).find(|scale| length <= SLOTS << scale).unwrap_or(SCALES - 1);
        let read = |slot: &[[AtomicI64; 2]; ResourceKind::ALL.len()]| {
            slot.each_ref().map(|pair| pair.each_ref().map(|value| value.load(Relaxed)))
        };
        (
            self.scales[scale].iter().take(length.div_ceil(1 << scale)).map(read).collect(),
            1 << scale,
        )
    }
}

/// What one stack has made. Each pair is bytes and a count.
#[repr(C)]
pub struct StackCounts {
    pub resource_kind: AtomicU64,
    pub held: [AtomicI64; 2],
    pub peak: [AtomicI64; 2],
    /// What was still held when its context ended.
    pub abandoned: [AtomicI64; 2],
    /// How often the peak has risen, and the lengths of both series when it last did.
    pub records: AtomicU64,
    pub last_record: [AtomicU64; 2],
    /// The length of `by_call` when it last began again, after it had let go of everything.
    pub last_refill: AtomicU64,
    /// How many kernels had been launched by its first record, and by its last.
    pub launches_at_records: [AtomicI64; 2],
}

impl StackCounts {
    /// `lengths` and `launches` are the process's so far.
    pub fn change(
        &self,
        resource_kind: ResourceKind,
        changes: [i64; 2],
        lengths: [u64; 2],
        launches: i64,
    ) {
        let is_first = self.records.load(Relaxed) == 0;
        self.resource_kind.store(resource_kind as u64, Relaxed);
        if !is_first && self.held[1].load(Relaxed) == 0 {
            self.last_refill.store(lengths[0], Relaxed);
        }
        let mut is_record = false;
        for ((held, peak), by) in self.held.iter().zip(&self.peak).zip(changes) {
            let level = held.fetch_add(by, Relaxed) + by;
            is_record |= peak.fetch_max(level, Relaxed) < level;
        }
        if is_record {
            self.records.fetch_add(1, Relaxed);
            self.last_record.iter().zip(lengths).for_each(|(last, now)| last.store(now, Relaxed));
            self.launches_at_records[usize::from(!is_first)].store(launches, Relaxed);
        }
    }
}
