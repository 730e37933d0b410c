//! A finding, as data.

mod explanation;
pub(crate) mod profile;
mod text;

use std::fmt;

pub(crate) use explanation::*;
#[cfg(feature = "full")]
pub(crate) use text::in_package;
pub(crate) use text::printable;

/// One thing that went wrong.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "full", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Finding {
    /// What went wrong.
    pub kind: Kind,
    /// What it went wrong with.
    pub resource: Resource,
    /// The finding in one sentence.
    pub message: String,
    /// The same for the same fault on every run, whatever the amounts and line numbers.
    pub fingerprint: String,
    /// For growth, the bytes that each pass adds.
    pub bytes_per_pass: Option<f64>,
    /// For growth, the blocks, threads, descriptors or other things that each pass adds.
    pub count_per_pass: Option<f64>,
    /// The variable, the static, or the function with the local, that holds the memory.
    pub holder: Option<String>,
    /// The line of a `.leak` program at which it showed, from 1.
    pub line: Option<u32>,
    /// Further facts, a sentence each.
    pub notes: Vec<String>,
    /// The culprit's first.
    pub(crate) stacks: Vec<Stack>,
    /// What tells it from others without an explanation, as when a program is shrunk.
    pub(crate) symptom: String,
    pub(crate) explanation: Option<Explanation>,
    pub(crate) excuse: Option<Excuse>,
    /// The lines of a `.leak` program at which the memory was made, and should have died.
    pub(crate) made_line: Option<u32>,
    pub(crate) due_line: Option<u32>,
    /// The `.leak` program itself keeps the memory, and the subject is not at fault.
    pub(crate) is_programs_own: bool,
}

/// What `leakgate.toml` says of a finding.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "full", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Excuse {
    pub reason: String,
    pub link: String,
}

impl Finding {
    /// `culprit` tells apart findings of one kind on one resource. It holds no amount or line.
    pub(crate) fn new(kind: Kind, resource: Resource, culprit: &str, message: String) -> Self {
        let symptom = format!("{kind}/{}/{culprit}", resource.name());
        Self {
            kind,
            resource,
            message,
            fingerprint: hashed(&symptom),
            bytes_per_pass: None,
            count_per_pass: None,
            holder: None,
            line: None,
            notes: Vec::new(),
            stacks: Vec::new(),
            symptom,
            explanation: None,
            excuse: None,
            made_line: None,
            due_line: None,
            is_programs_own: false,
        }
    }

    /// Whether `leakgate.toml` lists it, so that it fails nothing.
    pub fn is_known(&self) -> bool {
        self.excuse.is_some()
    }

    #[cfg(feature = "full")]
    pub(crate) fn is_told_by_symptom(&self) -> bool {
        self.fingerprint == hashed(&self.symptom)
    }

    /// Whether it is of a kind that has a holder.
    #[cfg(feature = "full")]
    pub(crate) fn is_about_memory(&self) -> bool {
        matches!(self.kind, Kind::Growth | Kind::Residue | Kind::LateRelease)
    }

    pub(crate) fn fingerprint_by(&mut self, identity: &str) {
        self.fingerprint = hashed(identity);
    }

    /// The functions of the first stack are a part of the fingerprint.
    #[cfg(leakgate_exec)]
    pub(crate) fn with_stacks(
        kind: Kind,
        resource: Resource,
        culprit: &str,
        message: String,
        stacks: Vec<Stack>,
    ) -> Self {
        let frames = stacks.first().map_or(&[][..], |stack| &stack.frames);
        let theirs = frames.iter().filter(|frame| frame.code <= Code::Library);
        let functions: Vec<_> = theirs.map(Frame::short_function).collect();
        let culprit = format!("{culprit}/{}", functions.join("/"));
        Self { stacks, ..Self::new(kind, resource, &culprit, message) }
    }

    /// Line 0 stands for no line.
    #[cfg(feature = "full")]
    pub(crate) fn at_line(self, line: u32) -> Self {
        Self { line: (line > 0).then_some(line), ..self }
    }
}

/// The standard hasher may change between compilers, and a fingerprint must not.
fn hashed(text: &str) -> String {
    let fnv1a = text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    format!("{fnv1a:016x}")
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "full", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "full", serde(rename_all = "kebab-case"))]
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
    /// An allocator's books disagree with the driver's.
    Allocator,
    /// A value or a gradient differs from the model's.
    WrongValue,
    /// A valid step failed, or an invalid one was accepted.
    Error,
    /// A panic, a signal or a hang.
    Crash,
}

impl Kind {
    #[cfg(feature = "full")]
    pub(crate) const ALL: [Self; 11] = [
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

/// What a finding or a counter is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "full", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "full", serde(rename_all = "kebab-case"))]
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
    /// The call stack.
    Stack,
    /// The code under test as a whole.
    Subject,
    /// A counter given to [`Check::counter`](crate::Check::counter), by its name.
    #[cfg_attr(feature = "full", serde(untagged))]
    Counter(String),
}

impl Resource {
    /// The spelling in JSON reports.
    pub fn name(&self) -> &str {
        self.spellings().0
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
