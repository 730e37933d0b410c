//! What a recording process has allocated, for other tools' viewers.

use super::Frame;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Profile {
    pub frames: Vec<Frame>,
    /// Each is places in `frames`, the innermost first, and the line of the `.leak` program.
    pub stacks: Vec<(Vec<usize>, Option<u32>)>,
    pub heap: Vec<HeapUse>,
    /// Time is counted in allocations.
    pub time: u64,
    pub time_of_peak: u64,
    /// In the order of their addresses.
    pub segments: Vec<Segment>,
    /// The latest changes to device memory, the oldest first.
    pub trace: Vec<(Change, Extent)>,
}

/// What one stack did on the Rust heap. Each pair is bytes and blocks.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct HeapUse {
    pub stack: usize,
    pub made: [u64; 2],
    pub most: [u64; 2],
    pub at_peak: [u64; 2],
    pub live: [u64; 2],
    pub lifetimes: u64,
}

/// A range of device memory, with the stack and the time of its making.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Extent {
    pub device: u32,
    pub address: u64,
    pub bytes: u64,
    pub stack: usize,
    pub time: u64,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Segment {
    pub whole: Extent,
    /// Those in use, in the order of their addresses.
    pub blocks: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Change {
    Reserved,
    Unreserved,
    GivenOut,
    TakenBack,
}
