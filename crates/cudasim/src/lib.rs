//! The simulated GPU. It follows the CUDA driver's rules, and is stricter than hardware.

mod gpu;
mod history;
pub mod kernel;
mod memory;
mod pages;
mod state;
mod streams;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use gpu::Gpu;
pub use leakgate_probe::Fault;
use leakgate_probe::driver_event::{DriverEvent, announce};
pub use pages::AddressRange;
pub use streams::Moment;
pub use streams::StreamId;

pub struct Setup {
    pub devices: usize,
    /// The bytes that each device has.
    pub capacity: usize,
    /// Decides the order in which unordered streams run.
    pub seed: u64,
    /// How many freed allocations keep their addresses.
    pub quarantined_max: usize,
    pub listener: fn(DriverEvent),
}

impl Setup {
    pub fn new(devices: usize, capacity: usize, seed: u64) -> Self {
        Self {
            devices,
            capacity,
            seed,
            quarantined_max: 16,
            listener: |driver_event| announce(driver_event),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Device(usize),
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId(pub u64);

/// Stands for the stack of a call. The simulator only keeps it and gives it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct DriverBlock {
    pub start: u64,
    pub bytes: usize,
    pub place: Place,
    pub made_by: Caller,
    pub freed_by: Option<Caller>,
}

impl DriverBlock {
    pub fn end(&self) -> u64 {
        self.start + self.bytes as u64
    }
}

/// A fault, with all that is known of it.
pub struct Misuse {
    pub fault: Fault,
    pub range: Range<u64>,
    pub block: Option<DriverBlock>,
    /// For a race, who made the earlier access.
    pub rival: Option<Caller>,
}

/// A driver's error, by its code in `cuda.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverError(pub u32);

macro_rules! driver_errors {
    ($($name:ident = $code:literal, $meaning:literal;)*) => {
        impl DriverError {
            $(pub const $name: Self = Self($code);)*

            /// The name and the meaning, each ending in a zero byte.
            pub fn described(self) -> Option<[&'static str; 2]> {
                match self {
                    $(Self::$name => Some([
                        concat!("CUDA_ERROR_", stringify!($name), "\0"),
                        concat!($meaning, "\0"),
                    ]),)*
                    _ => None,
                }
            }
        }
    };
}

driver_errors! {
    INVALID_VALUE = 1, "an argument is not valid";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "the driver is not initialised";
    NO_DEVICE = 100, "there is no device";
    INVALID_DEVICE = 101, "there is no such device";
    INVALID_IMAGE = 200, "the kernel image is not valid";
    INVALID_CONTEXT = 201, "no valid context is current";
    FILE_NOT_FOUND = 301, "the file cannot be read";
    INVALID_HANDLE = 400, "a handle is not valid";
    NOT_FOUND = 500, "there is no symbol of that name";
    NOT_READY = 600, "the work has not finished";
    ILLEGAL_ADDRESS = 700, "a kernel used an illegal address";
    CONTEXT_IS_DESTROYED = 709, "the context has been destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "the memory is registered already";
    HOST_MEMORY_NOT_REGISTERED = 713, "the memory is not registered";
    NOT_PERMITTED = 800, "this is not permitted";
    NOT_SUPPORTED = 801, "leakgate's simulated driver does not support this";
}

pub fn span(address: u64, bytes: usize) -> Range<u64> {
    address..address.saturating_add(bytes as u64)
}
