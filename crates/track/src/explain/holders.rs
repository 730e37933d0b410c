//! The paths from roots to the memory of a finding.

use std::collections::BTreeMap;

use leakgate_core::finding::{Allocation, AllocationKind, Frame, Holder, Hop, Root, RootKind};
use rustc_hash::FxHashMap;

use super::GivenRoot;
use super::allocations::Allocations;
use super::graph::{Graph, Node};
use super::origins::{Group, Target};
use super::paths::{Ancestry, source_of};

const GROUPS_SEARCHED: usize = 4;
const HOLDERS_MAX: usize = 3;
/// So many are a long chain, which no stale pointer explains.
const ANCESTORS_MAX: usize = 200_000;

/// One path from a root to one block.
#[derive(Clone)]
struct RootPath {
    root: Root,
    is_sure: bool,
    nodes: Vec<Node>,
    /// How many of the first nodes form a cycle.
    cycle: usize,
}

struct Search<'a> {
    graph: &'a Graph,
    given: &'a [GivenRoot],
    allocations: &'a mut Allocations,
    is_rooted: Vec<bool>,
    /// A block from before this time is no part of the leak.
    since: u64,
}

/// Those of the largest group first. A smaller one is shown only if something else holds it.
pub(super) fn of(
    groups: &[Group],
    target: Target,
    graph: &Graph,
    given: &[GivenRoot],
    allocations: &mut Allocations,
) -> Vec<Holder> {
    // Some of these blocks may be rightly held.
    let is_mixed = matches!(target, Target::MadeSince(..));
    let mut is_rooted = vec![false; graph.blocks.len()];
    graph.rooted.iter().for_each(|&(node, _)| is_rooted[node as usize] = true);
    let mut search = Search { graph, given, allocations, is_rooted, since: target.since() };
    let mut holders: Vec<Holder> = Vec::new();
    let total: f64 = groups.iter().map(|group| group.origin.bytes).sum();
    for group in groups.iter().take(GROUPS_SEARCHED) {
        let mut found = search.holders_of(&group.samples);
        if is_mixed && group.samples.len() > 1 {
            let mut each = group.samples.iter().flat_map(|&sample| search.holders_of(&[sample]));
            found = each
                .find(|holder| holder.root.kind >= RootKind::Cycle)
                .map_or(found, |lost| vec![lost]);
        }
        let share = (total > 0.0 && !is_mixed).then(|| group.origin.bytes / total);
        match holders.iter_mut().find(|old| found.iter().any(|new| old.root == new.root)) {
            Some(old) => old.share = old.share.zip(share).map(|(earlier, more)| earlier + more),
            None => holders.extend(found.into_iter().map(|holder| Holder { share, ..holder })),
        }
    }
    // What nothing reaches is surely leaked, while a root may have a right to what it holds.
    holders.sort_by_key(|holder| is_mixed && holder.root.kind < RootKind::Cycle);
    holders.truncate(HOLDERS_MAX);
    holders
}

