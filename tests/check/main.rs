//! `check` and `#[leakgate::test]`, used as a crate with `default-features = false` would.

mod caught;
mod harness;
mod options;
mod steady;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
