//! What each site holds after each pass of a loop, and the rule's verdict on each.

use std::cell::LazyCell;

use leakgate_core::steady::{Quantity, SiteFloors, SiteTrend, Survivors, Trend};
use leakgate_probe::{self as probe, Memory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    AllocationSite, Space, Usage, all_sites, blocks, for_each_block, now, sites, with_ranges,
};
use crate::driver_library::DriverCode;
use crate::os;

/// When there are this many samples of the segments, every other one goes.
const USAGES_MAX: usize = 64;

pub struct SiteHistory {
    /// The tracker's time at the start, and at the end of each pass.
    times: Vec<u64>,
    /// What each site held at the start, by its number.
    starts: Vec<[i64; 2]>,
    /// Of the sites that have changed since, by their numbers.
    floors: FxHashMap<usize, (&'static AllocationSite, SiteFloors)>,
    /// The change of all the sites of a space together.
    sums: FxHashMap<Space, SiteFloors>,
    /// The sites at which a GPU's driver allocates for itself, with their change. They are not judged.
    drivers: FxHashMap<usize, (Space, [i64; 2])>,
    older_freed: [SiteFloors; 3],
    /// The sites of caches whose bound is known.
    bounded: FxHashSet<usize>,
    /// How full each segment was, at evenly spaced passes.
    pub usages: Vec<(usize, Vec<Usage>)>,
    passes_per_usage: usize,
}

/// What a site gains in a pass, or has gained in all.
#[derive(Clone, Copy)]
pub struct SiteRise {
    pub site: &'static AllocationSite,
    pub bytes: f64,
    pub blocks: f64,
}

fn largest_first(rises: impl Iterator<Item = SiteRise>) -> Vec<SiteRise> {
    let mut rises = Vec::from_iter(rises);
    rises.sort_by(|a, b| b.bytes.total_cmp(&a.bytes).then(a.site.number.cmp(&b.site.number)));
    rises
}

impl SiteHistory {
    pub(crate) fn new() -> Self {
        sites::take_changed();
        Self {
            times: vec![now()],
            starts: all_sites().into_iter().map(AllocationSite::gained).collect(),
            floors: FxHashMap::default(),
            sums: FxHashMap::default(),
            drivers: FxHashMap::default(),
            older_freed: blocks::older_freed().map(SiteFloors::new),
            bounded: FxHashSet::default(),
            usages: Vec::new(),
            passes_per_usage: 1,
        }
    }

    pub fn passes(&self) -> usize {
        self.times.len() - 1
    }

    /// Blocks from this time on were made after the first pass.
    pub fn end_of_first_pass(&self) -> u64 {
        self.times.get(1).copied().unwrap_or(u64::MAX)
    }

    pub(crate) fn end_pass(&mut self) {
        self.times.push(now());
        let (pass, mut changes) = (self.passes(), FxHashMap::<Space, [i64; 2]>::default());
        let driver = LazyCell::new(DriverCode::find);
        for site in sites::take_changed().into_iter().filter(|site| !site.is_own) {
            let latest = self.floors.get(&site.number).map(|(_, floors)| floors.latest());
            let before = latest.or(self.starts.get(site.number).copied()).unwrap_or_default();
            let live = site.gained();
            let is_drivers = || driver.as_ref().is_some_and(|driver| driver.allocates_at(site));
            if self.drivers.contains_key(&site.number)
                || live != before && latest.is_none() && is_drivers()
            {
                self.drivers.insert(
                    site.number,
                    (site.space, [0, 1].map(|unit| live[unit] - before[unit])),
                );
            } else if live != before {
                let floors = self.floors.entry(site.number);
                floors.or_insert_with(|| (site, SiteFloors::new(before))).1.push(pass, live);
                let change = changes.entry(site.space).or_default();
                *change = [0, 1].map(|unit| change[unit] + live[unit] - before[unit]);
            }
        }
        for (space, change) in changes {
            let sum = self.sums.entry(space).or_insert_with(|| SiteFloors::new([0, 0]));
            sum.push(pass, [0, 1].map(|unit| sum.latest()[unit] + change[unit]));
        }
        for (floors, freed) in self.older_freed.iter_mut().zip(blocks::older_freed()) {
            floors.push(pass, freed);
        }
        if super::is_on() && pass.is_multiple_of(self.passes_per_usage) {
            self.usages.push((pass, usage()));
        }
        if self.usages.len() == USAGES_MAX {
            self.passes_per_usage *= 2;
            self.usages.retain(|(pass, _)| pass.is_multiple_of(self.passes_per_usage));
        }
        if super::is_intercepting() {
            // The pass may have loaded a library.
            os::intercept();
        }
    }

