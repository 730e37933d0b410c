//! What memory pools and drivers announce, and the private memory that no counter sees.

mod address_map;
pub mod arena;
pub mod driver_event;
mod fault;
pub mod mapping;
mod observer;
pub mod private;
mod statistics;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address_map::AddressMap;
pub use fault::{Discrepancy, Fault};
pub use observer::{Change, Observed, observe_with};
pub use statistics::{PoolStatistics, with_pool_statistics};

/// The memory that a pool serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// Memory on a GPU.
    Device,
    /// Page-locked host memory.
    Pinned,
}

/// Announces that a pool gave out `bytes` at `address`.
pub fn gave_out(memory: Memory, address: u64, bytes: usize) {
    with_pool_statistics(|statistics| statistics.of(memory).give_out(address, bytes as u64));
    observer::notify(Change::GivenOut, memory == Memory::Pinned, None, address, bytes as u64);
}

/// Announces that the owner of the block at `address` gave it back to its pool.
pub fn took_back(memory: Memory, address: u64) {
    with_pool_statistics(|statistics| statistics.of(memory).take_back(address));
    observer::notify(Change::TakenBack, memory == Memory::Pinned, None, address, 0);
}

/// A panic elsewhere must not stop the counting.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
