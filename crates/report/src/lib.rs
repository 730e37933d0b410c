//! One report type, and its renderings.

mod charts;
pub mod diagnostic;
pub mod files;
pub mod json;
mod passes;
pub mod run_summary;
pub mod style;
mod text;
pub mod words;

use std::fmt;

use charts::{Chart, Segments};
use leakgate_core::finding::profile::Profile;
use leakgate_core::finding::{Finding, Resource};
use leakgate_core::unwatched::Unwatched;
pub use passes::{Options, resident_notes};

/// What a check saw. `Display` gives it as text, and so does `Debug`.
///
/// Its serde form is for the command's own processes. To store one, use `Check::report`.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use = "a report does not fail the test: use `assert_steady`, or assert `is_clean()`"]
pub struct Report {
    #[doc(hidden)]
    pub findings: Vec<Finding>,
    #[doc(hidden)]
    pub undecided: Option<Undecided>,
    /// The kinds of finding that a screening could not rule out.
    #[doc(hidden)]
    pub suspected: Vec<leakgate_core::finding::Kind>,
    #[doc(hidden)]
    pub passes: usize,
    #[doc(hidden)]
    pub levels: Vec<Level>,
    #[doc(hidden)]
    pub unwatched: Vec<Unwatched>,
    /// That much memory was kept, though nothing grows.
    #[doc(hidden)]
    pub settled_high: Option<String>,
    /// The caches that were seen, a sentence each.
    #[doc(hidden)]
    pub caches: Vec<String>,
    #[doc(hidden)]
    pub charts: Vec<Chart>,
    #[doc(hidden)]
    pub segments: Vec<Segments>,
    #[doc(hidden)]
    pub timeline: Vec<Moment>,
    #[doc(hidden)]
    pub profile: Option<Profile>,
    /// The command that runs it again.
    #[doc(hidden)]
    pub replay: Option<String>,
}

/// Why there is no verdict.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Undecided {
    pub reason: String,
    /// What was rising, a sentence each.
    pub rising: Vec<String>,
    /// What would be reported if the rise went on, where its memory can be traced.
    pub suspect: Option<Box<Finding>>,
    /// What would settle it.
    pub help: Option<String>,
}

impl Undecided {
    pub fn because(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), rising: Vec::new(), suspect: None, help: None }
    }
}

/// The memory of a watched process at one time, in bytes. All but `device` add up to its RSS, less the
/// pages of files.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Moment {
    pub seconds: f64,
    /// In tracked blocks.
    pub live: i64,
    /// Free inside `malloc`.
    pub free: i64,
    /// Copied from the parent since the fork.
    pub copied: i64,
    pub untracked: i64,
    pub shared: i64,
    pub device: i64,
}

/// Where a resource stood before the first pass, and where it ended.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Level {
    pub resource: Resource,
    pub bytes: Option<Amount>,
    pub count: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Amount {
    pub start: i64,
    pub settled: i64,
}

impl Report {
    /// Not `Default`, with which a user could take an error for a pass.
    #[doc(hidden)]
    pub fn empty() -> Self {
        Self {
            findings: Vec::new(),
            undecided: None,
            suspected: Vec::new(),
            passes: 0,
            levels: Vec::new(),
            unwatched: Vec::new(),
            settled_high: None,
            caches: Vec::new(),
            charts: Vec::new(),
            segments: Vec::new(),
            timeline: Vec::new(),
            profile: None,
            replay: None,
        }
    }

    #[doc(hidden)]
    pub fn without_verdict(undecided: Undecided) -> Self {
        Self { undecided: Some(undecided), ..Self::empty() }
    }

    /// True when the check reached a verdict and found nothing that `leakgate.toml` does not list.
    pub fn is_clean(&self) -> bool {
        self.findings.iter().all(Finding::is_known) && self.undecided.is_none()
    }

    /// What went wrong, the likeliest cause first. Known findings are among them.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What a steady verdict must not hide: 64 MiB or more that was kept after the first pass, and any
    /// allocator that was in use and was not measured. They fail nothing.
    pub fn warnings(&self) -> Vec<String> {
        let in_use = self.unwatched.iter().filter(|what| matches!(what, Unwatched::InUse(_)));
        self.settled_high
            .iter()
            .cloned()
            .chain(in_use.map(|what| format!("nothing watched {what}")))
            .collect()
    }

    /// Why the check could not judge, if it could not. Such a report is never clean.
    pub fn undecided(&self) -> Option<&str> {
        self.undecided.as_ref().map(|undecided| undecided.reason.as_str())
    }

    /// How many passes were judged. Warm-up passes are not among them.
    pub fn passes(&self) -> usize {
        self.passes
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
