//! The functions that stand in for libc's when the library is preloaded.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use leakgate_journal::Gauges;
use leakgate_track::Call::*;
use leakgate_track::{Call, Export};

use crate::connection;

type Counted = Option<fn(&Gauges) -> &AtomicI64>;

macro_rules! exports {
    ($($($name:ident)+: $call:expr, $counted:expr;)*) => {
        $($(mod $name {
            use super::*;

            const NAME: &[u8] = concat!(stringify!($name), "\0").as_bytes();
            const CALL: Option<Call> = $call;
            // SAFETY: the name ends with its only zero.
            pub static EXPORT: Export = Export::new(unsafe { std::ffi::CStr::from_bytes_with_nul_unchecked(NAME) }, CALL);

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn function(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                // SAFETY: the caller keeps the contract of libc's function.
                let result = unsafe { EXPORT.call(CALL, [a, b, c, d, e, f]) };
                count($counted, result);
                result
            }
        })+)*

        pub fn resolve_all() {
            $($($name::EXPORT.resolve();)+)*
        }
    };
}

exports! {
    malloc valloc pvalloc: Some(Malloc), None;
    calloc: Some(Calloc), None;
    memalign aligned_alloc: Some(Memalign), None;
    posix_memalign: Some(PosixMemalign), None;
    realloc: Some(Realloc), None;
    free: Some(Free), None;
    mmap mmap64: Some(Mmap), None;
    mremap: Some(Mremap), None;
    munmap: Some(Munmap), None;
    pthread_create: Some(StartThread), None;
    pthread_join: Some(JoinThread), None;
    open open64 openat openat64 socket dup eventfd epoll_create1 timerfd_create: Some(Open), None;
    fopen fopen64: Some(Fopen), None;
    opendir: Some(Opendir), None;
    pipe pipe2: Some(OpenPair(0)), None;
    socketpair: Some(OpenPair(3)), None;
    accept accept4: Some(Open), Some(|gauges| &gauges.accepts);
    listen: None, Some(|gauges| &gauges.listens);
    send sendto sendmsg: None, Some(|gauges| &gauges.sends);
}

/// These calls tell a server that works from one that waits.
#[inline(always)]
fn count(counted: Counted, result: usize) {
    if let Some(gauge) = counted
        && let Some(connection) = connection::current().filter(|_| result as i32 >= 0)
    {
        gauge(&connection.journal.gauges).fetch_add(1, Relaxed);
    }
}

/// Call it only where no library is half loaded.
pub fn hook_new_libraries() {
    leakgate_track::intercept_past_exports(malloc::EXPORT.next());
}

pub fn has_other_malloc() -> bool {
    let file_of = |export: &Export| leakgate_track::file_at(export.next()).map(|file| file.bias);
    file_of(&malloc::EXPORT) != file_of(&fopen::EXPORT)
}
