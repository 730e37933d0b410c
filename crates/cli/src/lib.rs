//! The `leakgate` command, and the entry points for fuzz targets.

mod commands;
mod gate;
mod report;
#[cfg(leakgate_exec)]
mod supervise;
mod sweep;

pub use commands::{command, main, serve_forks};
pub use gate::bench_support;
pub use gate::targets::{examine, fuzz_parser, fuzz_programs};

#[cfg(test)]
#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
