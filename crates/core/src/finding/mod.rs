//! A finding, as data.

mod explanation;
mod kind;
mod own_code;
pub mod profile;
mod resource;
mod text;

use std::fmt;

pub use explanation::*;
pub use kind::Kind;
pub use own_code::{OwnCrate, public_path};
pub use resource::Resource;
pub use text::in_package;
pub use text::printable;

/// One thing that went wrong.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    #[doc(hidden)]
    pub line: Option<u32>,
    /// Further facts, a sentence each.
    pub notes: Vec<String>,
    /// The culprit's first.
    #[doc(hidden)]
    pub stacks: Vec<Stack>,
    /// What tells it from others without an explanation, as when a program is shrunk.
    #[doc(hidden)]
    pub symptom: String,
    #[doc(hidden)]
    pub explanation: Option<Explanation>,
    #[doc(hidden)]
    pub excuse: Option<Excuse>,
    /// The lines of a `.leak` program at which the memory was made, and should have died.
    #[doc(hidden)]
    pub made_line: Option<u32>,
    #[doc(hidden)]
    pub due_line: Option<u32>,
    /// The `.leak` program itself keeps the memory, and the subject is not at fault.
    #[doc(hidden)]
    pub is_programs_own: bool,
}

/// What `leakgate.toml` says of a finding.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Excuse {
    pub reason: String,
    pub link: String,
}

impl Finding {
    /// `culprit` tells apart findings of one kind on one resource. It holds no amount or line.
    #[doc(hidden)]
    pub fn new(kind: Kind, resource: Resource, culprit: &str, message: String) -> Self {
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

    #[doc(hidden)]
    pub fn is_told_by_symptom(&self) -> bool {
        self.fingerprint == hashed(&self.symptom)
    }

    /// Whether it is of a kind that has a holder.
    #[doc(hidden)]
    pub fn is_about_memory(&self) -> bool {
        self.kind.is_about_memory()
    }

    #[doc(hidden)]
    pub fn fingerprint_by(&mut self, identity: &str) {
        self.fingerprint = hashed(identity);
    }

    /// The functions of the first stack are a part of the fingerprint.
    #[doc(hidden)]
    pub fn with_stacks(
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
    #[doc(hidden)]
    pub fn at_line(self, line: u32) -> Self {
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
