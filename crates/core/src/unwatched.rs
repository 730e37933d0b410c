//! What a run did not measure.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Unwatched {
    /// A `.leak` program with no `loop` cannot show growth.
    Growth,
    /// A real driver has host memory of its own in the process.
    HostMemoryBesideDriver,
    /// An allocator or a GPU library that the process uses. A steady verdict warns of it.
    InUse(String),
    /// Anything that is only ever shown.
    Described(String),
}

impl<T: Into<String>> From<T> for Unwatched {
    fn from(words: T) -> Self {
        Self::Described(words.into())
    }
}

impl fmt::Display for Unwatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Growth => "growth, as the program has no `loop`",
            Self::HostMemoryBesideDriver => {
                "the C heap and mapped memory, which the driver uses too"
            }
            Self::InUse(words) | Self::Described(words) => words,
        })
    }
}
