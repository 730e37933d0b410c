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
//! - Where memory in a child process was made.
//! - A leak that the optimiser removes: pass such a value through [`std::hint::black_box`].
//! - Off Linux, anything but the Rust heap, announced blocks and your own counters.

#![warn(missing_docs)]

pub use leakgate_check::{
    Check, Readings, assert_grows, assert_no_leak, assert_steady, check, check_async,
};
#[cfg(feature = "full")]
pub use leakgate_cli::{examine, main};
#[cfg(feature = "full")]
pub use leakgate_core::dlpack_abi;
pub use leakgate_core::finding::{Finding, GrowthCause, Kind, Resource};
#[cfg(feature = "full")]
#[doc(inline)]
pub use leakgate_engine as engine;
#[cfg(feature = "full")]
pub use leakgate_fuzzer::subject::Subject;
pub use leakgate_macros::test;
pub use leakgate_report::Report;
pub use leakgate_track::{Error, Heap};

/// How a memory pool tells leakgate about its blocks.
///
/// A pool hides its blocks from the global allocator and from the driver: a leak of 100 KiB inside
/// a 16 MiB segment moves neither. A pool that calls [`gave_out`](probe::gave_out) and [`took_back`](probe::took_back) has them counted
/// by every check in the process.
///
/// ```
/// use leakgate::probe::{self, Memory};
///
/// let address = 0x7000_0000;
/// probe::gave_out(Memory::Device, address, 4096);
/// probe::took_back(Memory::Device, address);
/// ```
pub mod probe {
    pub use leakgate_probe::{Memory, gave_out, took_back};
}

/// Lets the fuzzer and the gate drive your own tensor library.
///
/// Implement [`Subject`], and give it to [`main`] for the whole command, or to
/// [`examine`] for a proptest or a fuzz target. `docs/subjects.md` is the guide, and
/// `examples/subject.rs` is a whole adapter.
#[cfg(feature = "full")]
pub mod subject {
    pub use leakgate_fuzzer::program::{DType, Device, Promise};
    pub use leakgate_fuzzer::subject::{
        Blank, Call, Code, Description, Dim, Error, Name, Result, Subject,
    };
}

/// For the code that `#[leakgate::test]` writes, the command and the benches. Nothing here is a promise.
#[doc(hidden)]
pub mod __private {
    pub use leakgate_check::isolation::{Passed, ran_in_child};
    #[cfg(feature = "full")]
    pub use leakgate_cli::{bench_support, command, fuzz_parser, fuzz_programs};
}
