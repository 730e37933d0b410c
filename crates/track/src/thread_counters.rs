//! The Rust heap's counters, a set for each thread so that counting shares no cache line.
//!
//! Every counter only rises. A reader takes the frees first and the allocations second, so work on
//! other threads can make a reading too high but never too low, and floors stay true.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

#[derive(Clone, Copy)]
pub(super) enum Field {
    BytesAllocated,
    BlocksAllocated,
    ChunkBytesAllocated,
    BytesFreed,
    BlocksFreed,
    ChunkBytesFreed,
}

#[repr(align(128))]
pub(super) struct ThreadCounters {
    fields: [AtomicU64; 6],
    taken: AtomicBool,
    /// Counting here is not all that an allocation needs.
    needs_more: AtomicBool,
}

impl ThreadCounters {
    const fn new(needs_more: bool) -> Self {
        let (taken, needs_more) = (AtomicBool::new(false), AtomicBool::new(needs_more));
        Self { fields: [const { AtomicU64::new(0) }; 6], taken, needs_more }
    }

    /// This thread's own, while counting is all there is to do.
    #[inline]
    pub fn for_fast_path() -> Option<&'static Self> {
        // Unlike `get`, `try_with` is always inlined into a user's crate.
        SLOT.try_with(Cell::get).ok().filter(|counters| !counters.needs_more.load(Relaxed))
    }

    /// From now on, [`Self::for_fast_path`] gives none.
    pub fn ask_for_more() {
        OWNED.iter().for_each(|counters| counters.needs_more.store(true, Relaxed));
    }

    /// Only one thread writes here, so no locked instruction is needed.
    #[inline]
    pub fn add(&self, field: Field, amount: usize) {
        let counter = &self.fields[field as usize];
        counter.store(counter.load(Relaxed).wrapping_add(amount as u64), Release);
    }
}

/// A thread that ends leaves its counts in place, and the next one adds to them.
static OWNED: [ThreadCounters; 256] = [const { ThreadCounters::new(false) }; 256];
static OWNED_EVER_USED: AtomicUsize = AtomicUsize::new(0);
/// For threads that found none free, and for those that have given theirs up.
static SHARED: ThreadCounters = ThreadCounters::new(true);

thread_local! {
    static SLOT: Cell<&'static ThreadCounters> = const { Cell::new(&SHARED) };
    static HAS_SOUGHT_A_SLOT: Cell<bool> = const { Cell::new(false) };
    static VACATE_AT_EXIT: ReleaseOnExit = const { ReleaseOnExit };
}

struct ReleaseOnExit;

impl Drop for ReleaseOnExit {
    fn drop(&mut self) {
        SLOT.replace(&SHARED).taken.store(false, Release);
    }
}

#[inline]
pub(super) fn add(field: Field, amount: usize) {
    match SLOT.try_with(Cell::get) {
        Ok(counters) if !ptr::eq(counters, &SHARED) => counters.add(field, amount),
        _ => add_without_a_slot(field, amount),
    }
}

#[cold]
fn add_without_a_slot(field: Field, amount: usize) {
    if !HAS_SOUGHT_A_SLOT.replace(true)
        && VACATE_AT_EXIT.try_with(|_| ()).is_ok()
        && let Some(index) = OWNED.iter().position(|counters| !counters.taken.swap(true, Acquire))
    {
        OWNED_EVER_USED.fetch_max(index + 1, Release);
        SLOT.set(&OWNED[index]);
    }
    SLOT.get().fields[field as usize].fetch_add(amount as u64, Release);
}

/// The sum over all threads.
pub(super) fn total(field: Field) -> i64 {
    let all = OWNED[..OWNED_EVER_USED.load(Acquire)].iter().chain([&SHARED]);
    all.map(|counters| counters.fields[field as usize].load(Acquire)).fold(0, u64::wrapping_add)
        as i64
}

/// The bytes and the blocks that are live.
pub(super) fn live() -> (i64, i64) {
    let (bytes_freed, blocks_freed) = (total(Field::BytesFreed), total(Field::BlocksFreed));
    (
        total(Field::BytesAllocated).wrapping_sub(bytes_freed),
        total(Field::BlocksAllocated).wrapping_sub(blocks_freed),
    )
}

/// How many blocks the first thread to allocate, the main one, has ever allocated.
pub(super) fn main_thread_allocations() -> u64 {
    OWNED[0].fields[Field::BlocksAllocated as usize].load(Acquire)
}

/// How many running threads have allocated.
pub(super) fn allocating_threads() -> usize {
    OWNED.iter().filter(|counters| counters.taken.load(Acquire)).count()
}
