//! What each stack of a process holds, and what it has left at the end.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use leakgate_core::finding::{Finding, Kind, Resource, Stack};
use leakgate_cudasim::journal::{Counts, ResourceKind, StackCounts};
use leakgate_report::words::{counted, quantity};
use leakgate_track::explain::Symbols;

use super::trace::Trace;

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

pub(super) fn read(pair: &[AtomicI64; 2]) -> [i64; 2] {
    pair.each_ref().map(|value| value.load(Relaxed))
}

pub(super) fn in_words(resource_kind: ResourceKind, [bytes, count]: [i64; 2]) -> String {
    quantity(&resource_of(resource_kind), (bytes > 0).then_some(bytes as f64), Some(count as f64))
}

pub(super) fn sites_of<'a>(
    resource_kind: ResourceKind,
    counts: &'a Counts,
    trace: &Trace,
) -> impl Iterator<Item = (u32, &'a StackCounts)> {
    let used = (0..).zip(&counts.sites).take(trace.stack_limit());
    used.filter(move |(_, site)| {
        site.resource_kind.load(Relaxed) == resource_kind as u64 && site.records.load(Relaxed) > 0
    })
}

/// The stacks of the largest of `sites`, and a note if there are more.
pub(super) fn largest(
    mut sites: Vec<(u32, [i64; 2])>,
    role: impl Fn([i64; 2]) -> String,
    trace: &Trace,
    symbols: &mut Symbols,
) -> (Vec<Stack>, Vec<String>) {
    sites.sort_by_key(|&(_, amount)| Reverse(amount));
    let shown = sites.iter().take(STACKS_SHOWN);
    let stacks = shown.filter_map(|&(number, amount)| trace.stack(number, &role(amount), symbols));
    let more = (sites.len() > STACKS_SHOWN)
        .then(|| format!("these are the largest of {}", counted(sites.len() as f64, "stack")));
    (stacks.collect(), Vec::from_iter(more))
}

/// The memory that the process never freed.
pub(super) fn residue(counts: &Counts, trace: &Trace, symbols: &mut Symbols) -> Vec<Finding> {
    let sum = |one: [i64; 2], other: [i64; 2]| [one[0] + other[0], one[1] + other[1]];
    let left_of = |resource_kind| {
        let sites = sites_of(resource_kind, counts, trace)
            .map(|(number, site)| (number, sum(read(&site.held), read(&site.abandoned))));
        let sites: Vec<_> = sites.filter(|(_, [_, count])| *count > 0).collect();
        let (total, resource) =
            (sites.iter().map(|&(_, left)| left).reduce(sum)?, resource_of(resource_kind));
        let message =
            format!("the process never freed {} of {resource}", in_words(resource_kind, total));
        let role = |amount| format!("{}, made", in_words(resource_kind, amount));
        let (stacks, notes) = largest(sites, role, trace, symbols);
        Some(Finding {
            notes,
            ..Finding::with_stacks(Kind::Residue, resource, None, message, stacks)
        })
    };
    [ResourceKind::Device, ResourceKind::Pinned].into_iter().filter_map(left_of).collect()
}
