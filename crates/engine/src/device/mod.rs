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

pub use cards::{Card, NoCuda, cards};
pub(super) use cuda::Cuda;
pub(super) use driver::Driver;
pub use leakgate_core::terms::Device;
pub(super) use plan::PlanCache;
pub use stream::Stream;
