//! The caching allocators, by PyTorch's rules and with its statistics.

mod cache;
mod deferred;
mod device;
mod pinned;
#[cfg(test)]
mod pytorch;
mod stats;
#[cfg(test)]
mod tests;

pub(super) use device::DeviceAllocator;
pub(super) use pinned::PinnedAllocator;
pub use stats::{MemoryStats, PinnedStats, PoolStats, Stat};
