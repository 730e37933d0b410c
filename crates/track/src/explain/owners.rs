//! Tells the host object that owns a device block from the pool, whose tables point to every block.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graph::{Graph, Node};
use crate::record::{RecordedBlock, Space};

/// What is known of the code that made each block.
struct AllocatingModules<'a> {
    allocations: &'a mut Allocations,
    /// For each site, the number of its file or module, and whether it makes a map.
    by_site: FxHashMap<usize, (Option<usize>, bool)>,
    modules: FxHashMap<String, usize>,
}

impl AllocatingModules<'_> {
    fn of(&mut self, block: &RecordedBlock) -> (Option<usize>, bool) {
        *self.by_site.entry(block.site.number).or_insert_with(|| {
            let (allocation, unused) = (self.allocations.describe(block.site), self.modules.len());
            let module = allocation.allocating_frame().and_then(|maker| {
                maker
                    .file
                    .as_deref()
                    .or_else(|| Some(maker.function.as_deref()?.rsplit_once("::")?.0))
            });
            (
                module.map(|module| *self.modules.entry(module.into()).or_insert(unused)),
                allocation.kind.is_map(),
            )
        })
    }
}

pub(super) fn keep_to_owners(graph: &mut Graph, allocations: &mut Allocations) {
    let mut makers = AllocatingModules {
        allocations,
        by_site: FxHashMap::default(),
        modules: FxHashMap::default(),
    };
    let (on_host, on_device): (Vec<_>, Vec<_>) =
        (0..graph.blocks.len() as Node).partition(|&node| {
            !matches!(graph.block(node).site.space, Space::Blocks { .. } | Space::Segments { .. })
        });
    let pools: BTreeSet<_> =
        on_device.into_iter().filter_map(|node| choose_owner(node, graph, &mut makers)).collect();
    let is_pools = |module: Option<usize>| module.is_some_and(|module| pools.contains(&module));
    // A pool's maps have an entry for each block, whose padding has what lay on the stack: often a
    // pointer to the object that was being made.
    for node in on_host.into_iter().take_while(|_| !pools.is_empty()) {
        if !graph.referrers(node).is_empty() && !is_pools(makers.of(graph.block(node)).0) {
            graph.retain_referrers(
                node,
                |_, host| !matches!(makers.of(host), (module, true) if is_pools(module)),
            );
        }
    }
}

/// Leaves a device block one referrer: not one made in the pool's own file, and else the one made
/// soonest after it, as a tensor's storage is. Gives the pool's file.
fn choose_owner(node: Node, graph: &mut Graph, makers: &mut AllocatingModules) -> Option<usize> {
    let block = *graph.block(node);
    let pool = makers.of(&block).0;
    let ranked = graph.referrers(node).iter().map(|&referrer| {
        let host = graph.block(referrer);
        (
            pool.is_some() && makers.of(host).0 == pool,
            host.made_at.wrapping_sub(block.made_at),
            referrer,
        )
    });
    let (is_pools, delay, owner) = ranked.min()?;
    graph.retain_referrers(node, |referrer, _| referrer == owner);
    // A small pool may have its handles in the same file.
    if is_pools && delay > 1 && matches!(block.site.space, Space::Blocks { .. }) {
        graph.ownerless.push(node);
    }
    pool
}
