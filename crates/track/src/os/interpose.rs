//! Linux: the functions that a preloaded library exports in place of libc's.
//!
//! Each passes a call straight on, unless the tracker has to see it. Then it goes through a hook.

use std::ffi::CStr;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::hooks::{self, Call, Function};
use crate::record::{self, Space, sampling};

pub struct Export {
    name: &'static CStr,
    call: Option<Call>,
    /// The next definition in the loader's order, and the index of its hook.
    next: AtomicUsize,
    hook: AtomicUsize,
}

impl Export {
    /// With no `call`, the tracker never sees it.
    pub const fn new(name: &'static CStr, call: Option<Call>) -> Self {
        Self { name, call, next: AtomicUsize::new(0), hook: AtomicUsize::new(0) }
    }

    /// A lookup clears the error that `dlerror` would give, so all should be done at the start.
    /// False in a call of `calloc` by `dlsym` itself, which does without.
    #[cold]
    pub fn resolve(&self) -> bool {
        static IS_RESOLVING: AtomicBool = AtomicBool::new(false);
        if IS_RESOLVING.swap(true, Acquire) && self.call.is_some_and(Call::is_of_malloc) {
            return false;
        }
        // SAFETY: the name is a C string.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize;
        let hook = self.call.and_then(|call| hooks::index_for(call, next, false));
        self.hook.store(hook.unwrap_or(0), Relaxed);
        self.next.store(next, Release);
        IS_RESOLVING.store(false, Release);
        next != 0
    }

    pub fn next(&self) -> usize {
        self.next.load(Acquire)
    }

    /// `call` is the one that it was made with, as a constant.
    ///
    /// # Safety
    /// The arguments are right for the function.
    #[inline(always)]
    pub unsafe fn call(&self, call: Option<Call>, arguments: [usize; 6]) -> usize {
        if self.next.load(Acquire) == 0 && !self.resolve() {
            return 0;
        }
        // SAFETY: the caller's promise.
        unsafe { sample(call, self.next.load(Relaxed), self.hook.load(Relaxed), arguments) }
    }
}

/// Calls `function`, or the hook with this index if the tracker has to see the call.
///
/// # Safety
/// The arguments are right for the function.
#[inline(always)]
pub(super) unsafe fn sample(
    call: Option<Call>,
    function: usize,
    hook: usize,
    [a, b, c, d, e, f]: [usize; 6],
) -> usize {
    let (d, e, f) = if call.is_some_and(Call::is_of_malloc) { (0, 0, 0) } else { (d, e, f) };
    // SAFETY: the caller's promise.
    let plain = move || unsafe { mem::transmute::<usize, Function>(function)(a, b, c, d, e, f) };
    // SAFETY: the same.
    let tracked = move || unsafe { hooks::track(hook, [a, b, c, d, e, f]) };
    let new = move || {
        let block = plain();
        if sampling::may_be_tracked(block) {
            forget_stale(block);
        }
        block
    };
    match call {
        Some(Call::Malloc) => sampling::allocate(a, None, new, tracked),
        Some(Call::Calloc) => sampling::allocate(a.wrapping_mul(b), None, new, tracked),
        Some(Call::Memalign) => sampling::allocate(b, None, new, tracked),
        Some(Call::PosixMemalign) => sampling::allocate(c, None, plain, tracked),
        Some(Call::Realloc) => sampling::allocate(b, Some(a), new, tracked),
        Some(Call::Free) if sampling::may_be_tracked(a) => tracked(),
        Some(Call::Free) => sampling::in_allocator(plain),
        Some(_) if !sampling::is_in_allocator() => tracked(),
        _ => plain(),
    }
}

/// A block at this address has been freed by a call that no hook saw, such as jemalloc's `sdallocx`.
#[cold]
fn forget_stale(block: usize) {
    if sampling::is_on() && hooks::has_thread_locals() {
        hooks::keeping_errno(|| record::block_ends(Space::Malloc, block, || 0));
    }
}
