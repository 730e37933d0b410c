//! The simulator as `libcuda.so`, and the forwarder to a real driver.
//!
//! `build.rs` compiles this as a `cdylib`, and the command carries the result. `calls/` has the
//! entry points, `machine/` simulates them, and `watch.rs` counts what they do on either driver.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[macro_use]
mod entry;

mod calls;
mod forward;
mod machine;
mod recorder;
mod system;
mod watch;

use std::alloc::{GlobalAlloc, Layout};

use leakgate_probe::arena;

/// Keeps the library's memory off the C heap, which a check in this process may be counting.
struct Private;

#[global_allocator]
static MEMORY: Private = Private;

// SAFETY: the arena gives blocks of the layout that is asked for.
unsafe impl GlobalAlloc for Private {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        arena::allocate(layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a live block with its layout.
        unsafe { arena::free(block, layout) }
    }
}
