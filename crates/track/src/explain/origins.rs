//! Groups the memory of a finding by where it was made.

use std::collections::BTreeMap;

use leakgate_core::finding::{Allocation, AllocationKind, Code, Frame, Origin};
use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graph::{Graph, Node};
use crate::record::{RecordedBlock, SiteHistory, SiteRise, Space};

/// Finding the symbols of more would take long, and they are the smallest.
const SITES_MAX: usize = 4096;

/// The memory that a finding is about.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// What grew over these passes.
    Growth(&'a SiteHistory),
    /// What was made from this time on, and is still held, but for the blocks at these addresses.
    MadeSince(u64, &'a [u64]),
    /// One block of the run that began at that time. An earlier run's leak cannot be its holder.
    BlockAt { address: u64, since: u64 },
}

impl Target<'_> {
    /// The time from which its blocks were made.
    pub(super) fn since(self) -> u64 {
        match self {
            Self::Growth(site_history) => site_history.end_of_first_pass(),
            Self::MadeSince(time, _) => time,
            Self::BlockAt { since, .. } => since,
        }
    }

    fn has(self, block: &RecordedBlock) -> bool {
        match self {
            Self::Growth(_) => block.made_at >= self.since(),
            Self::MadeSince(since, except) => {
                block.made_at >= since && !except.contains(&(block.start as u64))
            }
            Self::BlockAt { address, .. } => block.start as u64 == address,
        }
    }
}

pub(super) struct Group {
    pub origin: Origin,
    /// A few of its blocks, to search from.
    pub samples: Vec<Node>,
}

/// The largest first.
pub(super) fn groups(
    graph: &Graph,
    space: Space,
    target: Target,
    allocations: &mut Allocations,
) -> Vec<Group> {
    let mut nodes_by_site: FxHashMap<usize, Vec<Node>> = FxHashMap::default();
    for (node, block) in
        (0..).zip(&graph.blocks).filter(|(_, it)| it.site.space == space && target.has(it))
    {
        nodes_by_site.entry(block.site.number).or_default().push(node);
    }
    let mut rises = match target {
        Target::Growth(site_history) => site_history.suspects(|other| other == space),
        _ => Vec::from_iter(nodes_by_site.values().map(|nodes| SiteRise {
            site: graph.block(nodes[0]).site,
            bytes: nodes.iter().map(|&node| graph.block(node).bytes as f64).sum(),
            blocks: nodes.len() as f64,
        })),
    };
    rises.retain(|rise| nodes_by_site.contains_key(&rise.site.number));
    let group = |(origin, sites): (Origin, Vec<usize>)| {
        let nodes = sites.iter().flat_map(|site| &nodes_by_site[site]).copied();
        Group { origin, samples: samples_of(nodes.collect(), graph) }
    };
    by_place(rises.into_iter().map(|rise| (rise, None)).collect(), allocations)
        .into_iter()
        .map(group)
        .collect()
}

/// The largest first, each with the numbers of its sites.
pub(super) fn by_place(
    mut rises: Vec<(SiteRise, Option<AllocationKind>)>,
    allocations: &mut Allocations,
) -> Vec<(Origin, Vec<usize>)> {
    rises.sort_by(|(a, _), (b, _)| {
        b.bytes.total_cmp(&a.bytes).then(a.site.number.cmp(&b.site.number))
    });
    rises.truncate(SITES_MAX);
    rises.sort_by_key(|(rise, _)| rise.site.number);
    merged(rises.into_iter().map(|(SiteRise { site, bytes, blocks }, kind)| {
        let mut allocation = allocations.describe(site);
        allocation.kind = kind.unwrap_or(allocation.kind);
        (Origin { allocation, bytes, blocks }, site.number)
    }))
}

/// Adds up the origins of one place. The largest come first, each with the numbers of its sites.
pub fn merged(origins: impl Iterator<Item = (Origin, usize)>) -> Vec<(Origin, Vec<usize>)> {
    let mut places = BTreeMap::new();
    for (Origin { allocation, bytes, blocks }, site) in origins {
        let (origin, sites) = places
            .entry(place_of(&allocation))
            .or_insert((Origin { allocation, bytes: 0.0, blocks: 0.0 }, Vec::new()));
        (origin.bytes, origin.blocks) = (origin.bytes + bytes, origin.blocks + blocks);
        sites.push(site);
    }
    let mut places = Vec::from_iter(places.into_values());
    places.sort_by(|a, b| b.0.bytes.total_cmp(&a.0.bytes));
    places
}

/// Stacks that differ only in library code or far from the allocation are one place.
fn place_of(allocation: &Allocation) -> impl Ord + use<> {
    let line = |frame: &Frame| match (frame.line, &frame.function) {
        (None, Some(function)) if frame.code == Code::Library => (Some(function.clone()), 0),
        (line, _) => (frame.file.clone(), line.map_or(frame.address, u64::from)),
    };
    // With no symbols, the innermost frames may all be the allocator's.
    let depth =
        if allocation.place().is_some_and(|frame| frame.function.is_none()) { 12 } else { 3 };
    let frames =
        allocation.allocating_frame().into_iter().chain(allocation.user_frames().take(depth));
    (allocation.kind.name().to_owned(), allocation.statement, Vec::from_iter(frames.map(line)))
}

/// Those of middle age. Stale pointers are mostly to the newest, and the oldest may be start-up.
fn samples_of(mut nodes: Vec<Node>, graph: &Graph) -> Vec<Node> {
    let count = nodes.len();
    let mut at_eighth = |eighth: usize| {
        *nodes.select_nth_unstable_by_key(count * eighth / 8, |&node| graph.block(node).made_at).1
    };
    let mut samples = Vec::new();
    for sample in [4, 3, 5].map(&mut at_eighth).into_iter().chain(nodes.iter().copied().take(3)) {
        if samples.len() < 3 && !samples.contains(&sample) {
            samples.push(sample);
        }
    }
    samples
}
