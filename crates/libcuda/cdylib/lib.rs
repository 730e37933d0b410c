//! The simulator as `libcuda.so`, and the forwarder to a real driver.
//!
//! `build.rs` compiles this as a `cdylib`, and the command carries the result. `calls/` has the
//! entry points, `machine/` simulates them, and `watch.rs` counts what they do on either driver.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[macro_use]
mod entry;

mod calls;
mod forward;
mod handles;
mod machine;
mod recorder;
mod system;
mod watch;

use leakgate_probe::arena;

#[global_allocator]
static MEMORY: arena::Global = arena::Global;
