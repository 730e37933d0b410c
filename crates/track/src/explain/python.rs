//! Explanations for Python code. The Python package finds the holders.

use leakgate_core::finding::{
    Allocation, AllocationKind, Frame, Holder, Hop, Origin, Root, RootKind,
};

use crate::native::{self, Survivors};

/// `Holder` of `_references.py`.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub struct PythonHolder {
    root: PythonRoot,
    name: Option<String>,
    hops: Vec<PythonHop>,
    /// What tells it from others. It has no line, index or amount.
    pub key: String,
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
        let root = Root { kind, name: self.name.clone(), thread: None };
        Holder { root, hops: hops.collect(), guess: None }
    }
}

pub fn allocation(description: String, frames: Vec<Frame>) -> Allocation {
    let kind = AllocationKind::Described(description);
    Allocation { kind, statement: None, frames, is_in_background: false }
}

/// What `native` has seen stay on the C heap. An allocation's `statement` is its site.
pub fn native_origins() -> Vec<Origin> {
    let origin = |Survivors { site, bytes, blocks, callers }| {
        let allocation =
            Allocation { statement: Some(site), ..allocation(maker(&callers), Vec::new()) };
        Origin { allocation, bytes, blocks }
    };
    native::survivors().into_iter().map(origin).collect()
}

/// ``C heap from `at::toDLPack` of libtorch_cpu.so``.
fn maker(callers: &[(String, Option<String>)]) -> String {
    // The first is our own file.
    let is_theirs = |file: &str| file != callers[0].0 && !file.contains("/libstdc++");
    let named = |(file, symbol): &(String, Option<String>)| {
        let function = addr2line::demangle_auto(symbol.as_deref()?.into(), None);
        let bare = function.split(['(', '<']).next()?.rsplit(' ').next()?.to_owned();
        let is_plumbing = bare.starts_with("std::") || bare.to_lowercase().contains("alloc");
        Some(format!("`{bare}` of {}", file.rsplit('/').next()?)).filter(|_| !is_plumbing)
    };
    let mut theirs = callers.iter().filter(|(file, _)| is_theirs(file)).peekable();
    let first = theirs.peek().and_then(|(file, _)| file.rsplit('/').next()).map(str::to_owned);
    // Past the library lies the interpreter, whose functions say nothing.
    let in_library = theirs.take_while(|(_, symbol)| {
        !symbol.as_deref().is_some_and(|name| name.trim_start_matches('_').starts_with("Py"))
    });
    let maker = in_library.filter_map(named).next().or(first);
    maker.map_or("C heap".into(), |maker| format!("C heap from {maker}"))
}
