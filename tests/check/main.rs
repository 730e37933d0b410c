//! `check` and `#[leakgate::test]`, used as a crate with `default-features = false` would.

mod caught;
mod harness;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod holders;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod known;
mod options;
mod steady;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
