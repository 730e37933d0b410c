//! Proves that code runs in constant host and device memory.
//!
//! ```
//! #[global_allocator]
//! static HEAP: leakgate::Heap = leakgate::Heap::new();
//!
//! #[leakgate::test]
//! fn a_step_is_steady() {
//!     let mut batch = Vec::new();
//!     leakgate::assert_steady(|| {
//!         batch.clear();
//!         batch.extend(0..100);
//!     });
//! }
//! ```
//!
//! [`check()`] runs a closure again and again. After each pass it reads the Rust heap, the C heap,
//! mapped memory, device and pinned memory, threads and descriptors, and it reports each one that
//! does not level off. Lazy start-up, bounded caches and buffers of changing size pass, with no
//! tolerance to tune. [`Check`] has the options.
//!
//! With `default-features = false` that is the whole crate. The default build adds the `leakgate`
//! command, and the tensor engine that it replays `.leak` programs on. With a
//! `Subject`, the same command fuzzes your own library.
//!
//! # What it cannot see
//!
//! - Blocks inside a pool, unless the pool announces them through [`probe`].
//! - What is taken from a CUDA driver, unless the test runs under `leakgate exec`.
//! - Memory in child processes.
//! - A leak that the optimiser removes: pass such a value through [`std::hint::black_box`].
//! - Off Linux, anything but the Rust heap, announced blocks and your own counters.

// Each module imports only from those above it. `tests/architecture.rs` holds that order.

mod finding;

mod known;

pub mod probe;

#[cfg(feature = "__python")]
#[cfg_attr(not(feature = "full"), doc(hidden))]
pub mod dlpack_abi;

mod steady;

mod ledger;

#[cfg(feature = "full")]
mod terms;

#[cfg(feature = "full")]
mod program;

#[cfg(feature = "full")]
mod sim;

#[cfg(feature = "full")]
pub mod engine;

#[cfg(feature = "full")]
mod model;

mod explain;

mod report;

mod check;

#[cfg(feature = "full")]
pub mod subject;

#[cfg(feature = "full")]
mod generate;

#[cfg(feature = "full")]
mod oracle;

#[cfg(feature = "full")]
mod run;

#[cfg(feature = "full")]
mod gate;

#[cfg(feature = "full")]
mod cli;

pub use check::{Check, Readings, assert_grows, assert_steady, check, check_async};
#[cfg(feature = "full")]
pub use cli::main;
pub use finding::{Finding, Kind, Resource};
#[cfg(feature = "full")]
pub use gate::targets::examine;
pub use leakgate_macros::test;
pub use ledger::{Error, Heap};
pub use report::Report;
#[cfg(feature = "full")]
pub use subject::Subject;

/// For the code that `#[leakgate::test]` writes, the command, the benches and the wheel. Nothing here is a promise.
#[doc(hidden)]
pub mod __private {
    pub use crate::check::isolation::{Passed, ran_in_child};
    #[cfg(feature = "__python")]
    pub use crate::check::{c_blocks, hosted};
    #[cfg(feature = "full")]
    pub use crate::cli::command;
    #[cfg(feature = "full")]
    pub use crate::gate::specimens;
    #[cfg(feature = "full")]
    pub use crate::gate::targets::{fuzz_parser, fuzz_programs};
}

// So that unit tests can use `#[leakgate::test]`.
#[cfg(test)]
extern crate self as leakgate;

#[cfg(test)]
#[global_allocator]
static HEAP: Heap = Heap::new();
