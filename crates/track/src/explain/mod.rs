//! Says where a finding's memory was made, and who holds it.
//!
//! All of it runs where no counter sees it, and only after a failure or for a report.

mod allocations;
mod caches;
mod graph;
mod holders;
mod origins;
mod owners;
mod paths;
mod profile;
pub mod python;
pub mod remote;
mod roots;
mod symbols;

use std::ops::Range;
use std::sync::Mutex;

use allocations::Allocations;
pub use caches::NativeCache;
use graph::Graph;
use leakgate_core::finding::profile::Profile;
use leakgate_core::finding::{
    Allocation, AllocationKind, Explanation, Frame, GrowthCause, Origin, Resource, Root, RootKind,
};
use leakgate_probe::lock;
use leakgate_probe::{self as probe, Memory};
pub use origins::{Target, merged};
pub use symbols::{Symbols, demangled};

use crate::record::{self, SiteHistory, SiteRise, Space};
use crate::{Others, loaded_files, os};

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
        Resource::CHeap => Space::Malloc,
        Resource::Mapped => Space::Mapped,
        Resource::Resident | Resource::Processes | Resource::ChildMemory => return None,
        // Whatever else is held, a handle to it mostly lies on the heap.
        _ => Space::Heap,
    })
}

/// `None` if there are no blocks to show for `resource`. Holders take a process that records.
pub fn explain(resource: &Resource, target: Target, given: &[GivenRoot]) -> Option<Explanation> {
    let space = space_of(resource)?;
    if !record::is_on() {
        let Target::Growth(site_history) = target else { return None };
        return without_holders(site_history.suspects(|other| other == space), true);
    }
    search(space, target, given, usize::MAX).pop()
}

/// An explanation for each place that made memory of `resource`, the largest first.
pub fn explain_each(resource: &Resource, target: Target, given: &[GivenRoot]) -> Vec<Explanation> {
    let space = space_of(resource).filter(|_| record::is_on());
    space.map_or(Vec::new(), |space| search(space, target, given, 1))
}

fn search(
    space: Space,
    target: Target,
    given: &[GivenRoot],
    origins_each: usize,
) -> Vec<Explanation> {
    with_allocations(|allocations| {
        let mut graph = Graph::scan(space, given);
        let mut groups = origins::groups(&graph, space, target, allocations);
        groups.truncate(ORIGINS_MAX);
        owners::keep_to_owners(&mut graph, allocations);
        let explanations = groups.chunks(origins_each).map(|groups| {
            let holders = holders::of(groups, target, &graph, given, allocations);
            let cause = holders.first().and_then(|holder| match holder.root.kind {
                RootKind::Cycle | RootKind::Lost => {
                    graph.unsearched_threads.is_empty().then_some(GrowthCause::Lost)
                }
                _ => Some(GrowthCause::Held),
            });
            Explanation {
                is_rate: matches!(target, Target::Growth(_)),
                origins: groups.iter().map(|group| group.origin.clone()).collect(),
                holders,
                cause,
                help: allocations::help_for(&groups[0].origin.allocation),
            }
        });
        explanations.collect()
    })
}

/// `None` if there are no sites.
pub fn without_holders(rises: Vec<SiteRise>, is_rate: bool) -> Option<Explanation> {
    let origins = origins(rises);
    (!origins.is_empty()).then(|| Explanation { is_rate, origins, ..Explanation::default() })
}

/// The places of these sites, the largest first.
pub fn origins(rises: Vec<SiteRise>) -> Vec<Origin> {
    origins_of_kinds(rises.into_iter().map(|rise| (rise, None)).collect())
}

/// The same, for a caller that knows what the blocks of some sites are.
pub fn origins_of_kinds(rises: Vec<(SiteRise, Option<AllocationKind>)>) -> Vec<Origin> {
    let places = with_allocations(|allocations| origins::by_place(rises, allocations));
    places.into_iter().take(ORIGINS_MAX).map(|(origin, _)| origin).collect()
}

pub fn describe(site: &record::AllocationSite) -> Allocation {
    with_allocations(|allocations| allocations.describe(site))
}

/// Marks the sites that fill a known native cache as bounded. Gives each such cache, with its bytes.
pub fn set_native_caches_aside(site_history: &mut SiteHistory) -> Vec<(&'static NativeCache, f64)> {
    // Reading a library's symbols takes a second, which a run that keeps next to nothing is spared.
    const BYTES_WORTH_NAMING: f64 = (1 << 20) as f64;
    let is_native = |space| matches!(space, Space::Malloc | Space::Mapped);
    let (kept, mut found) = (site_history.kept(is_native), Vec::<(&NativeCache, f64)>::new());
    let total: f64 = kept.iter().map(|rise| rise.bytes).sum();
    if total < BYTES_WORTH_NAMING && site_history.sure_suspects(is_native).is_empty() {
        return found;
    }
    for SiteRise { site, bytes, .. } in kept {
        let cache = NativeCache::filled_by(&describe(site));
        if let Some(cache) =
            cache.filter(|cache| site_history.rising_passes(site) <= cache.entries())
        {
            site_history.mark_bounded([site.number]);
            match found.iter_mut().find(|(other, _)| other.name == cache.name) {
                Some((_, sum)) => *sum += bytes,
                None => found.push((cache, bytes)),
            }
        }
    }
    found
}

/// A thread, whose stack another can take.
#[derive(Clone, Copy)]
pub struct ThreadHandle {
    id: u32,
    python_state: usize,
}

impl ThreadHandle {
    pub fn current() -> Self {
        let frames = crate::python::interpreter().and_then(|it| it.frames.as_ref());
        Self { id: os::thread_id(), python_state: frames.map_or(0, |frames| frames.this_thread()) }
    }

    /// The innermost frame first.
    pub fn stack(self) -> Vec<Frame> {
        with_allocations(|allocations| {
            let (files, interpreter) = (loaded_files(), crate::python::interpreter());
            let (addresses, python) =
                Others::list().pause_for(String::new(), &files, |threads, _| {
                    let (mut addresses, mut python) = (Vec::new(), Vec::new());
                    let Some(thread) = threads.iter().find(|it| it.id == self.id) else {
                        return (addresses, python);
                    };
                    let native = thread.frames.iter().map(|&(address, _)| address);
                    let native = native
                        .take_while(|&at| !interpreter.is_some_and(|it| it.is_evaluating(at)));
                    addresses
                        .extend(native.filter(|&at| !interpreter.is_some_and(|it| it.hides(at))));
                    if let Some(frames) = interpreter.and_then(|it| it.frames.as_ref()) {
                        // SAFETY: the thread is paused, so its frames are still running.
                        unsafe {
                            frames.walk(self.python_state, |frame| {
                                python.push(frames.resolve(frame));
                                true
                            })
                        };
                    }
                    (addresses, python)
                });
            let mut frames = Vec::from_iter(
                addresses.into_iter().flat_map(|at| allocations.frames_at(at).to_vec()),
            );
            frames.extend(python.iter().filter_map(|frame| allocations.python.frame(frame)));
            frames
        })
    }
}

/// `None` if the process does not record.
pub fn profile() -> Option<Profile> {
    record::is_on().then(|| with_allocations(profile::take))
}