    /// The bytes that these spaces have gained, with a generous share for their allocators' overhead.
    pub(crate) fn footprint(&self, is_meant: impl Fn(Space) -> bool) -> i64 {
        let sums = self.sums.iter().map(|(&space, sum)| (space, sum.latest()));
        let meant =
            sums.chain(self.drivers.values().copied()).filter(|&(space, _)| is_meant(space));
        meant.map(|(_, [bytes, blocks])| bytes + bytes / 8 + 32 * blocks).sum()
    }

    /// What is resident for all that the tracker knows: the heaps, and the driver's own mappings.
    pub(crate) fn resident_footprint(&self) -> i64 {
        let mapped = self.drivers.values().filter(|(space, _)| *space == Space::Mapped);
        self.footprint(|space| space.heap().is_some())
            + mapped.map(|(_, [bytes, _])| bytes).sum::<i64>()
    }

    /// The bytes that the heaps have kept since the first pass.
    pub fn kept_bytes(&self) -> i64 {
        let sums = self.sums.iter().filter(|(space, _)| space.heap().is_some());
        sums.map(|(_, sum)| sum.bytes.kept(self.passes())).sum()
    }

    fn judged(
        &self,
        is_meant: impl Fn(Space) -> bool,
    ) -> impl Iterator<Item = &(&'static AllocationSite, SiteFloors)> {
        self.floors.values().filter(move |(site, _)| is_meant(site.space))
    }

    pub(crate) fn is_level(&self, is_meant: impl Fn(Space) -> bool) -> bool {
        self.judged(is_meant).all(|(_, floors)| floors.is_level(self.passes()))
    }

    /// These sites no longer count as growing.
    pub fn mark_bounded(&mut self, sites: impl IntoIterator<Item = usize>) {
        self.bounded.extend(sites);
    }

    /// The bytes a pass that the bounded caches gained in the last half.
    pub(crate) fn filling_rate(&self) -> f64 {
        if self.bounded.is_empty() {
            return 0.0;
        }
        let rises = self.late_rates(|_| true).into_iter();
        rises.filter(|it| self.bounded.contains(&it.site.number)).map(|it| it.bytes).sum()
    }

    /// In how many passes a site's floor of blocks rose.
    pub fn rising_passes(&self, site: &AllocationSite) -> usize {
        self.floors.get(&site.number).map_or(0, |(_, floors)| floors.blocks.step_count())
    }

    /// What each site has kept since the first pass, the largest first.
    pub fn kept(&self, is_meant: impl Fn(Space) -> bool) -> Vec<SiteRise> {
        let passes = self.passes().max(1);
        let rises = self.judged(is_meant).map(|&(site, ref floors)| {
            let [bytes, blocks] = [&floors.bytes, &floors.blocks].map(|it| it.kept(passes) as f64);
            SiteRise { site, bytes, blocks }
        });
        largest_first(rises.filter(|rise| rise.bytes > 0.0))
    }

    /// The sites that grow, and those that may. The largest come first.
    pub(crate) fn judge(&self, is_meant: impl Fn(Space) -> bool + Copy) -> [Vec<SiteRise>; 2] {
        let passes = self.passes();
        let noisy = self.judged(is_meant).filter(|(_, floors)| floors.needs_survivors(passes));
        let mut survivors =
            FxHashMap::from_iter(noisy.map(|it| (it.0.number, Survivors::default())));
        if !survivors.is_empty() {
            for_each_block(|block| {
                if let Some(survivors) = survivors.get_mut(&block.site.number) {
                    let pass = self.times.partition_point(|&time| time <= block.made_at);
                    survivors.add(pass, block.bytes as i64);
                }
            });
        }
        let (mut growing, mut undecided, mut caches) = (Vec::new(), Vec::new(), Vec::new());
        for &(site, ref floors) in self.judged(is_meant) {
            match floors.trend(passes, survivors.remove(&site.number)) {
                SiteTrend::Growing { bytes, blocks } => {
                    growing.push(SiteRise { site, bytes, blocks })
                }
                SiteTrend::Undecided { bytes, blocks } => {
                    undecided.push(SiteRise { site, bytes, blocks })
                }
                SiteTrend::Settling => caches.push(floors),
                SiteTrend::Level => {}
            }
        }
        for rises in [&mut growing, &mut undecided] {
            let floors_of = |rise: &SiteRise| &self.floors[&rise.site.number].1;
            rises.retain(|rise| {
                !caches.iter().any(|cache| floors_of(rise).is_part_of(cache, passes))
            });
        }
        // A leak from ever new stacks, or a container that moves between sites, shows only in the sum.
        for (&space, sum) in self.sums.iter().filter(|(space, _)| is_meant(**space)) {
            let grows = |floor| Trend::of(floor, passes, Quantity::Sum).growth().is_some();
            if growing.iter().all(|it| it.site.space != space)
                && (grows(&sum.bytes) || grows(&sum.blocks))
            {
                growing.extend(self.late_rates(|other| other == space));
            }
        }
        [growing, undecided].map(|rises| {
            let replaces = [0, 1, 2].map(|heap| self.replaces_older_blocks(heap, &rises));
            largest_first(rises.into_iter().filter(|rise| {
                !self.bounded.contains(&rise.site.number)
                    && !rise.site.space.heap().is_some_and(|heap| replaces[heap])
            }))
        })
    }

