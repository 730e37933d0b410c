//! What can go wrong.

use std::fmt;

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Kind {
    /// A counter does not level off.
    Growth,
    /// The work is over, and something is still held.
    Residue,
    /// Memory outlives its last owner. This covers peaks.
    LateRelease,
    /// Something still owned was freed or taken apart.
    EarlyRelease,
    /// A DLPack deleter ran other than exactly once, or before the last use.
    Deleter,
    /// A block was reused or freed while another stream could still use it.
    Race,
    /// Stack use grows with the size of the graph.
    StackDepth,
    /// An allocator's statistics disagree with the driver's.
    Allocator,
    /// A value or a gradient differs from the model's.
    WrongValue,
    /// A valid step failed, or an invalid one was accepted.
    Error,
    /// A panic, a signal or a hang.
    Crash,
}

impl Kind {
    #[doc(hidden)]
    pub fn is_about_memory(self) -> bool {
        matches!(self, Self::Growth | Self::Residue | Self::LateRelease)
    }

    #[doc(hidden)]
    pub const ALL: [Self; 11] = [
        Self::Growth,
        Self::Residue,
        Self::LateRelease,
        Self::EarlyRelease,
        Self::Deleter,
        Self::Race,
        Self::StackDepth,
        Self::Allocator,
        Self::WrongValue,
        Self::Error,
        Self::Crash,
    ];

    /// The spelling in programs and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Growth => "growth",
            Self::Residue => "residue",
            Self::LateRelease => "late-release",
            Self::EarlyRelease => "early-release",
            Self::Deleter => "deleter",
            Self::Race => "race",
            Self::StackDepth => "stack-depth",
            Self::Allocator => "allocator",
            Self::WrongValue => "wrong-value",
            Self::Error => "error",
            Self::Crash => "crash",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
