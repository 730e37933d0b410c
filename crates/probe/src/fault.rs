//! What a driver that looks for misuse can find.

// Without the engine there is no such driver.

use std::fmt;

/// A misuse that hardware might let pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Fault {
    OutOfBounds,
    UseAfterFree,
    DoubleFree,
    StrayFree,
    Race,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "an access lies outside every allocation",
            Self::UseAfterFree => "an access touches memory that was freed",
            Self::DoubleFree => "memory was freed twice",
            Self::StrayFree => "an address that was never allocated was freed",
            Self::Race => "two streams use the same memory, and nothing orders them",
        })
    }
}
