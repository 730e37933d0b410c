//! The counting global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::{black_box, cold_path};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU8};

use leakgate_probe::{arena, private};

use super::os;
use super::record::{self, Space, Taken};
use super::thread_counters::{self, Field, ThreadCounters};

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
    /// Check each free against the blocks that the runner watches.
    Watches = 4,
    /// Keep each block with its stack.
    Record = 8,
    /// Ask whether to record, before the first block is given out.
    Decide = 16,
    /// Return the arena's blocks to the arena.
    Arena = 32,
    /// Overwrite each block as it is freed.
    Poison = 64,
}

static EXTRAS: AtomicU8 = AtomicU8::new(Extra::Decide as u8);

/// `malloc` maps a block of this size afresh, and writing zeros would make it all resident.
const FRESH_FROM: usize = 32 << 20;

impl Extra {
    #[inline]
    pub fn switch_on(self) {
        if EXTRAS.load(Acquire) & self as u8 == 0 {
            ThreadCounters::ask_for_more();
            EXTRAS.fetch_or(self as u8, Release);
        }
    }

    pub fn switch_off(self) {
        EXTRAS.fetch_and(!(self as u8), Release);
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

/// Follows the highest level of the Rust heap, for as long as it lives.
pub struct HeapPeak(());

impl HeapPeak {
    pub fn start() -> Self {
        reset_peak();
        Self(())
    }

    pub fn rise(&self) -> u64 {
        peak_rise().unsigned_abs()
    }
}

impl Drop for HeapPeak {
    fn drop(&mut self) {
        Extra::Peak.switch_off();
    }
}

/// As a float it is huge or not a number, and as a pointer it is not valid.
const POISON: u8 = 0xfd;
/// Writing all of a large block would cost more than the work that it was made for.
const POISONED_BYTES_MAX: usize = 64 << 10;

/// From now on, a read through a dangling pointer gives nonsense, whether or not the block is reused.
pub fn poison_freed_blocks() {
    Extra::Poison.switch_on();
}

impl<A: GlobalAlloc> Heap<A> {
    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    #[inline(never)]
    unsafe fn allocate_with_extras(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        if private::is_untracked() {
            Extra::Arena.switch_on();
            return if is_zeroed {
                arena::allocate_zeroed(layout)
            } else {
                arena::allocate(layout)
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            let block = unhooked(|| match is_zeroed {
                true => self.inner.alloc_zeroed(layout),
                false => self.inner.alloc(layout),
            });
            self.count_new(block, layout.size(), if is_zeroed { layout.size() } else { 0 }, None)
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[inline(never)]
    unsafe fn free_with_extras(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a live block with the layout that it was made with.
        unsafe {
            if arena::owns(block) {
                return arena::free(block, layout);
            }
            if Extra::Record.is_on() {
                record::block_ends(Space::Heap, block as usize, || layout.size());
            }
            self.extras_before_freeing(block, layout.size());
            if Extra::Poison.is_on() {
                block.write_bytes(POISON, layout.size().min(POISONED_BYTES_MAX));
                // Or the compiler drops the write, as nothing may read it.
                black_box(block);
            }
            count_freed(thread_counters::add, layout.size());
            unhooked(|| self.inner.dealloc(block, layout));
        }
    }

    /// The first `set` bytes have their contents.
    ///
    /// # Safety
    /// `block` is null, or live and from the inner allocator.
    #[inline]
    unsafe fn count_new(
        &self,
        block: *mut u8,
        bytes: usize,
        set: usize,
        resized: Option<Taken>,
    ) -> *mut u8 {
        if !block.is_null() {
            count_allocated(thread_counters::add, bytes);
            // SAFETY: the caller's promise.
            unsafe { self.extras_after_allocating(block, bytes) };
            if Extra::Record.is_on() {
                if set < bytes && bytes < FRESH_FROM && record::is_on() {
                    // A pointer that an earlier block left here would pass for an owner.
                    // SAFETY: this part is in the block, and has no contents yet.
                    unsafe { block.add(set).write_bytes(0, bytes - set) };
                }
                private::tracked(|| {
                    record::block_starts(Space::Heap, block as usize, bytes, resized)
                });
            }
        }
        block
    }

    /// # Safety
    /// `block` is live and from the inner allocator.
    #[inline]
    unsafe fn extras_after_allocating(&self, block: *mut u8, bytes: usize) {
        if Extra::Decide.is_on() {
            EXTRAS.fetch_and(!(Extra::Decide as u8), Relaxed);
            record::decide();
        }
        if self.is_malloc && Extra::Chunks.is_on() {
            // SAFETY: the block is a live `malloc` chunk.
            thread_counters::add(Field::ChunkBytesAllocated, unsafe { os::chunk_bytes(block) });
        }
        if Extra::Peak.is_on() {
            PEAK_RISE.fetch_max(RISE.fetch_add(bytes as i64, Relaxed) + bytes as i64, Relaxed);
        }
    }

    /// # Safety
    /// `block` is live and from the inner allocator.
    #[inline]
    unsafe fn extras_before_freeing(&self, block: *mut u8, bytes: usize) {
        if self.is_malloc && Extra::Chunks.is_on() {
            // SAFETY: the block is a live `malloc` chunk.
            thread_counters::add(Field::ChunkBytesFreed, unsafe { os::chunk_bytes(block) });
        }
        if Extra::Peak.is_on() {
            RISE.fetch_sub(bytes as i64, Relaxed);
        }
        if Extra::Watches.is_on() {
            super::block_watch::heap_block_ends(block as u64);
        }
    }
}

/// The inner allocator's own calls of `malloc` and `mmap` are not the program's.
#[inline]
fn unhooked<T>(work: impl FnOnce() -> T) -> T {
    if record::is_intercepting() { private::untracked(work) } else { work() }
}

#[inline]
fn count_allocated(add: impl Fn(Field, usize), bytes: usize) {
    add(Field::BytesAllocated, bytes);
    add(Field::BlocksAllocated, 1);
}

#[inline]
fn count_freed(add: impl Fn(Field, usize), bytes: usize) {
    add(Field::BytesFreed, bytes);
    add(Field::BlocksFreed, 1);
}

// SAFETY: every block comes from the inner allocator or the arena, with the caller's layout, and
// its address sends it back to the same one. Once the arena is in use, every free takes the slow path.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(counters) = ThreadCounters::for_fast_path().filter(|_| !private::is_untracked())
        else {
            cold_path();
            // SAFETY: the caller keeps the contract of `alloc`.
            return unsafe { self.allocate_with_extras(layout, false) };
        };
        // SAFETY: as above.
        let block = unsafe { self.inner.alloc(layout) };
        if !block.is_null() {
            count_allocated(|field, amount| counters.add(field, amount), layout.size());
        }
        block
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        unsafe { self.allocate_with_extras(layout, true) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(counters) = ThreadCounters::for_fast_path() else {
            cold_path();
            // SAFETY: the caller keeps the contract of `dealloc`.
            return unsafe { self.free_with_extras(block, layout) };
        };
        count_freed(|field, amount| counters.add(field, amount), layout.size());
        // SAFETY: as above.
        unsafe { self.inner.dealloc(block, layout) };
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block with its layout, and it stays live on failure.
        unsafe {
            if arena::owns(block) {
                return arena::resize(block, layout, bytes);
            }
            self.extras_before_freeing(block, layout.size());
            let take = || record::take_block(Space::Heap, block as usize, || layout.size());
            let old = Extra::Record.is_on().then(take).flatten();
            let moved = unhooked(|| self.inner.realloc(block, layout, bytes));
            if moved.is_null() {
                record::put_back(old);
                self.extras_after_allocating(block, layout.size());
            } else {
                self.count_new(moved, bytes, layout.size(), old);
                count_freed(thread_counters::add, layout.size());
            }
            moved
        }
    }
}
