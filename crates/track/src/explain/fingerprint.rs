//! What makes two explained findings the same fault. It has no line, amount or address.

use std::collections::BTreeSet;

use leakgate_core::finding::{Allocation, Explanation, Frame};

/// Its file and its function, as alike as can be whether or not it was inlined.
fn name_of(frame: &Frame) -> String {
    let file = frame.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or("");
    format!("{file}:{}", if frame.is_closure() { "" } else { frame.short_function() })
}

fn maker_of(allocation: &Allocation) -> String {
    format!("{} {}", allocation.what, allocation.maker().map_or(String::new(), name_of))
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(parts)).join(",")
}

/// For a user's own loop: every function that keeps memory, so that a known leak cannot hide a new one
/// from somewhere else.
pub fn by_origins(explanation: &Explanation) -> String {
    joined(explanation.origins.iter().map(|origin| {
        let named = origin.allocation.user_frames().filter(|frame| !frame.is_closure());
        let callers: Vec<_> = named.take(2).map(name_of).collect();
        format!("{} from {}", maker_of(&origin.allocation), callers.join(" from "))
    }))
}

/// For a library under many programs: how the memory is held, whatever it is and whatever made it.
pub fn by_holder(
    leakgate_core::finding::Holder { root, hops, .. }: &leakgate_core::finding::Holder,
) -> String {
    use leakgate_core::finding::RootKind::*;
    let makers =
        |count: usize| joined(hops.iter().take(count).map(|hop| maker_of(&hop.allocation)));
    let is_segment = |allocation: &Allocation| allocation.what.ends_with(" allocation");
    let name = root.name.as_deref().unwrap_or("");
    let how = match root.kind {
        Static | ThreadLocal | Global => name.into(),
        Lost | Stack => makers(1),
        // The last hop may be a segment, whose maker depends on the driver.
        Variable => makers(hops.iter().take_while(|hop| !is_segment(&hop.allocation)).count()),
        // One cache may be filled by the caller's work, or by the library's own threads.
        Subject => format!(
            "{name}/{}/{}",
            makers(2),
            hops.iter().any(|hop| hop.allocation.is_in_background)
        ),
        Cycle => {
            let members = || hops.iter().filter(|hop| hop.is_in_cycle).map(|hop| &hop.allocation);
            // A cycle that one helper makes is told by who called that.
            let functions = |depth| {
                let named = |member: &Allocation| {
                    member.trail().filter(|frame| !frame.is_closure()).nth(depth).map(name_of)
                };
                BTreeSet::from_iter(members().filter_map(named))
            };
            let callers = if functions(0).len() == 1 { functions(1) } else { BTreeSet::new() };
            format!("{}/{}", makers(members().count()), joined(callers))
        }
    };
    format!("{:?}/{how}", root.kind)
}

/// For a library whose tensors keep their graphs, so that the path from one depends on the program.
pub fn by_root(holder: &leakgate_core::finding::Holder) -> String {
    use leakgate_core::finding::RootKind::{Subject, Variable};
    match holder.root.kind {
        Variable => "Variable".into(),
        // A gradient, or what was made from one.
        Subject => "Gradient".into(),
        _ => by_holder(holder),
    }
}

/// A thread is its own root, so it is told by who started it.
pub fn by_starter(explanation: &Explanation) -> String {
    let threads = explanation.origins.iter().filter(|origin| origin.allocation.what == "thread");
    joined(threads.map(|origin| maker_of(&origin.allocation)))
}
