//! What it can go wrong with.

use std::borrow::Cow;
use std::fmt;

/// What a finding or a counter is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Resource {
    /// Memory from the global allocator.
    RustHeap,
    /// Memory from `malloc`, less the Rust heap.
    CHeap,
    /// Address space from `mmap`, less the heaps.
    Mapped,
    /// Device memory that a pool has given out.
    Device,
    /// Device memory taken from the driver, in use or cached.
    DeviceReserved,
    /// Pinned host memory that a pool has given out.
    Pinned,
    /// Pinned host memory taken from the driver, in use or cached.
    PinnedReserved,
    /// The threads of the process.
    Threads,
    /// Open files, sockets and pipes.
    Descriptors,
    /// Device streams.
    Streams,
    /// Device events.
    Events,
    /// The objects of a Python interpreter.
    PythonObjects,
    /// The memory of the tensors that Python has objects for.
    Storages,
    /// The child processes, and theirs.
    Processes,
    /// The memory that those have mapped for their data.
    ChildMemory,
    /// RSS that no tracked block accounts for, in the process or in a forked child.
    Resident,
    /// The resident pages that a process shares through `/dev/shm` or a shared mapping.
    SharedMemory,
    /// The call stack.
    Stack,
    /// The code under test as a whole.
    Subject,
    /// A counter given to `Check::counter`, by its name.
    #[cfg_attr(feature = "serde", serde(untagged))]
    Counter(String),
}

impl Resource {
    const BUILT_IN: [Self; 19] = [
        Self::RustHeap,
        Self::CHeap,
        Self::Mapped,
        Self::Device,
        Self::DeviceReserved,
        Self::Pinned,
        Self::PinnedReserved,
        Self::Threads,
        Self::Descriptors,
        Self::Streams,
        Self::Events,
        Self::PythonObjects,
        Self::Storages,
        Self::Processes,
        Self::ChildMemory,
        Self::Resident,
        Self::SharedMemory,
        Self::Stack,
        Self::Subject,
    ];

    /// The spelling in JSON reports. A counter that has the name of another resource, such as
    /// `events`, is spelled `counter:events`.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Counter(name) if Self::BUILT_IN.iter().any(|it| it.spellings().0 == name) => {
                format!("counter:{name}").into()
            }
            _ => self.spellings().0.into(),
        }
    }

    /// Whether blocks of the heap can tell two of its leaks apart.
    #[doc(hidden)]
    pub fn is_memory(&self) -> bool {
        !matches!(self, Self::Counter(_) | Self::Descriptors | Self::Resident)
    }

    fn spellings(&self) -> (&str, &str) {
        match self {
            Self::RustHeap => ("rust-heap", "Rust heap"),
            Self::CHeap => ("c-heap", "C heap"),
            Self::Mapped => ("mapped", "mapped memory"),
            Self::Device => ("device", "device memory"),
            Self::DeviceReserved => ("device-reserved", "reserved device memory"),
            Self::Pinned => ("pinned", "pinned memory"),
            Self::PinnedReserved => ("pinned-reserved", "reserved pinned memory"),
            Self::Threads => ("threads", "thread count"),
            Self::Descriptors => ("descriptors", "descriptor count"),
            Self::Streams => ("streams", "stream count"),
            Self::Events => ("events", "event count"),
            Self::PythonObjects => ("python-objects", "Python object count"),
            Self::Storages => ("storages", "tensor memory"),
            Self::Processes => ("processes", "child process count"),
            Self::ChildMemory => ("child-memory", "child process memory"),
            Self::Resident => ("resident", "resident memory"),
            Self::SharedMemory => ("shared-memory", "shared memory"),
            Self::Stack => ("stack", "stack"),
            Self::Subject => ("subject", "subject"),
            Self::Counter(name) => (name, name),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spellings().1)
    }
}
