//! Each stack that has allocated, and what it has made.

use std::hash::BuildHasher;
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::sampling::{self, Change};
use super::{fork, lock, statement};
use crate::python::{self, PythonFrame, RawFrame};
use crate::unwind;

const DEPTH_MAX: usize = 96;
/// The native and the Python frames that a stack keeps. Each time that [`limit_sites`] is reached, new
/// stacks get the next of these.
const DEPTHS: [[usize; 2]; 3] = [[DEPTH_MAX, 128], [12, 3], [1, 1]];
/// Python's allocator takes larger blocks from `malloc`.
pub(crate) const SMALL_OBJECT_MAX: usize = 512;

/// Where an allocation lies. A pool's blocks lie inside its segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    /// The Rust heap.
    Heap,
    Malloc,
    /// Python's allocator has one domain for objects, and one for their buffers.
    Python {
        is_object: bool,
    },
    Mapped,
    Blocks {
        is_pinned: bool,
    },
    Segments {
        is_pinned: bool,
    },
    Threads,
    Descriptors,
    /// The calls of `libcuda.so`, under `exec`. Their stacks keep the interpreter's native frames.
    DriverCalls,
}

impl Space {
    /// The number of a host allocator.
    pub fn heap(self) -> Option<usize> {
        match self {
            Self::Heap => Some(0),
            Self::Malloc => Some(1),
            Self::Python { .. } => Some(2),
            _ => None,
        }
    }

    pub fn is_on_c_heap(self, block_bytes: usize) -> bool {
        self == Self::Malloc
            || matches!(self, Self::Python { .. }) && block_bytes > SMALL_OBJECT_MAX
    }

    pub(crate) fn is_recorded_from_start(self) -> bool {
        matches!(self, Self::Heap | Self::Blocks { .. } | Self::Segments { .. }) && super::is_on()
    }
}

