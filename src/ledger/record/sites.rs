//! Each stack that has allocated, and what it has made.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{lock, statement, unwind};

/// Where a block lies. A pool's blocks lie inside its segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Space {
    Heap,
    Blocks { is_pinned: bool },
    Segments { is_pinned: bool },
}

/// Each pair is bytes and blocks.
pub(crate) struct Site {
    /// Its place in [`all_sites`].
    pub number: usize,
    pub space: Space,
    pub statement: u32,
    /// Each lies within a call, the innermost first.
    pub addresses: Box<[usize]>,
    made: [AtomicU64; 2],
    freed: [AtomicU64; 2],
    most: [AtomicU64; 2],
    /// What it held at the heap's peak at `known_peak`. Of a later peak, that is what it holds now.
    at_peak: [AtomicU64; 2],
    known_peak: AtomicU64,
    /// The times of its frees, less those of its allocations.
    balance_of_times: AtomicU64,
}

static BY_HASH: [Mutex<FxHashMap<(u64, Space), &Site>>; 16] =
    [const { Mutex::new(FxHashMap::with_hasher(FxBuildHasher)) }; 16];
static ALL: Mutex<Vec<&Site>> = Mutex::new(Vec::new());

static TIME: AtomicU64 = AtomicU64::new(1);
static HEAP_BYTES: AtomicU64 = AtomicU64::new(0);
static PEAK_BYTES: AtomicU64 = AtomicU64::new(0);
static TIME_OF_PEAK: AtomicU64 = AtomicU64::new(0);

/// Time is counted in allocations.
pub(crate) fn now() -> u64 {
    TIME.load(Relaxed)
}

pub(crate) fn time_of_peak() -> u64 {
    TIME_OF_PEAK.load(Relaxed)
}

pub(crate) fn all_sites() -> Vec<&'static Site> {
    lock(&ALL).clone()
}

fn read(pair: &[AtomicU64; 2]) -> [u64; 2] {
    [pair[0].load(Relaxed), pair[1].load(Relaxed)]
}

fn write(pair: &[AtomicU64; 2], [bytes, blocks]: [u64; 2]) {
    pair[0].store(bytes, Relaxed);
    pair[1].store(blocks, Relaxed);
}

impl Site {
    /// The site of the present stack.
    pub(super) fn here(space: Space) -> &'static Self {
        let (mut addresses, statement) = ([0; unwind::DEPTH_MAX], statement());
        let (depth, hash) = unwind::capture(&mut addresses);
        let hash = hash ^ u64::from(statement) << 32;
        lock(&BY_HASH[(hash >> 60) as usize]).entry((hash, space)).or_insert_with(|| {
            let mut all = lock(&ALL);
            let ([made, freed, most, at_peak], [known_peak, balance_of_times]) = Default::default();
            let (number, addresses) = (all.len(), addresses[..depth].into());
            let site = Self {
                number,
                space,
                statement,
                addresses,
                made,
                freed,
                most,
                at_peak,
                known_peak,
                balance_of_times,
            };
            all.push_mut(Box::leak(Box::new(site)))
        })
    }

    /// Gives the time of the allocation.
    pub(super) fn note_made(&self, bytes: u64) -> u64 {
        self.catch_up_with_peak();
        let time = TIME.fetch_add(1, Relaxed);
        self.made[0].fetch_add(bytes, Relaxed);
        self.made[1].fetch_add(1, Relaxed);
        self.balance_of_times.fetch_sub(time, Relaxed);
        let live = self.live();
        if live[0] > self.most[0].load(Relaxed) {
            write(&self.most, live);
        }
        if self.space == Space::Heap {
            let level = HEAP_BYTES.fetch_add(bytes, Relaxed) + bytes;
            if level > PEAK_BYTES.load(Relaxed) {
                PEAK_BYTES.store(level, Relaxed);
                TIME_OF_PEAK.store(time, Relaxed);
            }
        }
        time
    }

    pub(super) fn note_freed(&self, bytes: u64) {
        self.catch_up_with_peak();
        self.freed[0].fetch_add(bytes, Relaxed);
        self.freed[1].fetch_add(1, Relaxed);
        self.balance_of_times.fetch_add(now(), Relaxed);
        if self.space == Space::Heap {
            HEAP_BYTES.fetch_sub(bytes, Relaxed);
        }
    }

    fn catch_up_with_peak(&self) {
        let peak = time_of_peak();
        if self.known_peak.load(Relaxed) != peak {
            self.known_peak.store(peak, Relaxed);
            write(&self.at_peak, self.live());
        }
    }

    pub fn made(&self) -> [u64; 2] {
        read(&self.made)
    }

    pub fn live(&self) -> [u64; 2] {
        let (freed, made) = (read(&self.freed), read(&self.made));
        [made[0].saturating_sub(freed[0]), made[1].saturating_sub(freed[1])]
    }

    pub fn most(&self) -> [u64; 2] {
        read(&self.most)
    }

    pub fn at_peak(&self) -> [u64; 2] {
        if self.known_peak.load(Relaxed) == time_of_peak() {
            read(&self.at_peak)
        } else {
            self.live()
        }
    }

    /// The sum over all its blocks, so far.
    pub fn lifetimes(&self) -> u64 {
        self.balance_of_times.load(Relaxed).wrapping_add(self.live()[1].wrapping_mul(now()))
    }
}
