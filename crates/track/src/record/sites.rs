//! Each stack that has allocated, and what it has made.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{lock, statement, unwind};

/// Where a block lies. A pool's blocks lie inside its segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    Heap,
    Blocks { is_pinned: bool },
    Segments { is_pinned: bool },
}

pub struct AllocationSite {
    /// Its place in [`all_sites`].
    pub number: usize,
    pub space: Space,
    pub statement: u32,
    /// Each lies within a call, the innermost first.
    pub addresses: Box<[usize]>,
    hash: u64,
    /// What it held at the heap's peak at `known_peak`. Of a later peak, that is what it holds now.
    at_peak: [AtomicU64; 2],
    counts: Counts,
}

/// What each allocation writes, in one cache line. Each pair is bytes and blocks.
#[derive(Default)]
#[repr(align(64))]
struct Counts {
    made: [AtomicU64; 2],
    freed: [AtomicU64; 2],
    most: [AtomicU64; 2],
    known_peak: AtomicU64,
    /// The times of its frees, less those of its allocations.
    balance_of_times: AtomicU64,
}

/// The same for the whole heap.
#[repr(align(64))]
struct Totals {
    time: AtomicU64,
    bytes: AtomicU64,
}

static TOTALS: Totals = Totals { time: AtomicU64::new(1), bytes: AtomicU64::new(0) };
static PEAK_BYTES: AtomicU64 = AtomicU64::new(0);
static TIME_OF_PEAK: AtomicU64 = AtomicU64::new(0);

static BY_HASH: Mutex<FxHashMap<(u64, Space), &AllocationSite>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// The last site found for each range of hashes. It spares threads the lock of `BY_HASH`.
static RECENT: [AtomicPtr<AllocationSite>; 1 << RECENT_BITS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 1 << RECENT_BITS];
const RECENT_BITS: u32 = 14;
static ALL: Mutex<Vec<&AllocationSite>> = Mutex::new(Vec::new());

/// Time is counted in allocations.
pub fn now() -> u64 {
    TOTALS.time.load(Relaxed)
}

pub fn time_of_peak() -> u64 {
    TIME_OF_PEAK.load(Relaxed)
}

pub fn all_sites() -> Vec<&'static AllocationSite> {
    lock(&ALL).clone()
}

fn read(pair: &[AtomicU64; 2]) -> [u64; 2] {
    [pair[0].load(Relaxed), pair[1].load(Relaxed)]
}

fn write(pair: &[AtomicU64; 2], [bytes, blocks]: [u64; 2]) {
    pair[0].store(bytes, Relaxed);
    pair[1].store(blocks, Relaxed);
}

impl AllocationSite {
    /// The site of the present stack.
    pub(super) fn here(space: Space) -> &'static Self {
        let (mut addresses, statement) = ([0; unwind::DEPTH_MAX], statement());
        let (depth, hash) = unwind::capture(&mut addresses);
        let hash = hash ^ u64::from(statement) << 32;
        let recent = &RECENT[(hash >> (u64::BITS - RECENT_BITS)) as usize];
        // SAFETY: a slot is null, or has a site, which is never freed.
        if let Some(site) = unsafe { recent.load(Acquire).as_ref() }
            && (site.hash, site.space) == (hash, space)
        {
            return site;
        }
        let site = *lock(&BY_HASH).entry((hash, space)).or_insert_with(|| {
            let mut all = lock(&ALL);
            let (at_peak, counts) = Default::default();
            let (number, addresses) = (all.len(), addresses[..depth].into());
            let site = Self { number, space, statement, addresses, hash, at_peak, counts };
            all.push_mut(Box::leak(Box::new(site)))
        });
        recent.store(ptr::from_ref(site).cast_mut(), Release);
        site
    }

    /// Gives the time of the allocation.
    pub(super) fn note_made(&self, bytes: u64) -> u64 {
        let time = TOTALS.time.fetch_add(1, Relaxed);
        let is_on_heap = self.space == Space::Heap;
        let level = if is_on_heap { TOTALS.bytes.fetch_add(bytes, Relaxed) + bytes } else { 0 };
        self.catch_up_with_peak();
        self.counts.made[0].fetch_add(bytes, Relaxed);
        self.counts.made[1].fetch_add(1, Relaxed);
        self.counts.balance_of_times.fetch_sub(time, Relaxed);
        let live = self.live();
        if live[0] > self.counts.most[0].load(Relaxed) {
            write(&self.counts.most, live);
        }
        if level > PEAK_BYTES.load(Relaxed) {
            PEAK_BYTES.store(level, Relaxed);
            TIME_OF_PEAK.store(time, Relaxed);
        }
        time
    }

    pub(super) fn note_freed(&self, bytes: u64) {
        if self.space == Space::Heap {
            TOTALS.bytes.fetch_sub(bytes, Relaxed);
        }
        let time = now();
        self.catch_up_with_peak();
        self.counts.freed[0].fetch_add(bytes, Relaxed);
        self.counts.freed[1].fetch_add(1, Relaxed);
        self.counts.balance_of_times.fetch_add(time, Relaxed);
    }

    fn catch_up_with_peak(&self) {
        let peak = time_of_peak();
        if self.counts.known_peak.load(Relaxed) != peak {
            self.counts.known_peak.store(peak, Relaxed);
            write(&self.at_peak, self.live());
        }
    }

    pub fn made(&self) -> [u64; 2] {
        read(&self.counts.made)
    }

    pub fn live(&self) -> [u64; 2] {
        let (freed, made) = (read(&self.counts.freed), read(&self.counts.made));
        [made[0].saturating_sub(freed[0]), made[1].saturating_sub(freed[1])]
    }

    pub fn most(&self) -> [u64; 2] {
        read(&self.counts.most)
    }

    pub fn at_peak(&self) -> [u64; 2] {
        if self.counts.known_peak.load(Relaxed) == time_of_peak() {
            read(&self.at_peak)
        } else {
            self.live()
        }
    }

    /// The sum over all its blocks, so far.
    pub fn lifetimes(&self) -> u64 {
        self.counts.balance_of_times.load(Relaxed).wrapping_add(self.live()[1].wrapping_mul(now()))
    }
}
