//! The Rust heap's counters, a set for each thread so that counting shares no cache line.
//!
//! Every counter only rises. A reader takes the frees first and the allocations second, so work on
//! other threads can make a reading too high but never too low, and floors stay true.

use std::cell::Cell;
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
struct Tally {
    fields: [AtomicU64; 6],
    taken: AtomicBool,
}

impl Tally {
    const fn new() -> Self {
        Self { fields: [const { AtomicU64::new(0) }; 6], taken: AtomicBool::new(false) }
    }
}

/// A thread that ends leaves its counts in place, and the next one adds to them.
static OWNED: [Tally; 256] = [const { Tally::new() }; 256];
static OWNED_EVER_USED: AtomicUsize = AtomicUsize::new(0);
/// For threads that found none free, and for those that have given theirs up.
static SHARED: Tally = Tally::new();

thread_local! {
    static SEAT: Cell<Option<&'static Tally>> = const { Cell::new(None) };
    static HAS_SOUGHT_A_SEAT: Cell<bool> = const { Cell::new(false) };
    static VACATE_AT_EXIT: Vacate = const { Vacate };
}

struct Vacate;

impl Drop for Vacate {
    fn drop(&mut self) {
        if let Some(tally) = SEAT.take() {
            tally.taken.store(false, Release);
        }
    }
}

/// Adds `bytes` to one field, and one block to another.
#[inline(always)]
fn add(field: Field, bytes: usize, blocks_field: Option<Field>) {
    // Unlike `get`, `try_with` is always inlined into a user's crate.
    let Ok(Some(tally)) = SEAT.try_with(Cell::get) else {
        return add_without_a_seat(field, bytes, blocks_field);
    };
    let raise = |field: Field, amount: usize| {
        // Only this thread writes here, so no locked instruction is needed.
        let counter = &tally.fields[field as usize];
        counter.store(counter.load(Relaxed).wrapping_add(amount as u64), Release);
    };
    raise(field, bytes);
    blocks_field.inspect(|&field| raise(field, 1));
}

#[cold]
#[inline(never)]
fn add_without_a_seat(field: Field, bytes: usize, blocks_field: Option<Field>) {
    if !HAS_SOUGHT_A_SEAT.replace(true)
        && VACATE_AT_EXIT.try_with(|_| ()).is_ok()
        && let Some(index) = OWNED.iter().position(|tally| !tally.taken.swap(true, Acquire))
    {
        OWNED_EVER_USED.fetch_max(index + 1, Release);
        SEAT.set(Some(&OWNED[index]));
    }
    let fields = &SEAT.get().unwrap_or(&SHARED).fields;
    fields[field as usize].fetch_add(bytes as u64, Release);
    blocks_field.map(|field| fields[field as usize].fetch_add(1, Release));
}

#[inline]
pub(super) fn add_allocated(bytes: usize) {
    add(Field::BytesAllocated, bytes, Some(Field::BlocksAllocated));
}

#[inline]
pub(super) fn add_freed(bytes: usize) {
    add(Field::BytesFreed, bytes, Some(Field::BlocksFreed));
}

pub(super) fn add_chunk_allocated(bytes: usize) {
    add(Field::ChunkBytesAllocated, bytes, None);
}

pub(super) fn add_chunk_freed(bytes: usize) {
    add(Field::ChunkBytesFreed, bytes, None);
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
