//! Where a finding's memory was made, and who holds it.

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Code {
    /// The code under test, and whatever cannot be told from it.
    User,
    /// A dependency, or leakgate's engine.
    Library,
    /// Rust's standard library, or the system's.
    Standard,
    /// leakgate's own, other than its engine.
    Harness,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// The text of that line, for the user's innermost frame.
    pub text: Option<String>,
    /// The program or library, and the address in its terms. A Python frame has neither.
    pub binary: String,
    pub address: u64,
    pub code: Code,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Stack {
    /// What it did.
    pub role: String,
    /// The innermost first.
    pub frames: Vec<Frame>,
}

/// What a block is.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum AllocationKind {
    Channel,
    Thread,
    HashMap,
    BTreeMap,
    VecDeque,
    LinkedList,
    Rc,
    Arc,
    String,
    Vec,
    Box,
    /// Any other block of the Rust heap.
    Raw,
    PoolBlock {
        is_pinned: bool,
    },
    /// As the driver gave it.
    Segment {
        is_pinned: bool,
    },
    /// A Python object or a block of the C heap, in words. No fingerprint is made from these.
    Described(String),
}

impl AllocationKind {
    /// The spelling in JSON reports and fingerprints.
    pub fn name(&self) -> &str {
        match self {
            Self::Channel => "channel",
            Self::Thread => "thread",
            Self::HashMap => "HashMap",
            Self::BTreeMap => "BTreeMap",
            Self::VecDeque => "VecDeque",
            Self::LinkedList => "LinkedList",
            Self::Rc => "Rc",
            Self::Arc => "Arc",
            Self::String => "String",
            Self::Vec => "Vec",
            Self::Box => "Box",
            Self::Raw => "block",
            Self::PoolBlock { is_pinned: false } => "device block",
            Self::PoolBlock { is_pinned: true } => "pinned block",
            Self::Segment { is_pinned: false } => "device allocation",
            Self::Segment { is_pinned: true } => "pinned allocation",
            Self::Described(words) => words,
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::HashMap | Self::BTreeMap)
    }
}

/// A place that makes blocks.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Allocation {
    pub kind: AllocationKind,
    /// The line of the `.leak` program that was running.
    pub statement: Option<u32>,
    /// The innermost first, without those of the harness.
    pub frames: Vec<Frame>,
    /// It was made on a thread that the code under test had started.
    pub is_in_background: bool,
}

impl Allocation {
    /// The innermost frame outside the standard library.
    pub fn allocating_frame(&self) -> Option<&Frame> {
        self.frames.iter().find(|frame| frame.code <= Code::Library)
    }

    pub fn user_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().filter(|frame| frame.code == Code::User)
    }

    /// The innermost frame of a library in native code, and in Python.
    pub fn innermost_library_frames(&self) -> impl Iterator<Item = &Frame> {
        [false, true].into_iter().filter_map(|is_python| {
            let inner = self.frames.iter().take_while(|frame| frame.code != Code::User);
            inner
                .clone()
                .find(|frame| frame.code == Code::Library && frame.binary.is_empty() == is_python)
        })
    }

    /// The user's frames, or else the libraries'.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        let code = self.place().map(|frame| frame.code);
        self.frames.iter().filter(move |frame| Some(frame.code) == code)
    }

    /// The frame to show where there is room for one.
    pub fn place(&self) -> Option<&Frame> {
        self.user_frames().next().or(self.allocating_frame())
    }
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Origin {
    pub allocation: Allocation,
    pub bytes: f64,
    pub blocks: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum RootKind {
    Static,
    ThreadLocal,
    /// A variable of a `.leak` program, or of a Python function.
    Variable,
    /// A name in a Python module.
    Global,
    /// A part of the library that runs a `.leak` program.
    Subject,
    Stack,
    /// Blocks that own each other, and that nothing else reaches.
    Cycle,
    /// A block that nothing points to.
    Lost,
}

/// Where a path to held memory starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Root {
    pub kind: RootKind,
    /// Of the static, the variable, the part or the function.
    pub name: Option<String>,
    /// The running Python function whose variable it is.
    pub function: Option<String>,
    pub thread: Option<String>,
}

impl Root {
    pub fn new(kind: RootKind, name: Option<String>) -> Self {
        Self { kind, name, function: None, thread: None }
    }
}

/// A block on the way from a root, or several from one place.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Hop {
    pub allocation: Allocation,
    pub blocks: u64,
    pub is_in_cycle: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Holder {
    pub root: Root,
    /// The last is the memory that is held.
    pub hops: Vec<Hop>,
    /// Why the path may be wrong.
    pub guess: Option<String>,
    /// How much of the finding's memory it holds, from 0 to 1, where that is known.
    pub share: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Explanation {
    /// Whether the amounts of the origins are for each pass.
    pub is_rate: bool,
    /// The largest first.
    pub origins: Vec<Origin>,
    /// The likeliest first.
    pub holders: Vec<Holder>,
    pub cause: Option<super::GrowthCause>,
    /// What would make this better.
    pub help: Option<String>,
}
