//! Hooks Python's own allocator, whichever that is.

use std::ffi::c_int;

use leakgate_probe::private::untracked;

use super::{free_lists, function};
use crate::record::{self, Space, sampling};

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is `malloc`.
const DOMAINS: [(c_int, Space); 2] =
    [(1, Space::Python { is_object: false }), (2, Space::Python { is_object: true })];

/// `PyMemAllocatorEx`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: usize,
    malloc: unsafe extern "C" fn(usize, usize) -> usize,
    calloc: unsafe extern "C" fn(usize, usize, usize) -> usize,
    realloc: unsafe extern "C" fn(usize, usize, usize) -> usize,
    free: unsafe extern "C" fn(usize, usize),
}

const HOOKS: Allocator = Allocator { context: 0, malloc, calloc, realloc, free };
const SAMPLING_HOOKS: Allocator = Allocator { malloc: malloc_sampled, free: free_sampled, ..HOOKS };
const RAW_DOMAIN: c_int = 0;

/// The context of our functions. It is never freed, since another hook may have wrapped ours.
struct Wrapped(Allocator, Space);

type Access = unsafe extern "C" fn(c_int, *mut Allocator);

/// It must be made and dropped under the GIL.
pub struct AllocatorHooks {
    get: Access,
    set: Access,
    wrapped: [&'static Wrapped; 2],
}

impl AllocatorHooks {
    pub fn install() -> Option<Self> {
        // SAFETY: both functions have this type. A running interpreter allows an allocator that passes each call on.
        unsafe {
            let (get, set): (Access, Access) =
                (function(c"PyMem_GetAllocator")?, function(c"PyMem_SetAllocator")?);
            let mut raw = HOOKS;
            get(RAW_DOMAIN, &mut raw);
            let wrapped = DOMAINS.map(|(domain, space)| {
                let mut inner = HOOKS;
                get(domain, &mut inner);
                let has_own_pools = inner.malloc as usize != raw.malloc as usize;
                let hooks = if sampling::is_on() && has_own_pools { SAMPLING_HOOKS } else { HOOKS };
                let wrapped = &*untracked(|| Box::leak(Box::new(Wrapped(inner, space))));
                set(
                    domain,
                    &mut Allocator { context: std::ptr::from_ref(wrapped) as usize, ..hooks },
                );
                wrapped
            });
            // That costs more than sampling may.
            free_lists::bypass(!sampling::is_on());
            Some(Self { get, set, wrapped })
        }
    }

    fn is_outermost(&self, index: usize) -> bool {
        let mut present = HOOKS;
        // SAFETY: it only fills the struct.
        unsafe { (self.get)(DOMAINS[index].0, &mut present) };
        present.context == std::ptr::from_ref(self.wrapped[index]) as usize
    }
}

impl Drop for AllocatorHooks {
    fn drop(&mut self) {
        free_lists::bypass(false);
        for index in (0..DOMAINS.len()).filter(|&index| self.is_outermost(index)) {
            // SAFETY: this is the allocator that every block came from.
            unsafe { (self.set)(DOMAINS[index].0, &mut { self.wrapped[index].0 }) };
        }
    }
}

/// `resized` is the block that the new one replaces.
///
/// # Safety
/// `context` is one that [`AllocatorHooks::install`] has made.
#[inline(always)]
unsafe fn allocate(
    context: usize,
    bytes: usize,
    resized: Option<usize>,
    is_uninitialised: bool,
    call: impl Fn(&Allocator) -> usize + Copy,
) -> usize {
    // SAFETY: the caller's promise.
    let wrapped @ Wrapped(inner, _) = unsafe { &*(context as *const Wrapped) };
    let tracked = move || wrapped.track(bytes, resized, is_uninitialised, call);
    if sampling::is_on() {
        return sampling::allocate(bytes, resized, move || call(inner), tracked);
    }
    if record::is_intercepting() { apart(tracked) } else { call(inner) }
}

impl Wrapped {
    fn track(
        &self,
        bytes: usize,
        resized: Option<usize>,
        is_uninitialised: bool,
        call: impl Fn(&Allocator) -> usize,
    ) -> usize {
        let &Self(ref inner, space) = self;
        let old = resized.and_then(|block| record::take_block(space, block, || 0));
        match untracked(|| call(inner)) {
            0 => {
                record::put_back(old);
                0
            }
            block => {
                if is_uninitialised {
                    // SAFETY: the block is new.
                    unsafe { record::clear_new(block, bytes) };
                }
                record::block_starts(space, block, bytes, old);
                block
            }
        }
    }
}

/// Keeps the code of the sampled path small.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[inline(never)]
unsafe extern "C" fn malloc(context: usize, bytes: usize) -> usize {
    // SAFETY: Python gives each of these four our context, and arguments that suit the inner function.
    unsafe { allocate(context, bytes, None, true, move |it| (it.malloc)(it.context, bytes)) }
}

unsafe extern "C" fn calloc(context: usize, count: usize, bytes: usize) -> usize {
    let total = count.wrapping_mul(bytes);
    // SAFETY: as for `malloc`.
    unsafe {
        allocate(context, total, None, false, move |it| (it.calloc)(it.context, count, bytes))
    }
}

unsafe extern "C" fn realloc(context: usize, block: usize, bytes: usize) -> usize {
    // SAFETY: as for `malloc`.
    let call = move |it: &Allocator| unsafe { (it.realloc)(it.context, block, bytes) };
    // SAFETY: the same.
    unsafe { allocate(context, bytes, Some(block), false, call) }
}

#[inline(never)]
unsafe extern "C" fn free(context: usize, block: usize) {
    // SAFETY: as for `malloc`.
    unsafe {
        let Wrapped(inner, space) = &*(context as *const Wrapped);
        if !record::is_intercepting() || sampling::is_on() && !sampling::may_be_tracked(block) {
            return (inner.free)(inner.context, block);
        }
        apart(move || {
            record::block_ends(*space, block, || 0);
            untracked(|| (inner.free)(inner.context, block));
        })
    }
}

/// Most allocations of a Python program come this way, so it does the least that it can.
unsafe extern "C" fn malloc_sampled(context: usize, bytes: usize) -> usize {
    #[inline(never)]
    unsafe extern "C" fn choose(context: usize, bytes: usize) -> usize {
        // SAFETY: as for `malloc`.
        unsafe {
            let wrapped = &*(context as *const Wrapped);
            let call = move |it: &Allocator| (it.malloc)(it.context, bytes);
            let tracked = || wrapped.track(bytes, None, true, call);
            sampling::choose_small_object(bytes, || call(&wrapped.0), tracked)
        }
    }
    // SAFETY: as for `malloc`.
    unsafe {
        let Wrapped(inner, _) = &*(context as *const Wrapped);
        match bytes {
            1..=record::SMALL_OBJECT_MAX if sampling::skips_small_object(bytes) => {
                (inner.malloc)(inner.context, bytes)
            }
            1..=record::SMALL_OBJECT_MAX => choose(context, bytes),
            _ => malloc(context, bytes),
        }
    }
}

unsafe extern "C" fn free_sampled(context: usize, block: usize) {
    // SAFETY: as for `malloc`.
    unsafe {
        let Wrapped(inner, _) = &*(context as *const Wrapped);
        if sampling::may_be_tracked(block) {
            free(context, block)
        } else {
            (inner.free)(inner.context, block)
        }
    }
}
