//! What tells apart findings of one kind on one resource, before any is explained.

use leakgate_probe::{Discrepancy, Fault};

use super::{Kind, Resource};

/// Two runs with equal symptoms show the same fault, as far as shrinking a program needs to know.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Symptom {
    pub kind: Kind,
    pub resource: Resource,
    pub cause: Cause,
}

/// It holds no amount, line or address. A step is named as a `.leak` program spells it.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Cause {
    Unknown,
    Step(String),
    /// The step gave an `f64` with the precision of an `f32`.
    LostPrecision(String),
    /// A variable of the `.leak` program keeps the memory.
    Variable(String),
    /// Why resident memory grows.
    Resident(GrowthCause),
    OverMaxRetained,
    OverMaxPeak,
    /// Only Python's garbage collector frees the memory.
    ReferenceCycle,
    Pool(Discrepancy),
    /// The statistic of this name, which the subject keeps itself, is wrong.
    Statistic(String),
    /// The allocator ran out of memory with enough in its cache.
    UnreclaimedCache,
    RaceInProgram,
    RaceInSubject,
    /// What the simulator saw a `.leak` program's subject do.
    DriverFault(Fault),
    /// A call of the driver under `exec`, with the functions on its stack.
    DriverCall {
        fault: Option<Fault>,
        functions: Vec<String>,
    },
    DeleterNeverRan,
    DeleterRanTwice,
    DeleterRanEarly {
        step: Option<String>,
    },
    /// The words of a library's own error or panic.
    LibraryMessage(String),
    Panic,
    Hang,
    ExitCode(i32),
    Signal {
        number: i32,
        name: Option<String>,
    },
    /// A key that the Python package has made, for a fault that it saw by itself.
    PythonKey(String),
}

/// Why memory grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum GrowthCause {
    /// A variable or a static reaches the blocks.
    Held,
    /// Nothing points to the blocks, or a Python object has a reference too many.
    Lost,
    /// `malloc` keeps more and more free bytes between live blocks.
    Fragmentation,
    /// A forked worker writes to the pages that it shares with its parent.
    CopyOnWrite,
    /// It lies in mappings that a library manages itself.
    Untracked,
}

impl GrowthCause {
    /// The spelling in JSON reports and fingerprints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Lost => "lost",
            Self::Fragmentation => "fragmentation",
            Self::CopyOnWrite => "copy-on-write",
            Self::Untracked => "untracked",
        }
    }
}

impl Cause {
    pub fn step(&self) -> Option<&str> {
        match self {
            Self::Step(step) | Self::LostPrecision(step) => Some(step),
            _ => None,
        }
    }
}
