//! Groups the memory of a finding by where it was made.

use std::collections::BTreeMap;

use leakgate_core::finding::{Allocation, Frame, Origin};
use leakgate_core::steady::rate_if_growing;
use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graph::{Graph, Node};
use crate::record::{AllocationSite, RecordedBlock, SiteHistory, Space, all_sites};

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
            Self::Growth(site_history) => {
                site_history.samples.first().map_or(u64::MAX, |first| first.time)
            }
            Self::MadeSince(time, _) => time,
            Self::BlockAt { since, .. } => since,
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
    let since = target.since();
    let is_meant = |block: &RecordedBlock| match target {
        Target::Growth(_) => block.made_at >= since,
        Target::MadeSince(_, except) => {
            block.made_at >= since && !except.contains(&(block.start as u64))
        }
        Target::BlockAt { address, .. } => block.start as u64 == address,
    };
    let mut nodes_by_site: FxHashMap<usize, Vec<Node>> = FxHashMap::default();
    for (node, block) in
        (0..).zip(&graph.blocks).filter(|(_, block)| block.site.space == space && is_meant(block))
    {
        nodes_by_site.entry(block.site.number).or_default().push(node);
    }
    let mut by_place: BTreeMap<_, (Allocation, Vec<&AllocationSite>, Vec<Node>)> = BTreeMap::new();
    for site in all_sites() {
        let Some(nodes) = nodes_by_site.remove(&site.number) else { continue };
        let allocation = allocations.describe(site);
        let (_, sites, all) =
            by_place.entry(place_of(&allocation)).or_insert((allocation, Vec::new(), Vec::new()));
        sites.push(site);
        all.extend(nodes);
    }
    let amounts = |rate: &dyn Fn(&[i64]) -> f64| {
        let amount_of = |(_, sites, nodes): &(_, Vec<&AllocationSite>, Vec<Node>)| match target {
            Target::Growth(site_history) => [0, 1].map(|unit| {
                rate(&series_of(site_history, sites, unit)) / site_history.passes_per_sample as f64
            }),
            _ => {
                [nodes.iter().map(|&node| graph.block(node).bytes as f64).sum(), nodes.len() as f64]
            }
        };
        Some(by_place.values().map(amount_of).collect::<Vec<_>>())
            .filter(|all| all.as_flattened().iter().any(|&amount| amount > 0.0))
    };
    // A leak may be spread so thinly that no one place meets the rule.
    let amounts = amounts(&|series_of| rate_if_growing(series_of).unwrap_or(0.0))
        .or_else(|| amounts(&late_rate));
    let with_amounts = by_place.into_values().zip(amounts.unwrap_or_default());
    let mut groups: Vec<_> = with_amounts
        .filter(|(_, [bytes, blocks])| bytes + blocks > 0.0)
        .map(|((allocation, _, nodes), [bytes, blocks])| Group {
            origin: Origin { allocation, bytes, blocks },
            samples: samples_of(nodes, graph),
        })
        .collect();
    groups.sort_by(|a, b| b.origin.bytes.total_cmp(&a.origin.bytes));
    groups
}

/// Stacks that differ only in library code or far from the allocation are one place.
fn place_of(allocation: &Allocation) -> impl Ord + use<> {
    let line = |frame: &Frame| (frame.file.clone(), frame.line.map_or(frame.address, u64::from));
    let frames = allocation.allocating_frame().into_iter().chain(allocation.user_frames().take(3));
    (allocation.kind.name().to_owned(), allocation.statement, Vec::from_iter(frames.map(line)))
}

/// What `sites` held together at each sample, in bytes or in blocks.
fn series_of(site_history: &SiteHistory, sites: &[&AllocationSite], unit: usize) -> Vec<i64> {
    let held = |by_site: &[[u64; 2]]| {
        sites.iter().filter_map(|site| Some(by_site.get(site.number)?[unit] as i64)).sum()
    };
    site_history.samples.iter().map(|sample| held(&sample.by_site)).collect()
}

fn late_rate(series_of: &[i64]) -> f64 {
    let late = &series_of[series_of.len() / 2..];
    late.last()
        .zip(late.first())
        .map_or(0.0, |(last, first)| (last - first).max(0) as f64 / (late.len() - 1).max(1) as f64)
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
