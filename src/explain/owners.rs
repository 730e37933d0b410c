//! Tells the host object that owns a device block from the pool, whose books point to every block.

use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graph::{Graph, Node};
use crate::ledger::record::{Block, Space};

/// Leaves each device block one referrer: not one made in the pool's own file, and else the one made
/// soonest after it, as a tensor's storage is.
pub(super) fn keep_to_owners(graph: &mut Graph, allocations: &mut Allocations) {
    let mut modules = FxHashMap::default();
    let mut numbers = FxHashMap::default();
    let mut module_of = |block: &Block| {
        *modules.entry(block.site.number).or_insert_with(|| {
            let maker = allocations.maker_of(block.site)?;
            let module =
                maker.file.or_else(|| Some(maker.function?.rsplit_once("::")?.0.to_owned()))?;
            let unused = numbers.len();
            Some(*numbers.entry(module).or_insert(unused))
        })
    };
    for node in 0..graph.blocks.len() as Node {
        let block = *graph.block(node);
        if block.site.space == Space::Heap {
            continue;
        }
        let pool = module_of(&block);
        let ranked = graph.referrers(node).iter().map(|&referrer| {
            let host = graph.block(referrer);
            let is_pools = pool.is_some() && module_of(host) == pool;
            (is_pools, host.made_at.wrapping_sub(block.made_at), referrer)
        });
        let Some((is_pools, delay, owner)) = ranked.min() else { continue };
        graph.keep_only(node, owner);
        // A small pool may have its handles in the same file.
        if is_pools && delay > 1 && matches!(block.site.space, Space::Blocks { .. }) {
            graph.ownerless.push(node);
        }
    }
}
