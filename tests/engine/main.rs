//! The tensor engine, through its public API.

mod differences;
mod extensions;
mod inputs;

mod autograd;
mod checkpoints;
mod collectives;
mod compositions;
mod custom;
mod depth;
mod dlpack;
mod foreign;
mod gradients;
mod halves;
mod hooks;
mod loader;
mod memory;
mod parallel;
mod random;
mod refusals;
mod streams;
mod values;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
