//! Misuses of a driver, and of a pool.

use std::fmt;

/// A misuse that hardware might let pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(u32)]
pub enum Fault {
    OutOfBounds,
    UseAfterFree,
    DoubleFree,
    StrayFree,
    Race,
    HostRace,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "an access lies outside every allocation",
            Self::UseAfterFree => "an access touches memory that was freed",
            Self::DoubleFree => "memory was freed twice",
            Self::StrayFree => "an address that was never allocated was freed",
            Self::Race => "two streams use the same memory, and nothing orders them",
            Self::HostRace => "the host uses pinned memory that a stream may still be using",
        })
    }
}

/// An announcement by a pool that cannot be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Discrepancy {
    ReleasedInUse,
    NeverReserved,
    AlreadyInUse,
    NeverAllocated,
}

impl fmt::Display for Discrepancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReleasedInUse => "a pool gave the driver back memory that is still in use",
            Self::NeverReserved => "a pool gave out memory that the driver never gave it",
            Self::AlreadyInUse => "a pool gave out memory that was already in use",
            Self::NeverAllocated => "a pool took back a block that it had not given out",
        })
    }
}
