//! A finding, as data.

mod cause;
mod explanation;
mod fingerprint;
mod kind;
mod own_code;
pub mod profile;
mod resource;
mod text;

use std::fmt;

pub use cause::{Cause, GrowthCause, Symptom};
pub use explanation::*;
pub use fingerprint::Culprit;
pub use kind::Kind;
pub use own_code::{OwnCrate, public_path};
pub use resource::Resource;
pub use text::{bracketed, in_package, printable};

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
    #[doc(hidden)]
    pub cause: Cause,
    /// Whether the fingerprint has more than the symptom in it.
    #[doc(hidden)]
    pub has_culprit: bool,
    #[doc(hidden)]
    pub explanation: Option<Explanation>,
    #[doc(hidden)]
    pub suppression: Option<Suppression>,
    /// The lines of a `.leak` program at which the memory was made, and should have died.
    #[doc(hidden)]
    pub made_line: Option<u32>,
    #[doc(hidden)]
    pub due_line: Option<u32>,
    /// The `.leak` program itself keeps the memory, and the subject is not at fault.
    #[doc(hidden)]
    pub is_programs_own: bool,
    #[doc(hidden)]
    pub watched: Option<Watched>,
}

/// What `watch` knows of a finding.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Watched {
    /// The processes that have it. The rates are those of the first.
    pub processes: Vec<u32>,
    pub bytes_per_second: Option<f64>,
    pub bytes_per_step: Option<f64>,
    /// Until memory would run out.
    pub seconds_left: Option<f64>,
}

/// What `leakgate.toml` says of a finding.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Suppression {
    pub reason: String,
    pub link: String,
}

impl Finding {
    #[doc(hidden)]
    pub fn new(kind: Kind, resource: Resource, cause: Cause, message: String) -> Self {
        let symptom = Symptom { kind, resource: resource.clone(), cause: cause.clone() };
        Self {
            kind,
            resource,
            message,
            fingerprint: fingerprint::of(&symptom, None),
            bytes_per_pass: None,
            count_per_pass: None,
            holder: None,
            line: None,
            notes: Vec::new(),
            stacks: Vec::new(),
            cause,
            has_culprit: false,
            explanation: None,
            suppression: None,
            made_line: None,
            due_line: None,
            is_programs_own: false,
            watched: None,
        }
    }

    /// Whether `leakgate.toml` lists it, so that it fails nothing.
    pub fn is_known(&self) -> bool {
        self.suppression.is_some()
    }

    /// For growth, why the memory grows, where that is known.
    pub fn growth_cause(&self) -> Option<GrowthCause> {
        if let Cause::Resident(cause) = self.cause {
            return Some(cause);
        }
        let is_growth_of_memory = self.kind == Kind::Growth && self.bytes_per_pass.is_some();
        let by_explanation = self.explanation.as_ref().and_then(|found| found.cause);
        self.is_programs_own
            .then_some(GrowthCause::Held)
            .or(by_explanation)
            .filter(|_| is_growth_of_memory)
    }

    #[doc(hidden)]
    pub fn symptom(&self) -> Symptom {
        Symptom { kind: self.kind, resource: self.resource.clone(), cause: self.cause.clone() }
    }

    /// Whether it is of a kind that has a holder.
    #[doc(hidden)]
    pub fn is_about_memory(&self) -> bool {
        self.kind.is_about_memory()
    }

    #[doc(hidden)]
    pub fn attribute_to(&mut self, culprit: Culprit) {
        self.fingerprint = fingerprint::of(&self.symptom(), Some(culprit));
        self.has_culprit = true;
    }

    /// For a call of the driver. The functions of the first stack are its cause.
    #[doc(hidden)]
    pub fn with_stacks(
        kind: Kind,
        resource: Resource,
        fault: Option<leakgate_probe::Fault>,
        message: String,
        stacks: Vec<Stack>,
    ) -> Self {
        let frames = stacks.first().map_or(&[][..], |stack| &stack.frames);
        let theirs = frames.iter().filter(|frame| frame.code <= Code::Library);
        let functions = theirs.map(|frame| frame.short_function().into()).collect();
        Self {
            stacks,
            ..Self::new(kind, resource, Cause::DriverCall { fault, functions }, message)
        }
    }

    /// Line 0 stands for no line.
    #[doc(hidden)]
    pub fn at_line(self, line: u32) -> Self {
        Self { line: (line > 0).then_some(line), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}