pub struct AllocationSite {
    /// Its place in [`all_sites`].
    pub number: usize,
    pub space: Space,
    pub statement: u32,
    /// Each lies within a call, the innermost first.
    pub addresses: Box<[usize]>,
    /// The Python frames of the same thread, which lie outside those calls.
    pub python: Box<[&'static PythonFrame]>,
    /// The Python package's own bookkeeping made its blocks.
    pub is_own: bool,
    /// What it held at the heap's peak at `known_peak`. Of a later peak, that is what it holds now.
    at_peak: [AtomicU64; 2],
    /// It is in [`CHANGED`].
    is_changed: AtomicBool,
    /// The bytes that blocks from before tracking began had when it resized them.
    adopted: AtomicU64,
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

/// A site under the hash of one raw stack. Several instructions of one Python line share a site.
struct Alias(u64, &'static AllocationSite);

struct Interned {
    all: Vec<&'static AllocationSite>,
    by_raw_stack: FxHashMap<u64, &'static Alias>,
    by_lines: FxHashMap<u64, &'static AllocationSite>,
    by_raw_frame: FxHashMap<RawFrame, &'static PythonFrame>,
    frames: FxHashSet<&'static PythonFrame>,
}

static INTERNED: Mutex<Interned> = Mutex::new(Interned {
    all: Vec::new(),
    by_raw_stack: FxHashMap::with_hasher(FxBuildHasher),
    by_lines: FxHashMap::with_hasher(FxBuildHasher),
    by_raw_frame: FxHashMap::with_hasher(FxBuildHasher),
    frames: FxHashSet::with_hasher(FxBuildHasher),
});
/// The last alias found for each range of hashes. It spares threads the lock of `INTERNED`.
static RECENT: [AtomicPtr<Alias>; 1 << RECENT_BITS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 1 << RECENT_BITS];
const RECENT_BITS: u32 = 16;
/// The sites that have made or freed a block since this was last taken.
static CHANGED: Mutex<Vec<&AllocationSite>> = Mutex::new(Vec::new());

static STACKS_MAX: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Bounds the memory of the sites: past `count` distinct stacks, new ones are cut short.
pub fn limit_sites(count: usize) {
    STACKS_MAX.store(count, Relaxed);
}

pub(super) fn take_changed() -> Vec<&'static AllocationSite> {
    let changed = mem::take(&mut *lock(&CHANGED));
    changed.iter().for_each(|site| site.is_changed.store(false, SeqCst));
    changed
}

pub(super) fn is_locked() -> bool {
    fork::is_held(&INTERNED) || fork::is_held(&CHANGED)
}

#[inline(always)]
fn mixed(hash: u64, word: usize) -> u64 {
    (hash.rotate_left(23) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Gives `visit` this thread's Python frames, and says whether they are the check's own.
#[inline]
fn walk_python(depth_max: usize, mut visit: impl FnMut(RawFrame)) -> bool {
    let Some(frames) = python::interpreter().and_then(|it| it.frames.as_ref()) else {
        return false;
    };
    let mut depth = 0;
    // SAFETY: the state is this thread's.
    unsafe {
        frames.walk(frames.this_thread(), |frame| {
            visit(frame);
            depth += 1;
            depth < depth_max
        })
    }
}

/// The one site of each space, for a screening.
pub(super) fn stackless() -> &'static [&'static AllocationSite; 6] {
    use Space::*;
    static SITES: OnceLock<[&AllocationSite; 6]> = OnceLock::new();
    SITES.get_or_init(|| {
        let [objects, buffers] = [true, false].map(|is_object| Python { is_object });
        let all = &mut lock(&INTERNED).all;
        [objects, buffers, Malloc, Mapped, Threads, Descriptors].map(|space| {
            *all.push_mut(AllocationSite::new(all.len(), space, 0, &[], Vec::new(), true))
        })
    })
}

impl Interned {
    /// The site of this thread's stack, whose native part has `native_hash`.
    fn site(
        &mut self,
        space: Space,
        statement: u32,
        addresses: &[usize],
        native_hash: u64,
        python_depth: usize,
    ) -> &'static AllocationSite {
        let mut python = Vec::new();
        let is_own = walk_python(python_depth, |raw| {
            python.push(*self.by_raw_frame.entry(raw).or_insert_with(|| {
                let frames = python::interpreter().and_then(|it| it.frames.as_ref());
                // SAFETY: the frame is on this thread's stack.
                let frame = unsafe { frames.expect("it has given a frame").resolve(raw) };
                let known = self.frames.get(&frame).copied();
                let frame = known.unwrap_or_else(|| Box::leak(Box::new(frame)));
                self.frames.insert(frame);
                frame
            }));
        });
        let start = mixed(native_hash, is_own.into());
        let hash =
            python.iter().fold(start, |hash, &frame| mixed(hash, ptr::from_ref(frame) as usize));
        self.by_lines.entry(hash).or_insert_with(|| {
            let site =
                AllocationSite::new(self.all.len(), space, statement, addresses, python, is_own);
            self.all.push_mut(site)
        })
    }
}

/// Time is counted in allocations.
#[inline]
pub fn now() -> u64 {
    TOTALS.time.load(Relaxed)
}

pub fn time_of_peak() -> u64 {
    TIME_OF_PEAK.load(Relaxed)
}

pub fn all_sites() -> Vec<&'static AllocationSite> {
    lock(&INTERNED).all.clone()
}

fn read(pair: &[AtomicU64; 2]) -> [u64; 2] {
    [pair[0].load(Relaxed), pair[1].load(Relaxed)]
}

fn write(pair: &[AtomicU64; 2], [bytes, blocks]: [u64; 2]) {
    pair[0].store(bytes, Relaxed);
    pair[1].store(blocks, Relaxed);
}

impl AllocationSite {
    fn new(
        number: usize,
        space: Space,
        statement: u32,
        addresses: &[usize],
        python: Vec<&'static PythonFrame>,
        is_own: bool,
    ) -> &'static Self {
        let (at_peak, is_changed, adopted, counts) = Default::default();
        let (addresses, python) = (addresses.into(), python.into());
        let site = Self {
            number,
            space,
            statement,
            addresses,
            python,
            is_own,
            at_peak,
            is_changed,
            adopted,
            counts,
        };
        Box::leak(Box::new(site))
    }

