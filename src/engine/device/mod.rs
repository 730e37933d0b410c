//! Where tensors live, and how work gets there.

mod cards;
pub(super) mod cpu;
mod cuda;
mod driver;
mod plan;
#[cfg(leakgate_shuttle)]
mod scheduled;
mod sim;
mod stream;

use std::fmt;

pub(crate) use cards::{Card, NoCuda, cards};
pub(super) use cuda::Cuda;
pub(super) use driver::Driver;
pub(super) use plan::PlanCache;
pub use stream::Stream;

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Ordinary host memory.
    Cpu,
    /// Page-locked host memory, which copies to and from a GPU without blocking. It computes on
    /// the CPU, and the results are on [`Self::Cpu`].
    Pinned,
    /// The GPU with this number.
    Cuda(usize),
}

impl Device {
    /// Where operations on this memory run and put their results.
    pub(super) fn compute(self) -> Self {
        if self == Self::Pinned { Self::Cpu } else { self }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Pinned => f.write_str("pinned"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}
