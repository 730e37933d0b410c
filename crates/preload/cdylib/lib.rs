//! The tracker, as a library for any process.
//!
//! `build.rs` compiles this as a `cdylib`, and the command carries the result. `watch` preloads it, and
//! it then samples the heap. `libcuda.so` loads it for its stacks and its journal. It has no thread:
//! all is done in the program's own calls, and the supervisor keeps the history.

#![cfg(all(target_os = "linux", target_env = "gnu", not(leakgate_portable)))]

mod connection;
mod exports;
mod host;
mod python;
mod sites;

use std::panic::{self, AssertUnwindSafe};

use leakgate_journal::Connection;
use leakgate_probe::arena;
use leakgate_probe::private::untracked;
use leakgate_track::record::{self, AllocationSite, Space};

/// Past this many stacks, new ones are cut short.
const STACKS_MAX: usize = 24_000;

#[global_allocator]
static MEMORY: arena::Global = arena::Global;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    arena::limit(arena_bytes());
    exports::resolve_all();
    // A fault is told to the supervisor, and the program's output stays its own.
    panic::set_hook(Box::new(|fault| host::give_up(&fault.to_string())));
    contained(|| {
        record::limit_sites(STACKS_MAX);
        if connection::directory().is_some_and(|it| it.watches_host.is_set()) {
            host::start();
        }
    });
    // SAFETY: no precondition. It clears the errors of our lookups.
    unsafe { libc::dlerror() };
}

/// It is address space only, but a process may have a limit on that.
fn arena_bytes() -> usize {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: it only fills the struct.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur as usize / 16
    });
    limits[0].min(limits[1]).clamp(128 << 20, 2 << 30)
}

/// Runs leakgate's own code, which is not tracked and must not take the program down.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    untracked(|| panic::catch_unwind(AssertUnwindSafe(work)).ok())
}

/// For `libcuda.so`.
#[unsafe(no_mangle)]
extern "C" fn leakgate_connect() -> Option<&'static Connection> {
    contained(|| connection::current().or_else(|| connection::open(None))).flatten()
}

/// For `libcuda.so`: one more than the number of the caller's site, or zero.
#[unsafe(no_mangle)]
extern "C" fn leakgate_caller() -> u32 {
    let number = contained(|| {
        python::attach_once();
        let site = AllocationSite::here(Space::DriverCalls);
        sites::publish(site);
        site.number as u32 + 1
    });
    number.unwrap_or(0)
}