    /// A ring buffer that was full before tracking began frees an unknown block for each that it gains.
    fn replaces_older_blocks(&self, heap: usize, rises: &[SiteRise]) -> bool {
        let rises = || rises.iter().filter(|rise| rise.site.space.heap() == Some(heap));
        let gained: [f64; 2] =
            [rises().map(|it| it.bytes).sum(), rises().map(|it| it.blocks).sum()];
        let (from, to) = (self.passes() / 4, self.passes());
        let SiteFloors { bytes, blocks } = &self.older_freed[heap];
        let [bytes, blocks] =
            [bytes, blocks].map(|it| it.rise(from, to) / (to - from).max(1) as f64);
        // Python's allocator does not say how large a block is.
        (0.8..1.25).contains(&(blocks / gained[1])) && (bytes == 0.0 || 2.0 * bytes >= gained[0])
    }

    /// The rise a pass of each site in the last half, whatever its trend.
    pub fn late_rates(&self, is_meant: impl Fn(Space) -> bool) -> Vec<SiteRise> {
        let (from, to) = (self.passes() / 2, self.passes());
        let rises = self.judged(is_meant).map(|&(site, ref floors)| {
            let [bytes, blocks] = [&floors.bytes, &floors.blocks]
                .map(|it| it.lasting_rise(from, to) / (to - from).max(1) as f64);
            SiteRise { site, bytes, blocks }
        });
        largest_first(rises.filter(|rise| rise.bytes + rise.blocks > 0.0))
    }

    /// The sites behind a counter that grows: those that grow by themselves, or else those that rose.
    pub fn suspects(&self, is_meant: impl Fn(Space) -> bool + Copy) -> Vec<SiteRise> {
        let sure = self.sure_suspects(is_meant);
        if sure.is_empty() { self.late_rates(is_meant) } else { sure }
    }

    /// Only those that grow, or else those that may.
    pub fn sure_suspects(&self, is_meant: impl Fn(Space) -> bool + Copy) -> Vec<SiteRise> {
        self.judge(is_meant).into_iter().find(|rises| !rises.is_empty()).unwrap_or_default()
    }

    /// The sites of the threads or descriptors from this run that are still there, with their number a pass.
    pub fn handles(&self, space: Space) -> Vec<SiteRise> {
        let mut counts = FxHashMap::default();
        for handle in with_ranges(|ranges| ranges.blocks_in(space)) {
            if handle.made_at >= self.times[0]
                && (space == Space::Threads || os::is_open(handle.start))
            {
                counts.entry(handle.site.number).or_insert((handle.site, 0.0)).1 += 1.0;
            }
        }
        let mut counts = Vec::from_iter(counts.into_values());
        counts.sort_by(|a, b| f64::total_cmp(&b.1, &a.1).then(a.0.number.cmp(&b.0.number)));
        let most = counts.iter().filter(|(_, count)| 4.0 * count >= counts[0].1);
        most.map(|&(site, count)| SiteRise {
            site,
            bytes: 0.0,
            blocks: count / self.passes() as f64,
        })
        .collect()
    }
}

fn usage() -> Vec<Usage> {
    let mut all = Vec::new();
    for (memory, is_pinned) in [(Memory::Device, false), (Memory::Pinned, true)] {
        let has_pool = probe::with_pool_statistics(|statistics| statistics.of(memory).has_pool());
        with_ranges(|ranges| {
            all.extend(ranges.segments(is_pinned, has_pool).map(|(whole, blocks)| {
                let used = blocks.iter().map(|block| block.bytes).sum();
                (whole.time, Usage { address: whole.address, bytes: whole.bytes, used, is_pinned })
            }));
        });
    }
    all.sort_by_key(|&(time, _)| time);
    all.into_iter().map(|(_, usage)| usage).collect()
}
