//! Says where a finding's memory was made, and who holds it.
//!
//! All of it runs where no counter sees it, and only after a failure or for a report.

mod allocations;
mod graph;
mod holders;
mod origins;
mod owners;
mod paths;
mod profile;
pub mod python;
mod roots;
mod symbols;

use std::ops::Range;
use std::sync::Mutex;

use allocations::Allocations;
use graph::Graph;
use leakgate_core::finding::profile::Profile;
use leakgate_core::finding::{Explanation, Resource, Root};
use leakgate_probe::lock;
use leakgate_probe::{self as probe, Memory};
pub use origins::Target;
pub use symbols::{Symbols, demangled};

use crate::record::{self, Space};

/// Memory that owns blocks, and that the search would not find by itself.
pub struct GivenRoot {
    pub root: Root,
    pub memory: Range<usize>,
    /// It may have stale bytes, so any other root is a likelier holder.
    pub is_last_resort: bool,
}

const ORIGINS_MAX: usize = 24;

/// Reading symbols is slow, so they are kept. The lock also lets one search run at a time.
fn with_allocations<T>(work: impl FnOnce(&mut Allocations) -> T) -> T {
    static KEPT: Mutex<Option<Allocations>> = Mutex::new(None);
    probe::private::untracked(|| work(lock(&KEPT).get_or_insert_default()))
}

fn space_of(resource: &Resource) -> Option<Space> {
    let has_pool =
        |memory| probe::with_pool_statistics(|statistics| statistics.of(memory).has_pool());
    Some(match resource {
        Resource::Device if has_pool(Memory::Device) => Space::Blocks { is_pinned: false },
        Resource::Pinned if has_pool(Memory::Pinned) => Space::Blocks { is_pinned: true },
        Resource::Device | Resource::DeviceReserved => Space::Segments { is_pinned: false },
        Resource::Pinned | Resource::PinnedReserved => Space::Segments { is_pinned: true },
        Resource::CHeap | Resource::Mapped => return None,
        // Whatever else is held, a handle to it mostly lies on the heap.
        _ => Space::Heap,
    })
}

/// `None` if the process does not record, or has no blocks to show for `resource`.
pub fn explain(resource: &Resource, target: Target, given: &[GivenRoot]) -> Option<Explanation> {
    let space = space_of(resource).filter(|_| record::is_on())?;
    with_allocations(|allocations| {
        let mut graph = Graph::scan(space, given);
        let mut groups = origins::groups(&graph, space, target, allocations);
        groups.truncate(ORIGINS_MAX);
        owners::keep_to_owners(&mut graph, allocations);
        let holders = holders::of(&groups, target, &graph, given, allocations);
        let origins: Vec<_> = groups.into_iter().map(|group| group.origin).collect();
        let help = allocations::help_for(&origins.first()?.allocation);
        Some(Explanation { is_rate: matches!(target, Target::Growth(_)), origins, holders, help })
    })
}

/// `None` if the process does not record.
pub fn profile() -> Option<Profile> {
    record::is_on().then(|| with_allocations(profile::take))
}
