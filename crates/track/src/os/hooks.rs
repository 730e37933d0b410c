//! Linux: the functions that stand in for `malloc`, `mmap`, `open` and the like, and tell the tracker.
//!
//! All of those take and return integers in registers, so one signature passes any of them on.

use std::ffi::{CStr, c_int};
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use leakgate_probe::private::{is_untracked, untracked};

use crate::record::{self, Space, sampling};

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Malloc,
    Calloc,
    /// Its size is its second argument.
    Memalign,
    PosixMemalign,
    Realloc,
    Free,
    Mmap,
    Mremap,
    Munmap,
    StartThread,
    JoinThread,
    /// It returns a descriptor.
    Open,
    Fcntl,
    Fopen,
    Opendir,
    /// It writes two descriptors through the argument with this index.
    OpenPair(usize),
    /// libffi's call of a function by its address.
    Libffi,
}

impl Call {
    #[inline]
    pub fn is_of_malloc(self) -> bool {
        use Call::*;
        matches!(self, Malloc | Calloc | Memalign | PosixMemalign | Realloc | Free)
    }
}

pub(super) const FUNCTIONS: [(Call, &[&CStr]); 18] = [
    (Call::Malloc, &[c"malloc", c"valloc", c"pvalloc"]),
    (Call::Calloc, &[c"calloc"]),
    (Call::Memalign, &[c"memalign", c"aligned_alloc"]),
    (Call::PosixMemalign, &[c"posix_memalign"]),
    (Call::Realloc, &[c"realloc"]),
    (Call::Free, &[c"free", c"cfree", c"free_sized", c"free_aligned_sized"]),
    (Call::Mmap, &[c"mmap", c"mmap64"]),
    (Call::Mremap, &[c"mremap"]),
    (Call::Munmap, &[c"munmap"]),
    (Call::StartThread, &[c"pthread_create"]),
    (Call::JoinThread, &[c"pthread_join"]),
    (
        Call::Open,
        &[
            c"open",
            c"open64",
            c"openat",
            c"openat64",
            c"socket",
            c"accept",
            c"accept4",
            c"dup",
            c"eventfd",
            c"epoll_create1",
            c"memfd_create",
            c"shm_open",
            c"timerfd_create",
        ],
    ),
    (Call::Fcntl, &[c"fcntl", c"fcntl64"]),
    (Call::Fopen, &[c"fopen", c"fopen64"]),
    (Call::Opendir, &[c"opendir"]),
    (Call::OpenPair(0), &[c"pipe", c"pipe2"]),
    (Call::OpenPair(3), &[c"socketpair"]),
    (Call::Libffi, &[c"ffi_call"]),
];

/// C++'s `new` and `delete`: for one and for an array, and plain, sized, aligned and `nothrow`.
#[rustfmt::skip]
pub(super) const OPERATORS: [(Call, &[&CStr]); 2] = [
    (Call::Malloc, &[
        c"_Znwm", c"_ZnwmRKSt9nothrow_t", c"_ZnwmSt11align_val_t", c"_ZnwmSt11align_val_tRKSt9nothrow_t",
        c"_Znam", c"_ZnamRKSt9nothrow_t", c"_ZnamSt11align_val_t", c"_ZnamSt11align_val_tRKSt9nothrow_t",
    ]),
    (Call::Free, &[
        c"_ZdlPv", c"_ZdlPvm", c"_ZdlPvRKSt9nothrow_t", c"_ZdlPvSt11align_val_t",
        c"_ZdlPvmSt11align_val_t", c"_ZdlPvSt11align_val_tRKSt9nothrow_t",
        c"_ZdaPv", c"_ZdaPvm", c"_ZdaPvRKSt9nothrow_t", c"_ZdaPvSt11align_val_t",
        c"_ZdaPvmSt11align_val_t", c"_ZdaPvSt11align_val_tRKSt9nothrow_t",
    ]),
];

/// `operator new` throws, and a cancelled thread unwinds.
pub(super) type Function =
    unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

struct Target {
    call: Call,
    function: usize,
    /// It is the process's own allocator, so `malloc_usable_size` knows its blocks.
    is_global: bool,
}

/// A hook keeps its target for good, since a library may have copied the hook's address.
static TARGETS: [OnceLock<Target>; 128] = [const { OnceLock::new() }; 128];

macro_rules! hooks {
    ($($row:literal)*) => { [$(hooks!($row: 0 1 2 3 4 5 6 7)),*] };
    ($row:literal: $($column:literal)*) => { [$(hook::<{ 8 * $row + $column }>),*] };
}
static HOOKS: [[Function; 8]; 16] = hooks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

unsafe extern "C-unwind" fn hook<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    // SAFETY: the caller keeps the contract of the function that this hook was made for.
    unsafe { enter(INDEX, [a, b, c, d, e, f]) }
}

/// # Safety
/// The arguments are right for the target.
#[inline(never)]
unsafe fn enter(index: usize, arguments: [usize; 6]) -> usize {
    let target = TARGETS[index].get().expect("a hook is given out with its target");
    // SAFETY: the caller's promise.
    unsafe {
        match sampling::is_on() {
            true => super::interpose::sample(Some(target.call), target.function, index, arguments),
            false => track(index, arguments),
        }
    }
}

/// # Safety
/// The arguments are right for the target with this index.
#[inline(never)]
pub(super) unsafe fn track(index: usize, arguments: [usize; 6]) -> usize {
    let target = TARGETS[index].get().expect("an index is given out with its target");
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller's promise.
    unsafe {
        match record::is_intercepting() && has_thread_locals() {
            true => pass_on(target, arguments),
            false => mem::transmute::<usize, Function>(target.function)(a, b, c, d, e, f),
        }
    }
}