impl Search<'_> {
    fn holders_of(&mut self, samples: &[Node]) -> Vec<Holder> {
        let paths: Vec<_> = samples.iter().map(|&sample| self.paths_to(sample)).collect();
        let votes = |path: &RootPath| {
            paths.iter().filter(|others| others.iter().any(|other| other.root == path.root)).count()
        };
        let most = paths.iter().flatten().map(votes).max().unwrap_or(0);
        let best = paths.iter().find(|some| some.iter().any(|path| votes(path) == most));
        let chosen: Vec<_> = best
            .into_iter()
            .flatten()
            .filter(|path| votes(path) == most)
            .take(HOLDERS_MAX)
            .collect();
        let holder = |path: &&RootPath| {
            let graph = self.graph;
            let guess = if let Some(thread) = graph.unsearched_threads.first() {
                Some(format!("the stack of the thread `{thread}` could not be searched"))
            } else if path.nodes.last().is_some_and(|last| graph.ownerless.contains(last)) {
                Some(
                    "only its pool points to the block, so its owner may have been forgotten"
                        .into(),
                )
            } else if most < samples.len() {
                Some("it reaches only some of the memory".into())
            } else if chosen.len() > 1 {
                Some("other roots reach the memory too, and a weak or stale pointer looks like an owner".into())
            } else if path.root.kind == RootKind::Lost {
                Some("a pointer that is disguised, or lies in an older block of the C heap, would not be seen".into())
            } else {
                (!path.is_sure).then(|| {
                    "the pointer lies in a register, or in a function that it called".into()
                })
            };
            Holder { root: path.root.clone(), hops: self.hops(path), guess, share: None }
        };
        chosen.iter().map(holder).collect()
    }

    /// The shortest path from each root that adds something, the likeliest first.
    fn paths_to(&mut self, block: Node) -> Vec<RootPath> {
        let ancestry = Ancestry::of(block, self.graph);
        // Leaked blocks keep it whatever else does, and the rest may be stale pointers in padding.
        if ancestry.nodes.len() <= ANCESTORS_MAX
            && let Some(source) =
                source_of(block, self.graph, &mut |source| self.has_leaked(source))
        {
            return vec![self.path_from(source, &ancestry)];
        }
        // For each root and sureness, the place of its nearest node among the ancestors.
        let mut nearest = BTreeMap::new();
        for (place, &node) in ancestry.nodes.iter().enumerate() {
            self.roots_of(node)
                .into_iter()
                .for_each(|root| _ = nearest.entry(root).or_insert(place));
        }
        let mut ranked: Vec<_> = nearest.into_iter().collect();
        let is_last_resort = |root: &Root| {
            self.given.iter().any(|given| given.is_last_resort && given.root == *root)
        };
        ranked.sort_by_key(|((root, is_sure), place)| {
            (!is_sure, is_last_resort(root), root.kind == RootKind::Stack, *place)
        });
        let mut paths: Vec<RootPath> = Vec::new();
        for ((root, is_sure), place) in ranked.into_iter().take(64) {
            let nodes = ancestry.path_from(ancestry.nodes[place]);
            // One that gets there only through another's first block merely points to that holder.
            let adds_nothing = |path: &RootPath| {
                path.root == root || nodes.contains(&path.nodes[0]) || path.is_sure && !is_sure
            };
            if !paths.iter().any(adds_nothing) {
                paths.push(RootPath { root, is_sure, nodes, cycle: 0 });
            }
        }
        if paths.is_empty() {
            let source =
                source_of(block, self.graph, &mut |_| true).expect("every graph has a source");
            paths.push(self.path_from(source, &ancestry));
        }
        paths
    }

    /// Each with whether the pointer surely belongs to it.
    fn roots_of(&mut self, node: Node) -> Vec<(Root, bool)> {
        if !self.is_rooted[node as usize] {
            return Vec::new();
        }
        let slots =
            &self.graph.rooted[self.graph.rooted.partition_point(|&(other, _)| other < node)..];
        let slots = slots.iter().take_while(|&&(other, _)| other == node);
        let site = self.graph.block(node).site;
        slots.filter_map(|(_, slot)| slot.root(site, self.given, self.allocations)).collect()
    }

    /// The system holds a thread's own blocks, where we do not search.
    fn has_leaked(&mut self, source: &[Node]) -> bool {
        let first = self.graph.block(source[0]);
        first.made_at >= self.since
            && source.iter().all(|&node| self.roots_of(node).is_empty())
            && self.allocations.describe(first.site).kind != AllocationKind::Thread
    }

    fn path_from(&self, mut source: Vec<Node>, ancestry: &Ancestry) -> RootPath {
        source.sort_unstable();
        // The farthest first, which for a plain ring is the order of its pointers.
        let members =
            ancestry.nodes.iter().rev().copied().filter(|node| source.binary_search(node).is_ok());
        let mut nodes: Vec<_> = members.collect();
        let exit = *nodes.last().expect("a source is among the ancestors");
        let is_cycle = nodes.len() > 1 || self.graph.referrers(exit).contains(&exit);
        let cycle = if is_cycle { nodes.len() } else { 0 };
        nodes.extend(ancestry.path_from(exit).into_iter().skip(1));
        let kind = if cycle > 0 { RootKind::Cycle } else { RootKind::Lost };
        RootPath { root: Root::new(kind, None), is_sure: true, nodes, cycle }
    }

    /// A chain comes by the same places again and again, and each is given once.
    fn hops(&mut self, path: &RootPath) -> Vec<Hop> {
        let (mut hops, mut by_site): (Vec<Hop>, _) = (Vec::new(), FxHashMap::default());
        let mut last = 0;
        for (place, &node) in path.nodes.iter().enumerate() {
            let (site, is_in_cycle) = (self.graph.block(node).site, place < path.cycle);
            last = *by_site.entry((site.number, is_in_cycle)).or_insert_with(|| {
                let allocation = self.allocations.describe(site);
                let is_alike = |hop: &Hop| {
                    hop.is_in_cycle == is_in_cycle
                        && lines_of(&hop.allocation) == lines_of(&allocation)
                };
                hops.iter().position(is_alike).unwrap_or_else(|| {
                    hops.push(Hop { allocation, blocks: 0, is_in_cycle });
                    hops.len() - 1
                })
            });
            hops[last].blocks += 1;
        }
        hops[last..].rotate_left(1);
        hops
    }
}

fn lines_of(allocation: &Allocation) -> impl PartialEq {
    let line = |frame: &Frame| (frame.file.clone(), frame.line.map_or(frame.address, u64::from));
    (
        allocation.kind.clone(),
        allocation.statement,
        allocation.allocating_frame().map(line),
        allocation.place().map(line),
    )
}
