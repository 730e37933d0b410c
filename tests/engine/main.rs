//! The tensor engine, through its public API.

mod differences;
mod inputs;

mod compositions;
mod gradients;
mod values;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