#[repr(align(64))]
struct Slot(AtomicUsize);
/// The threads that are in the middle of a use of the thread-locals.
static ENTERING: [Slot; 256] = [const { Slot(AtomicUsize::new(0)) }; 256];

/// For a forked child, in which they are gone.
pub fn forget_entering_threads() {
    ENTERING.iter().filter(|it| it.0.load(Relaxed) != 0).for_each(|it| it.0.store(0, Relaxed));
}

/// False in a call of `malloc` by the loader, which allocates a library's thread-locals at their
/// first use in each thread. That call reaches a hook in a preloaded library, and in a program that is
/// not position-independent.
pub fn has_thread_locals() -> bool {
    #[inline(never)]
    fn touch() {
        std::hint::black_box(is_untracked());
    }
    // SAFETY: no precondition.
    let thread = unsafe { libc::pthread_self() } as usize;
    let Slot(slot) =
        &ENTERING[((thread as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
    while let Err(other) = slot.compare_exchange(0, thread, Acquire, Relaxed) {
        if other == thread {
            return false;
        }
        std::thread::yield_now();
    }
    touch();
    slot.store(0, Release);
    true
}

/// `None` if every hook is taken.
pub(super) fn index_for(call: Call, function: usize, is_global: bool) -> Option<usize> {
    let mut targets =
        TARGETS.iter().map(|it| it.get_or_init(|| Target { call, function, is_global }));
    targets.position(|target| (target.call, target.function) == (call, function))
}

pub(super) fn hook_for(call: Call, function: usize, is_global: bool) -> Option<usize> {
    Some(HOOKS.as_flattened()[index_for(call, function, is_global)?] as usize)
}

pub(super) fn is_hook(function: usize) -> bool {
    HOOKS.as_flattened().iter().any(|&hook| hook as usize == function)
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each thread has an `errno`.
    unsafe {
        let error = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = error;
        result
    }
}

/// # Safety
/// The arguments are right for the target.
#[inline(never)]
unsafe fn pass_on(target: &Target, arguments: [usize; 6]) -> usize {
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller's promise.
    let call = |b| unsafe { mem::transmute::<usize, Function>(target.function)(a, b, c, d, e, f) };
    // An allocator's own calls of `malloc` and `mmap` are not the program's.
    let allocate = || untracked(|| call(b));
    let made = |block: usize, bytes| {
        keeping_errno(|| record::block_starts(Space::Malloc, block, bytes, None));
        block
    };
    let size_of_old = || match target.is_global {
        // SAFETY: the block is live, and from the allocator that is asked.
        true => unsafe { libc::malloc_usable_size(a as _) },
        false => 0,
    };
    match target.call {
        // SAFETY: the block is new.
        Call::Malloc => made(unsafe { record::clear_new(allocate(), a) }, a),
        Call::Calloc => made(allocate(), a.wrapping_mul(b)),
        Call::Memalign => made(allocate(), b),
        Call::PosixMemalign => {
            let error = allocate();
            if error as c_int == 0 {
                // SAFETY: the call has written the block's address there.
                made(unsafe { *(a as *const usize) }, c);
            }
            error
        }
        Call::Realloc => {
            let old = keeping_errno(|| record::take_block(Space::Malloc, a, size_of_old));
            let moved = allocate();
            keeping_errno(|| match moved {
                0 if b > 0 => record::put_back(old),
                _ => record::block_starts(Space::Malloc, moved, b, old),
            });
            moved
        }
        Call::Free => {
            keeping_errno(|| record::block_ends(Space::Malloc, a, size_of_old));
            allocate()
        }
        Call::Libffi => {
            let mut targets = TARGETS.iter().map_while(OnceLock::get);
            let hooked = targets.position(|target| target.function == b);
            call(hooked.map_or(b, |index| HOOKS.as_flattened()[index] as usize))
        }
        _ if is_untracked() => call(b),
        Call::Munmap => {
            keeping_errno(|| record::unmap(a, b));
            call(b)
        }
        other => {
            let result = call(b);
            // SAFETY: the call has just returned this.
            keeping_errno(|| unsafe { note_system_call(other, arguments, result) });
            result
        }
    }
}

/// # Safety
/// `call` has just given `result` for `arguments`.
unsafe fn note_system_call(call: Call, arguments: [usize; 6], result: usize) {
    let ([a, b, c, ..], status) = (arguments, result as c_int);
    let opened = |descriptor: c_int| record::handle_starts(Space::Descriptors, descriptor as usize);
    let is_mapped = result != libc::MAP_FAILED as usize;
    // SAFETY: a call that has succeeded has given a valid handle, or has written through its argument.
    unsafe {
        match call {
            Call::Mmap if is_mapped => record::map(result, b, None),
            Call::Mremap if is_mapped => record::map(result, c, Some((a, b))),
            Call::StartThread if status == 0 => {
                record::handle_starts(Space::Threads, *(a as *const usize))
            }
            Call::JoinThread if status == 0 => record::handle_ends(Space::Threads, a),
            Call::Open if status >= 0 => opened(status),
            Call::Fcntl
                if status >= 0
                    && [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&(b as c_int)) =>
            {
                opened(status)
            }
            Call::Fopen if result != 0 => opened(libc::fileno(result as _)),
            Call::Opendir if result != 0 => opened(libc::dirfd(result as _)),
            Call::OpenPair(place) if status == 0 => {
                (*(arguments[place] as *const [c_int; 2])).into_iter().for_each(opened)
            }
            _ => {}
        }
    }
}
