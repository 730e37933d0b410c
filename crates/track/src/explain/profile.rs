//! All that has been recorded, with its stacks resolved.

use std::collections::BTreeMap;

use leakgate_core::finding::profile::{Change, Extent, HeapUse, Profile, Segment};
use leakgate_probe as probe;

use super::allocations::Allocations;
use crate::record::{self, AllocationSite, Space};

/// More than a viewer can draw.
const BLOCKS_MAX: usize = 50_000;

#[derive(Default)]
struct Tables {
    profile: Profile,
    frames: BTreeMap<(String, u64, Option<String>), usize>,
    stacks: BTreeMap<(Vec<usize>, Option<u32>), usize>,
    by_site: BTreeMap<usize, usize>,
}

impl Tables {
    fn stack_of(&mut self, site: &AllocationSite, allocations: &mut Allocations) -> usize {
        *self.by_site.entry(site.number).or_insert_with(|| {
            let allocation = allocations.describe(site);
            let frames = allocation.frames.into_iter().map(|frame| {
                let key = (frame.binary.clone(), frame.address, frame.function.clone());
                *self.frames.entry(key).or_insert_with(|| {
                    self.profile.frames.push(frame);
                    self.profile.frames.len() - 1
                })
            });
            *self.stacks.entry((frames.collect(), allocation.statement)).or_insert_with_key(
                |stack| {
                    self.profile.stacks.push(stack.clone());
                    self.profile.stacks.len() - 1
                },
            )
        })
    }
}

pub(super) fn take(allocations: &mut Allocations) -> Profile {
    let has_pool = probe::with_pool_statistics(|statistics| statistics.device.has_pool());
    let (segments, trace): (Vec<_>, _) = record::with_ranges(|pools| {
        (pools.segments(false, has_pool).collect(), pools.trace.clone())
    });
    let (sites, mut tables) = (record::all_sites(), Tables::default());
    let heap = sites.iter().filter(|site| site.space == Space::Heap).map(|site| HeapUse {
        stack: tables.stack_of(site, allocations),
        made: site.made(),
        most: site.most(),
        at_peak: site.at_peak(),
        live: site.live(),
        lifetimes: site.lifetimes(),
    });
    let heap = heap.collect();
    let mut resolved = |extent: Extent| Extent {
        stack: tables.stack_of(sites[extent.stack], allocations),
        ..extent
    };
    let blocks_each = BLOCKS_MAX.div_ceil(segments.len().max(1));
    let segments = segments.into_iter().take(BLOCKS_MAX).map(|(whole, blocks)| Segment {
        whole: resolved(whole),
        blocks: merged_past(blocks_each, blocks).into_iter().map(&mut resolved).collect(),
    });
    let segments = segments.collect();
    let trace = trace.into_iter().flat_map(|(change, extent)| {
        // With no pool, a segment is its own one block.
        let changes = match change {
            Change::Reserved if !has_pool => [Some(change), Some(Change::GivenOut)],
            Change::Unreserved if !has_pool => [Some(Change::TakenBack), Some(change)],
            _ => [Some(change), None],
        };
        let extent = resolved(extent);
        changes.into_iter().flatten().map(move |change| (change, extent))
    });
    let trace = trace.collect();
    Profile {
        heap,
        segments,
        trace,
        time: record::now(),
        time_of_peak: record::time_of_peak(),
        ..tables.profile
    }
}

/// The blocks after the first `kept` become one.
fn merged_past(kept: usize, mut blocks: Vec<Extent>) -> Vec<Extent> {
    if let (Some(&first), Some(&last)) = (blocks.get(kept), blocks.last()) {
        blocks.truncate(kept);
        blocks.push(Extent { bytes: last.address + last.bytes - first.address, ..first });
    }
    blocks
}
