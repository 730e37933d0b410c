//! The private mapping that the harness and the simulator allocate from.
//!
//! Blocks come in powers of two, each size with a free list. One address range holds them all, so
//! a block can be freed on any thread at any time and still find its way back.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::mapping;

const BLOCK_MIN: usize = 16;
/// From this size, a free block's pages go back to the system.
const DISCARD_FROM: usize = 4 << 20;

static START: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);

static WANTED: AtomicUsize = AtomicUsize::new(mapping::SPARSE_BYTES_MAX);

/// Guards the two below. `Mutex` allocates on some systems, so it cannot be used here.
static LOCKED: AtomicBool = AtomicBool::new(false);
static UNTOUCHED_FROM: AtomicUsize = AtomicUsize::new(0);
static FREE_LISTS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];

#[inline]
pub fn owns(block: *mut u8) -> bool {
    let length = LENGTH.load(Acquire);
    (block as usize).wrapping_sub(START.load(Relaxed)) < length
}

fn block_bytes(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(BLOCK_MIN).next_power_of_two()
}

fn free_list(bytes: usize) -> &'static AtomicUsize {
    &FREE_LISTS[bytes.trailing_zeros() as usize]
}

pub fn locked<T>(work: impl FnOnce() -> T) -> T {
    while LOCKED.swap(true, Acquire) {
        std::thread::yield_now();
    }
    let result = work();
    LOCKED.store(false, Release);
    result
}

/// For a forked child, in which the lock's holder is gone. Each change under the lock is one store.
pub fn unlock_after_fork() {
    LOCKED.store(false, Release);
}

/// Has it take no more address space than this. Call it before the first allocation.
pub fn limit(bytes: usize) {
    WANTED.store(bytes, Relaxed);
}

pub fn whole_range() -> std::ops::Range<usize> {
    START.load(Relaxed)..START.load(Relaxed) + LENGTH.load(Relaxed)
}

/// The bytes that have never been given out.
pub fn room() -> usize {
    LENGTH.load(Relaxed) - used_range().len()
}

/// The part that has ever been given out.
pub fn used_range() -> std::ops::Range<usize> {
    START.load(Relaxed)..UNTOUCHED_FROM.load(Relaxed)
}

#[inline(never)]
pub fn allocate(layout: Layout) -> *mut u8 {
    let bytes = block_bytes(layout);
    locked(|| {
        let head = free_list(bytes).load(Relaxed);
        if head == 0 {
            return carve(bytes);
        }
        // SAFETY: `free` wrote the next link at the start of this block.
        free_list(bytes).store(unsafe { *(head as *const usize) }, Relaxed);
        head as *mut u8
    })
}

fn carve(bytes: usize) -> *mut u8 {
    if LENGTH.load(Relaxed) == 0 {
        let lengths = (0..12).map(|halvings| WANTED.load(Relaxed) >> halvings);
        let mut ranges =
            lengths.filter_map(|length| Some((mapping::map(length)? as usize, length)));
        let (start, length) = ranges.next().unwrap_or((0, 0));
        START.store(start, Relaxed);
        UNTOUCHED_FROM.store(start, Relaxed);
        LENGTH.store(length, Release);
    }
    let block = UNTOUCHED_FROM.load(Relaxed).next_multiple_of(bytes);
    if block.saturating_add(bytes) > START.load(Relaxed) + LENGTH.load(Relaxed) {
        return ptr::null_mut();
    }
    UNTOUCHED_FROM.store(block + bytes, Relaxed);
    block as *mut u8
}

pub fn allocate_zeroed(layout: Layout) -> *mut u8 {
    let block = allocate(layout);
    if !block.is_null() {
        // SAFETY: the block is at least this long.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    block
}

/// # Safety
/// `block` is live, and was made here with `layout`.
#[inline(never)]
pub unsafe fn free(block: *mut u8, layout: Layout) {
    let bytes = block_bytes(layout);
    if bytes >= DISCARD_FROM {
        // SAFETY: the block is aligned to its size, so these are whole pages, and nobody owns them.
        unsafe { mapping::discard(block as u64, bytes) };
    }
    locked(|| {
        // SAFETY: every block has the size and the alignment of a link.
        unsafe { block.cast::<usize>().write(free_list(bytes).load(Relaxed)) };
        free_list(bytes).store(block as usize, Relaxed);
    });
}

/// # Safety
/// As for `GlobalAlloc::realloc`, of a block made here.
pub unsafe fn resize(block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
    // SAFETY: the caller's promise covers the new size, the old block and its layout.
    unsafe {
        let resized = Layout::from_size_align_unchecked(bytes, layout.align());
        if block_bytes(resized) == block_bytes(layout) {
            return block;
        }
        let moved = allocate(resized);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
            free(block, layout);
        }
        moved
    }
}

/// The global allocator of a library that is loaded into other people's programs. It keeps the
/// library's memory off the C heap, which may be being counted.
pub struct Global;

// SAFETY: the arena gives blocks of the layout that is asked for.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a live block with its layout.
        unsafe { free(block, layout) }
    }
}
