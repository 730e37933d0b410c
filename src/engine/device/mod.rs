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

pub(crate) use cards::{Card, NoCuda, cards};
pub(super) use cuda::Cuda;
pub(super) use driver::Driver;
pub(super) use plan::PlanCache;
pub use stream::Stream;

pub use crate::terms::Device;

impl Device {
    /// Where operations on this memory run and put their results.
    pub(super) fn compute(self) -> Self {
        if self == Self::Pinned { Self::Cpu } else { self }
    }
}