    /// The site of the present stack.
    pub fn here(space: Space) -> &'static Self {
        if super::SKIPS_STACKS.load(Relaxed)
            && let Some(site) = stackless().iter().find(|site| site.space == space)
        {
            return site;
        }
        let most = STACKS_MAX.load(Relaxed);
        let mut tries = DEPTHS.into_iter().zip([most, most.saturating_add(most / 2), usize::MAX]);
        let site = tries.find_map(|(depths, stacks_max)| Self::cut_at(space, depths, stacks_max));
        site.expect("the last try has no limit")
    }

    /// `None` if it would be a new stack, and there are `stacks_max` already.
    #[inline(never)]
    fn cut_at(space: Space, depths: [usize; 2], stacks_max: usize) -> Option<&'static Self> {
        let mut addresses = [MaybeUninit::uninit(); DEPTH_MAX];
        let (mut depth, statement) = (0, statement());
        let interpreter = python::interpreter().filter(|_| space != Space::DriverCalls);
        let mut native_hash = FxBuildHasher.hash_one((space, statement));
        unwind::walk(|address, _| match interpreter {
            Some(interpreter) if interpreter.hides(address) => !interpreter.is_evaluating(address),
            _ => {
                addresses[depth].write(address);
                native_hash = mixed(native_hash, address);
                depth += 1;
                depth < depths[0]
            }
        });
        let mut hash = native_hash;
        let is_own = walk_python(depths[1], |RawFrame { code, offset, file, name }| {
            hash = mixed(mixed(hash, code ^ offset << 44), file ^ name << 16);
        });
        let hash = mixed(hash, is_own.into());
        let recent = &RECENT[(hash >> (u64::BITS - RECENT_BITS)) as usize];
        // SAFETY: a slot is null, or has an alias, which is never freed.
        if let Some(&Alias(known, site)) = unsafe { recent.load(Acquire).as_ref() }
            && known == hash
        {
            return Some(site);
        }
        let interned = &mut *lock(&INTERNED);
        let alias = interned.by_raw_stack.get(&hash).copied().or_else(|| {
            (interned.by_raw_stack.len() < stacks_max).then_some(())?;
            // SAFETY: the walk has written these.
            let addresses = unsafe { addresses[..depth].assume_init_ref() };
            let site = interned.site(space, statement, addresses, native_hash, depths[1]);
            let alias = &*Box::leak(Box::new(Alias(hash, site)));
            Some(*interned.by_raw_stack.entry(hash).or_insert(alias))
        })?;
        recent.store(ptr::from_ref(alias).cast_mut(), Release);
        Some(alias.1)
    }

    #[inline]
    fn note_change(&'static self) {
        if !self.is_changed.load(SeqCst) && !self.is_changed.swap(true, SeqCst) {
            lock(&CHANGED).push(self);
        }
    }

    /// Gives the time of the allocation.
    #[inline]
    pub(super) fn note_made(&'static self, start: usize, bytes: usize, weight: f32) -> u64 {
        sampling::notify(Change { site: self, start, bytes, weight, is_new: true });
        let bytes = bytes as u64;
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
        self.note_change();
        time
    }

    #[inline]
    pub(super) fn note_freed(&'static self, start: usize, bytes: usize, weight: f32) {
        sampling::notify(Change { site: self, start, bytes, weight, is_new: false });
        let bytes = bytes as u64;
        if self.space == Space::Heap {
            TOTALS.bytes.fetch_sub(bytes, Relaxed);
        }
        let time = now();
        self.catch_up_with_peak();
        self.counts.freed[0].fetch_add(bytes, Relaxed);
        self.counts.freed[1].fetch_add(1, Relaxed);
        self.counts.balance_of_times.fetch_add(time, Relaxed);
        self.note_change();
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

    pub(super) fn adopt(&self, bytes: usize) {
        self.adopted.fetch_add(bytes as u64, Relaxed);
    }

    /// What is live, without what a container had before it was first seen. That would pass for start-up.
    pub(super) fn gained(&self) -> [i64; 2] {
        let [bytes, blocks] = self.live().map(|amount| amount as i64);
        [bytes - self.adopted.load(Relaxed) as i64, blocks]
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
