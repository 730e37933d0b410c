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
pub(super) struct Tally {
    fields: [AtomicU64; 6],
    taken: AtomicBool,
    /// Counting here is not all that an allocation needs.
    needs_more: AtomicBool,
}

impl Tally {
    const fn new(needs_more: bool) -> Self {
        let (taken, needs_more) = (AtomicBool::new(false), AtomicBool::new(needs_more));
        Self { fields: [const { AtomicU64::new(0) }; 6], taken, needs_more }
    }

    /// This thread's own, while counting is all there is to do.
    #[inline]
    pub fn if_enough() -> Option<&'static Self> {
        // Unlike `get`, `try_with` is always inlined into a user's crate.
        SEAT.try_with(Cell::get).ok().filter(|tally| !tally.needs_more.load(Relaxed))
    }

    /// From now on, [`Self::if_enough`] gives none.
    pub fn ask_for_more() {
        OWNED.iter().for_each(|tally| tally.needs_more.store(true, Relaxed));
    }

    /// Only one thread writes here, so no locked instruction is needed.
    #[inline]
    pub fn add(&self, field: Field, amount: usize) {
        let counter = &self.fields[field as usize];
        counter.store(counter.load(Relaxed).wrapping_add(amount as u64), Release);
    }
}

/// A thread that ends leaves its counts in place, and the next one adds to them.
static OWNED: [Tally; 256] = [const { Tally::new(false) }; 256];
static OWNED_EVER_USED: AtomicUsize = AtomicUsize::new(0);
/// For threads that found none free, and for those that have given theirs up.
static SHARED: Tally = Tally::new(true);

thread_local! {
    static SEAT: Cell<&'static Tally> = const { Cell::new(&SHARED) };
    static HAS_SOUGHT_A_SEAT: Cell<bool> = const { Cell::new(false) };
    static VACATE_AT_EXIT: Vacate = const { Vacate };
}

struct Vacate;

impl Drop for Vacate {
    fn drop(&mut self) {
        SEAT.replace(&SHARED).taken.store(false, Release);
    }
}

#[inline]
pub(super) fn add(field: Field, amount: usize) {
    match SEAT.try_with(Cell::get) {
        Ok(tally) if !ptr::eq(tally, &SHARED) => tally.add(field, amount),
        _ => add_without_a_seat(field, amount),
    }
}

#[cold]
fn add_without_a_seat(field: Field, amount: usize) {
    if !HAS_SOUGHT_A_SEAT.replace(true)
        && VACATE_AT_EXIT.try_with(|_| ()).is_ok()
        && let Some(index) = OWNED.iter().position(|tally| !tally.taken.swap(true, Acquire))
    {
        OWNED_EVER_USED.fetch_max(index + 1, Release);
        SEAT.set(&OWNED[index]);
    }
    SEAT.get().fields[field as usize].fetch_add(amount as u64, Release);
}

/// The sum over all threads.
pub(super) fn total(field: Field) -> i64 {
    let tallies = OWNED[..OWNED_EVER_USED.load(Acquire)].iter().chain([&SHARED]);
    tallies.map(|tally| tally.fields[field as usize].load(Acquire)).fold(0, u64::wrapping_add)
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
pub(super) fn seated_threads() -> usize {
    OWNED.iter().filter(|tally| tally.taken.load(Acquire)).count()
}
