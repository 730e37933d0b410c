//! Counts the interpreter's live blocks as they come and go.
//!
//! `sys.getallocatedblocks` gives the same number by walking every pool, which with PyTorch
//! imported takes longer than a small program does.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use leakgate_track::python::api::{Gil, Raw, api};

static LIVE: AtomicI64 = AtomicI64::new(0);

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is the C heap.
const DOMAINS: [std::ffi::c_int; 2] = [1, 2];

/// `PyMemAllocatorEx`.
#[repr(C)]
pub(super) struct Allocator {
    context: *mut c_void,
    malloc: unsafe extern "C" fn(Raw, usize) -> Raw,
    calloc: unsafe extern "C" fn(Raw, usize, usize) -> Raw,
    realloc: unsafe extern "C" fn(Raw, Raw, usize) -> Raw,
    free: unsafe extern "C" fn(Raw, Raw),
}

fn counted(block: Raw) -> Raw {
    LIVE.fetch_add(i64::from(!block.is_null()), Relaxed);
    block
}

unsafe extern "C" fn malloc(inner: Raw, bytes: usize) -> Raw {
    // SAFETY: the context of each of these four is the allocator that it stands in for.
    counted(unsafe { ((*inner.cast::<Allocator>()).malloc)(context_of(inner), bytes) })
}

unsafe extern "C" fn calloc(inner: Raw, count: usize, bytes: usize) -> Raw {
    // SAFETY: as for `malloc`.
    counted(unsafe { ((*inner.cast::<Allocator>()).calloc)(context_of(inner), count, bytes) })
}

unsafe extern "C" fn realloc(inner: Raw, block: Raw, bytes: usize) -> Raw {
    // SAFETY: as for `malloc`.
    let moved = unsafe { ((*inner.cast::<Allocator>()).realloc)(context_of(inner), block, bytes) };
    if block.is_null() { counted(moved) } else { moved }
}

unsafe extern "C" fn free(inner: Raw, block: Raw) {
    LIVE.fetch_sub(i64::from(!block.is_null()), Relaxed);
    // SAFETY: as for `malloc`.
    unsafe { ((*inner.cast::<Allocator>()).free)(context_of(inner), block) }
}

/// # Safety
/// `allocator` points to one.
unsafe fn context_of(allocator: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe { (*allocator.cast::<Allocator>()).context }
}

/// Once in a process. `live` is how many blocks there are now.
pub(super) fn start_counting(_: &Gil, live: i64) {
    LIVE.store(live, Relaxed);
    for domain in DOMAINS {
        let inner = Box::leak(Box::<Allocator>::new_uninit()).as_mut_ptr();
        let mut ours = Allocator { context: inner.cast(), malloc, calloc, realloc, free };
        // SAFETY: the first call fills `inner`, which is never freed. The second copies `ours`, and
        // a running interpreter allows that of an allocator which passes each call on.
        unsafe {
            (api().PyMem_GetAllocator)(domain, inner.cast());
            (api().PyMem_SetAllocator)(domain, (&raw mut ours).cast());
        }
    }
}

pub(super) fn live() -> i64 {
    LIVE.load(Relaxed)
}
