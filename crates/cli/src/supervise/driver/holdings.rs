//! What each stack of a process holds, and what it has left at the end.

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_journal::{ResourceKind, Source};
use leakgate_report::words::{counted, quantity};

use super::Calls;
use crate::supervise::site::Site;

const STACKS_SHOWN: usize = 3;

pub(super) fn resource_of(resource_kind: ResourceKind) -> Resource {
    match resource_kind {
        ResourceKind::Device => Resource::Device,
        ResourceKind::Pinned => Resource::Pinned,
        ResourceKind::Stream => Resource::Streams,
        ResourceKind::Event => Resource::Events,
        ResourceKind::Context => Resource::Counter("contexts".into()),
    }
}

pub(super) fn in_words(resource_kind: ResourceKind, [bytes, count]: [f64; 2]) -> String {
    quantity(&resource_of(resource_kind), (bytes > 0.0).then_some(bytes), Some(count))
}

/// Each with the number of its stack, in that order.
pub(super) fn sites_of<'a>(resource_kind: ResourceKind, calls: &Calls<'a>) -> Vec<(u32, &'a Site)> {
    let sites =
        calls.process.sites.iter().filter(|(_, it)| it.source == Source::Driver(resource_kind));
    let mut sites = Vec::from_iter(sites.map(|(number, site)| (number.wrapping_add(1), site)));
    sites.sort_by_key(|&(number, _)| number);
    sites
}

/// The largest of `stacks`, each with its role, and a note if there are more.
pub(super) fn largest(
    mut stacks: Vec<(u32, [f64; 2])>,
    role: impl Fn([f64; 2]) -> String,
) -> (Vec<(u32, String)>, Vec<String>) {
    stacks.sort_by_key(|&(number, amount)| largest_first(number, amount));
    let shown = stacks.iter().take(STACKS_SHOWN).map(|&(number, amount)| (number, role(amount)));
    let more = (stacks.len() > STACKS_SHOWN)
        .then(|| format!("these are the largest of {}", counted(stacks.len() as f64, "stack")));
    (shown.collect(), Vec::from_iter(more))
}

pub(super) fn largest_first(stack: u32, amount: [f64; 2]) -> impl Ord {
    (amount.map(|it| -it as i64), stack)
}

/// The memory that the process never freed.
pub(super) fn residue(calls: &Calls) -> Vec<Finding> {
    let sum = |one: [f64; 2], other: [f64; 2]| [one[0] + other[0], one[1] + other[1]];
    let left_of = |resource_kind| {
        let sites = sites_of(resource_kind, calls).into_iter();
        let sites = sites.map(|(number, site)| (number, sum(site.held, site.abandoned)));
        let sites: Vec<_> = sites.filter(|(_, [_, count])| *count > 0.0).collect();
        let (total, resource) =
            (sites.iter().map(|&(_, left)| left).reduce(sum)?, resource_of(resource_kind));
        let message =
            format!("the process never freed {} of {resource}", in_words(resource_kind, total));
        let (stacks, notes) =
            largest(sites, |amount| format!("{}, made", in_words(resource_kind, amount)));
        Some(Finding { notes, ..calls.finding((Kind::Residue, resource, None), message, &stacks) })
    };
    [ResourceKind::Device, ResourceKind::Pinned].into_iter().filter_map(left_of).collect()
}
