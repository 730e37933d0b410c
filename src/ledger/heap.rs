//! The counting global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::cold_path;
use std::sync::atomic::{AtomicI64, AtomicU8, Ordering::Relaxed};

use super::{os, record, tally};
use crate::probe::{arena, private};

/// The global allocator that leakgate counts the Rust heap with.
///
/// Install it once in each test binary:
///
/// ```
/// #[global_allocator]
/// static HEAP: leakgate::Heap = leakgate::Heap::new();
/// ```
#[derive(Debug)]
pub struct Heap<A = System> {
    inner: A,
    /// Whether each block is one `malloc` chunk, whose true size can be asked for.
    is_malloc: bool,
}

impl Heap {
    /// Counts the system allocator.
    pub const fn new() -> Self {
        Self { inner: System, is_malloc: true }
    }
}

impl Default for Heap {
    fn default() -> Self {
        Self::new()
    }
}

impl<A> Heap<A> {
    /// Counts another allocator.
    pub const fn wrap(inner: A) -> Self {
        Self { inner, is_malloc: false }
    }
}

/// Work beyond counting. Until one is switched on, they cost one branch together.
#[derive(Clone, Copy)]
pub(super) enum Extra {
    /// Count the `malloc` chunks under the blocks, to take them out of the C heap.
    Chunks = 1,
    /// Follow the highest level, through a counter that all threads share.
    Peak = 2,
    /// Notice the end of blocks that the runner has tied to storages.
    #[cfg(feature = "full")]
    Ties = 4,
    /// Keep each block with its stack.
    Record = 8,
    /// Ask whether to record, before the first block is given out.
    Decide = 16,
}

static EXTRAS: AtomicU8 = AtomicU8::new(Extra::Decide as u8);

/// `malloc` maps a block of this size afresh, and writing zeros would make it all resident.
const FRESH_FROM: usize = 32 << 20;

impl Extra {
    pub fn switch_on(self) {
        EXTRAS.fetch_or(self as u8, Relaxed);
    }

    #[inline]
    pub fn is_on(self) -> bool {
        EXTRAS.load(Relaxed) & self as u8 != 0
    }
}

/// Bytes allocated less bytes freed since [`reset_peak`], and the highest that has been.
static RISE: AtomicI64 = AtomicI64::new(0);
static PEAK_RISE: AtomicI64 = AtomicI64::new(0);

pub(super) fn reset_peak() {
    Extra::Peak.switch_on();
    RISE.store(0, Relaxed);
    PEAK_RISE.store(0, Relaxed);
}

pub(super) fn peak_rise() -> i64 {
    PEAK_RISE.load(Relaxed)
}

impl<A> Heap<A> {
    /// The first `set` bytes have their contents.
    ///
    /// # Safety
    /// `block` is null, or live and from the inner allocator.
    #[inline]
    unsafe fn count_new(&self, block: *mut u8, bytes: usize, set: usize) -> *mut u8 {
        if !block.is_null() {
            tally::add_allocated(bytes);
            if EXTRAS.load(Relaxed) != 0 {
                cold_path();
                // SAFETY: the caller's promise.
                unsafe { self.extras_after_allocating(block, bytes, set) };
            }
        }
        block
    }

    /// # Safety
    /// `block` is live and from the inner allocator.
    #[inline(never)]
    unsafe fn extras_after_allocating(&self, block: *mut u8, bytes: usize, set: usize) {
        if Extra::Decide.is_on() {
            EXTRAS.fetch_and(!(Extra::Decide as u8), Relaxed);
            record::decide();
        }
        if Extra::Record.is_on() {
            if set < bytes && bytes < FRESH_FROM {
                // A pointer that an earlier block left here would pass for an owner.
                // SAFETY: this part is in the block, and has no contents yet.
                unsafe { block.add(set).write_bytes(0, bytes - set) };
            }
            record::heap_block_starts(block as usize, bytes);
        }
        if self.is_malloc && Extra::Chunks.is_on() {
            // SAFETY: the block is a live `malloc` chunk.
            tally::add_chunk_allocated(unsafe { os::chunk_bytes(block) });
        }
        if Extra::Peak.is_on() {
            PEAK_RISE.fetch_max(RISE.fetch_add(bytes as i64, Relaxed) + bytes as i64, Relaxed);
        }
    }

    /// # Safety
    /// `block` is live and from the inner allocator.
    #[inline(never)]
    unsafe fn extras_before_freeing(&self, block: *mut u8, bytes: usize) {
        if Extra::Record.is_on() {
            record::heap_block_ends(block as usize);
        }
        if self.is_malloc && Extra::Chunks.is_on() {
            // SAFETY: the block is a live `malloc` chunk.
            tally::add_chunk_freed(unsafe { os::chunk_bytes(block) });
        }
        if Extra::Peak.is_on() {
            RISE.fetch_sub(bytes as i64, Relaxed);
        }
        #[cfg(feature = "full")]
        if Extra::Ties.is_on() {
            super::tie::heap_block_ends(block as u64);
        }
    }
}

// SAFETY: every block comes from the inner allocator or the arena, with the caller's layout, and
// its address sends it back to the same one.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if private::is_unseen() {
            cold_path();
            return arena::allocate(layout);
        }
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { self.count_new(self.inner.alloc(layout), layout.size(), 0) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if private::is_unseen() {
            return arena::allocate_zeroed(layout);
        }
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        unsafe { self.count_new(self.inner.alloc_zeroed(layout), layout.size(), layout.size()) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a live block with the layout that it was made with.
        unsafe {
            if arena::owns(block) {
                cold_path();
                return arena::free(block, layout);
            }
            if EXTRAS.load(Relaxed) != 0 {
                cold_path();
                self.extras_before_freeing(block, layout.size());
            }
            tally::add_freed(layout.size());
            self.inner.dealloc(block, layout);
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block with its layout, and it stays live on failure.
        unsafe {
            if arena::owns(block) {
                return arena::resize(block, layout, bytes);
            }
            if EXTRAS.load(Relaxed) != 0 {
                self.extras_before_freeing(block, layout.size());
            }
            let moved = self.inner.realloc(block, layout, bytes);
            if moved.is_null() {
                self.extras_after_allocating(block, layout.size(), layout.size());
            } else {
                self.count_new(moved, bytes, layout.size());
                tally::add_freed(layout.size());
            }
            moved
        }
    }
}
