//! `check` and `#[leakgate::test]`, used as a crate with `default-features = false` would.

mod caught;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod fingerprints;
mod harness;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod holders;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod known;
mod no_leak;
mod options;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
#[path = "../fingerprints/mod.rs"]
mod released;
mod steady;
#[cfg(all(target_os = "linux", not(leakgate_portable), not(leakgate_sanitized)))]
mod system;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
