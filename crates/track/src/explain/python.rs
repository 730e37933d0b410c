//! Explanations for Python code. The Python package finds the holders.

use std::collections::BTreeMap;

use leakgate_core::finding::{
    Allocation, AllocationKind, Code, Frame, GrowthCause, Holder, Hop, Root, RootKind,
};

use super::with_allocations;
use crate::python::PythonFrame;

/// Tells the user's Python files from those of libraries.
#[derive(Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(deny_unknown_fields))]
pub struct PythonFiles {
    /// How the names of libraries' files start.
    libraries: Vec<String>,
    /// The same for the package's own, which no report shows.
    own: Vec<String>,
    /// The file, the name and the first line of the body, which is the user's wherever it lies.
    body: Option<(String, String, u32)>,
}

impl PythonFiles {
    pub fn of_watched_process(libraries: Vec<String>) -> Self {
        Self { libraries, own: vec!["<leakgate>".into(), "<shim>".into()], body: None }
    }

    pub fn install(self) {
        with_allocations(|allocations| {
            allocations.python = self;
            allocations.sources.clear();
        });
    }

    /// `None` for one of the package's or the interpreter's own.
    pub fn frame(&self, PythonFrame { file, function, line }: &PythonFrame) -> Option<Frame> {
        let is_users = self.body.as_ref().is_some_and(|body| body.0 == *file)
            || !(self.libraries.iter().any(|start| file.starts_with(start))
                || file.contains("/site-packages/")
                || file.contains("/dist-packages/"));
        (is_users || !self.own.iter().any(|start| file.starts_with(start))).then(|| Frame {
            function: Some(function.clone()),
            file: Some(file.clone()),
            line: Some(*line),
            column: None,
            text: None,
            binary: String::new(),
            address: 0,
            code: if is_users { Code::User } else { Code::Library },
        })
    }
}

/// For a file that is not on disk, as a notebook's cell is not.
pub fn set_source(file: String, text: String) {
    with_allocations(|allocations| allocations.sources.insert(file, text));
}

/// The first line of the body, for memory that no Python line made.
pub fn body_frame() -> Option<Frame> {
    with_allocations(|allocations| {
        let (file, function, line) = allocations.python.body.clone()?;
        let frame = allocations.python.frame(&PythonFrame { file, function, line })?;
        Some(Frame { text: allocations.text_of(&frame), ..frame })
    })
}

/// `Explanation` of `_messages.py`.
#[derive(Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(deny_unknown_fields))]
pub struct PythonExplanation {
    /// By the numbers of sites.
    pub sites: BTreeMap<usize, SiteLabel>,
    pub holders: Vec<PythonHolder>,
    pub functions: Vec<String>,
    pub cause: Option<GrowthCause>,
    pub help: Option<String>,
}

#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(deny_unknown_fields))]
pub struct SiteLabel {
    /// Its objects, in words.
    pub what: String,
    /// The site whose stack is to be shown for it.
    pub shown_at: usize,
}

/// `Holder` of `_references.py`.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub struct PythonHolder {
    root: PythonRoot,
    name: Option<String>,
    function: Option<String>,
    hops: Vec<PythonHop>,
    /// What tells it from others. It has no line, index or amount.
    pub key: String,
    share: Option<f64>,
}

#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "lowercase"))]
pub enum PythonRoot {
    Variable,
    Global,
    Cycle,
    Lost,
}

#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
struct PythonHop {
    /// The attribute or index that leads to the object, if any.
    label: String,
    description: String,
    is_in_cycle: bool,
}

impl PythonHolder {
    pub fn holder(&self) -> Holder {
        let kind = match self.root {
            PythonRoot::Variable => RootKind::Variable,
            PythonRoot::Global => RootKind::Global,
            PythonRoot::Cycle => RootKind::Cycle,
            PythonRoot::Lost => RootKind::Lost,
        };
        let hops = self.hops.iter().map(|PythonHop { label, description, is_in_cycle }| {
            let colon = if label.is_empty() { "" } else { ": " };
            let allocation = allocation(format!("{label}{colon}{description}"), Vec::new());
            Hop { allocation, blocks: 1, is_in_cycle: *is_in_cycle }
        });
        let root = Root { function: self.function.clone(), ..Root::new(kind, self.name.clone()) };
        Holder { root, hops: hops.collect(), guess: None, share: self.share }
    }
}

pub fn allocation(description: String, frames: Vec<Frame>) -> Allocation {
    let kind = AllocationKind::Described(description);
    Allocation { kind, statement: None, frames, is_in_background: false }
}
