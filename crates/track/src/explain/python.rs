//! Explanations for Python code. The interpreter finds the holders, and gives them as JSON.

use leakgate_core::finding::{Allocation, Code, Frame, Holder, Hop, Origin, Root, RootKind};
use serde_json::Value;

use crate::native::{self, Survivors};

fn list<T>(items: &Value, convert: impl Fn(&Value) -> T) -> Vec<T> {
    items.as_array().into_iter().flatten().map(convert).collect()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn frames(frames: &Value) -> Vec<Frame> {
    list(frames, |frame| Frame {
        function: text(&frame["function"]),
        file: text(&frame["file"]),
        line: frame["line"].as_u64().map(|line| line as u32),
        column: None,
        text: text(&frame["text"]),
        binary: String::new(),
        address: 0,
        code: if frame["is_users"] == true { Code::User } else { Code::Library },
    })
}

fn allocation(what: String, frames: Vec<Frame>) -> Allocation {
    Allocation { what, statement: None, frames, is_in_background: false }
}

pub fn origins(origins: &Value) -> Vec<Origin> {
    list(origins, |origin| Origin {
        allocation: allocation(
            text(&origin["what"]).unwrap_or_default(),
            frames(&origin["frames"]),
        ),
        bytes: origin["bytes"].as_f64().unwrap_or(0.0),
        blocks: origin["blocks"].as_f64().unwrap_or(0.0),
    })
}

/// Each with what tells it from others, which has no line or amount.
pub fn holders(holders: &Value) -> Vec<(Holder, String)> {
    list(holders, |holder| {
        let kind = match holder["root"].as_str() {
            Some("variable") => RootKind::Variable,
            Some("global") => RootKind::Global,
            Some("cycle") => RootKind::Cycle,
            _ => RootKind::Lost,
        };
        let hops = list(&holder["hops"], |hop| Hop {
            allocation: allocation(text(&hop["what"]).unwrap_or_default(), Vec::new()),
            blocks: 1,
            is_in_cycle: hop["is_in_cycle"] == true,
        });
        let root = Root { kind, name: text(&holder["name"]), thread: None };
        (Holder { root, hops, guess: None }, text(&holder["identity"]).unwrap_or_default())
    })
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
