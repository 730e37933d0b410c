//! What makes two explained findings the same fault. It has no line, amount or address.

use std::collections::BTreeSet;

use crate::finding::{Allocation, Explanation, Frame, Holder, RootKind};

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
pub(crate) fn by_origins(explanation: &Explanation) -> String {
    joined(explanation.origins.iter().map(|origin| {
        let named = origin.allocation.user_frames().filter(|frame| !frame.is_closure());
        let callers: Vec<_> = named.take(2).map(name_of).collect();
        format!("{} from {}", maker_of(&origin.allocation), callers.join(" from "))
    }))
}

/// For a library under many programs: how the memory is held, whatever it is.
#[cfg_attr(not(feature = "full"), expect(dead_code))]
pub(crate) fn by_holder(Holder { root, hops, .. }: &Holder) -> String {
    let telling = match root.kind {
        RootKind::Cycle => hops.iter().filter(|hop| hop.is_in_cycle).count(),
        RootKind::Lost | RootKind::Stack => 1,
        RootKind::Static | RootKind::ThreadLocal => 0,
        #[cfg(feature = "full")]
        RootKind::Subject => 2,
        #[cfg(feature = "full")]
        RootKind::Variable => {
            return format!(
                "variable/{}",
                joined(hops.iter().map(|hop| maker_of(&hop.allocation)))
            );
        }
    };
    let name = root.name.as_deref().and_then(|name| name.rsplit("::").next()).unwrap_or("");
    format!(
        "{:?}/{name}/{}",
        root.kind,
        joined(hops.iter().take(telling).map(|hop| maker_of(&hop.allocation)))
    )
}
