//! How a memory pool tells leakgate about its blocks.
//!
//! A pool hides its blocks from the global allocator and from the driver: a leak of 100 KiB inside
//! a 16 MiB segment moves neither. A pool that calls [`gave_out`] and [`took_back`] has them counted
//! by every check in the process.
//!
//! ```
//! use leakgate::probe::{self, Memory};
//!
//! let address = 0x7000_0000;
//! probe::gave_out(Memory::Device, address, 4096);
//! probe::took_back(Memory::Device, address);
//! ```

mod address_map;
pub(crate) mod arena;
mod books;
mod fault;
pub(crate) mod interpreter;
pub(crate) mod mapping;
pub(crate) mod notice;
mod observer;
pub(crate) mod private;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use address_map::AddressMap;
pub(crate) use books::{Books, with_books};
pub(crate) use fault::Fault;
pub(crate) use observer::{Change, Observed, observe_with};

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
    with_books(|books| books.of(memory).give_out(address, bytes as u64));
    observer::tell(Change::GivenOut, memory == Memory::Pinned, None, address, bytes as u64);
}

/// Announces that the owner of the block at `address` gave it back to its pool.
pub fn took_back(memory: Memory, address: u64) {
    with_books(|books| books.of(memory).take_back(address));
    observer::tell(Change::TakenBack, memory == Memory::Pinned, None, address, 0);
}

/// A panic elsewhere must not stop the counting.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
