//! Puts the rule's verdicts on sites and on counters together, by resource.

use leakgate_core::finding::Resource;
use leakgate_core::steady::{Quantity, Trend};
use leakgate_probe::{self as probe, Memory};

use super::{ResidentGrowth, Sampler, Series};
use crate::Unit;
use crate::counters::COARSE_RESOLUTION;
use crate::record::{self, SiteHistory, SiteRise, Space};

/// About 80 bytes for each 64 MiB, in heaps that may be a third full.
const HEAP_HEADER_SHARE: f64 = 256.0 / (64 << 20) as f64;

/// A resource's rise a pass.
#[derive(Clone, Debug)]
pub struct Rise {
    pub resource: Resource,
    pub bytes: Option<f64>,
    pub count: Option<f64>,
    pub resident: Option<ResidentGrowth>,
}

/// The lists have causes before their effects.
pub struct Verdict {
    pub growing: Vec<Rise>,
    pub undecided: Vec<Rise>,
    /// A counter that rose in the last half, though not as a leak does.
    pub rose_late: Option<Resource>,
    /// Memory with no site is undecided, since it may be the contents of a cache that is still filling.
    pub waits_for_cache: bool,
}

impl Rise {
    fn of(resource: Resource) -> Self {
        Self { resource, bytes: None, count: None, resident: None }
    }

    fn is_on_host(&self) -> bool {
        matches!(self.resource, Resource::CHeap | Resource::Mapped | Resource::Resident)
    }

    /// Whether a cache in this process could hold it.
    fn may_be_cached(&self) -> bool {
        self.bytes.is_some()
            && self.resource != Resource::ChildMemory
            && !matches!(self.resident, Some(ResidentGrowth::CopyOnWrite { .. }))
    }

    /// Whether `other` explains it.
    fn follows_from(&self, other: &Self) -> bool {
        use Resource::*;
        let is_within = |share: f64| other.bytes.map(|bytes| share * bytes) >= self.bytes;
        // A few mappings that get ever larger are the arenas of a library's own allocator.
        let is_of_arenas = |mapped: &Self| mapped.count < Some(0.01);
        match (&self.resource, &other.resource) {
            (DeviceReserved, Device) | (PinnedReserved, Pinned) | (ChildMemory, Processes) => true,
            (Mapped | CHeap | Resident, Threads) => true,
            (Mapped, PythonObjects) => other.bytes.is_none() || is_within(2.0),
            (Mapped, RustHeap | CHeap) => is_within(2.0),
            (Mapped, Resident) => is_of_arenas(self),
            (Resident, Mapped) => !is_of_arenas(other),
            // Pinned memory is resident, and so is that of the simulated GPU.
            (Resident, Device | DeviceReserved | Pinned | PinnedReserved) => true,
            // glibc counts the header of each heap that it adds as in use.
            (CHeap, RustHeap) => self.count.is_none() && is_within(HEAP_HEADER_SHARE),
            _ => false,
        }
    }
}

impl Series {
    fn trend(&self, passes: usize) -> Trend {
        let quantity = match (self.counter.resolution, self.counter.unit) {
            (0, Unit::Count) => Quantity::Count,
            (0, Unit::Bytes) => Quantity::Bytes,
            (resolution, _) => Quantity::Coarse(resolution),
        };
        let trend = Trend::of(&self.floor, passes, quantity);
        match &self.untracked {
            Some(rest) if trend.growth().is_some() => {
                Trend::of(rest, passes, Quantity::Coarse(COARSE_RESOLUTION))
            }
            Some(_) => Trend::Level,
            None => trend,
        }
    }

    fn is_level(&self, passes: usize) -> bool {
        self.floor.is_level(passes, self.counter.resolution)
            || self.untracked.as_ref().is_some_and(|rest| rest.is_level(passes, COARSE_RESOLUTION))
    }
}

impl Sampler {
    /// The resource of a space whose sites are judged. In an interpreter, all host memory is one.
    fn resource_of(&self, space: Space) -> Option<Resource> {
        let is_tracked = self.resident.is_some();
        match space {
            Space::Heap => (record::is_on() || is_tracked).then_some(Resource::RustHeap),
            Space::Malloc | Space::Python { .. } => is_tracked.then_some(Resource::CHeap),
            Space::Mapped => is_tracked.then_some(Resource::Mapped),
            Space::Blocks { is_pinned: false } => Some(Resource::Device),
            Space::Blocks { is_pinned: true } => Some(Resource::Pinned),
            Space::Segments { .. } | Space::Threads | Space::Descriptors | Space::DriverCalls => {
                None
            }
        }
    }

    /// Those that no sites stand in for.
    fn judged_series(&self) -> impl Iterator<Item = &Series> {
        let has_sites =
            |memory| record::is_on() && probe::with_pool_statistics(|it| it.of(memory).has_pool());
        self.series.iter().filter(move |series| match series.counter.resource {
            Resource::RustHeap => self.resource_of(Space::Heap).is_none(),
            Resource::PythonObjects | Resource::Storages => self.resident.is_none(),
            Resource::Device => !has_sites(Memory::Device),
            Resource::Pinned => !has_sites(Memory::Pinned),
            _ => true,
        })
    }

    pub(super) fn is_level(&self) -> bool {
        self.judged_series().all(|series| series.is_level(self.passes))
            && self.resident.iter().all(|resident| resident.is_level(self.passes))
            && self
                .site_history
                .iter()
                .all(|it| it.is_level(|space| self.resource_of(space).is_some()))
    }

    pub fn verdict(&self) -> Verdict {
        let passes = self.passes;
        let sites = self
            .site_history
            .as_ref()
            .map(|it| it.judge(|space| self.resource_of(space).is_some()));
        let [growing_sites, undecided_sites] = sites.unwrap_or_default();
        let (mut growing, mut undecided) =
            (self.rises_of(&growing_sites), self.rises_of(&undecided_sites));
        let tracked_rate: f64 = growing_sites
            .iter()
            .filter(|it| it.site.space.heap().is_some())
            .map(|it| it.bytes)
            .sum();
        let storages = self.series.iter().filter(|it| it.counter.resource == Resource::Storages);
        let mut rose_late = None;
        for series in self.judged_series().chain(storages.filter(|_| tracked_rate > 0.0)) {
            let resource = &series.counter.resource;
            match series.trend(passes) {
                Trend::Growing(rate) => add(&mut growing, resource, series.counter.unit, rate),
                Trend::Undecided(rate) if rate > 0.0 => {
                    add(&mut undecided, resource, series.counter.unit, rate)
                }
                Trend::Settling
                    if series.floor.lasting_rise(passes / 2, passes)
                        > series.counter.resolution as f64 =>
                {
                    rose_late.get_or_insert(resource.clone());
                }
                _ => {}
            }
        }
        if let Some(resident) = &self.resident {
            let rise = |(growth, rate)| Rise {
                bytes: Some(rate),
                resident: Some(growth),
                ..Rise::of(Resource::Resident)
            };
            growing.extend(resident.growth(passes, tracked_rate).map(rise));
            match resident.copying() {
                Some((growth, Trend::Growing(rate))) => growing.push(rise((growth, rate))),
                Some((growth, Trend::Undecided(rate))) => undecided.push(rise((growth, rate))),
                _ => {}
            }
        }
        let history = self.site_history.as_ref().filter(|_| growing_sites.is_empty());
        let filling_rate = history.map_or(0.0, SiteHistory::filling_rate);
        // Up to the cache's own rate, it is the allocator's overhead for the cache.
        let is_overhead = |rise: &Rise| rise.is_on_host() && rise.bytes <= Some(filling_rate);
        let beside_cache = growing.extract_if(.., |it| filling_rate > 0.0 && it.may_be_cached());
        let beside_cache = Vec::from_iter(beside_cache.filter(|rise| !is_overhead(rise)));
        let waits_for_cache = !beside_cache.is_empty();
        undecided.extend(beside_cache);
        Verdict {
            growing: ranked(growing),
            undecided: ranked(undecided),
            rose_late,
            waits_for_cache,
        }
    }

    /// `sites` has the largest first.
    fn rises_of(&self, sites: &[SiteRise]) -> Vec<Rise> {
        let is_small = |it: &SiteRise| {
            it.blocks > 0.0 && !it.site.space.is_on_c_heap((it.bytes / it.blocks) as usize)
        };
        let host = sites.iter().find(|it| self.resource_of(it.site.space) == Some(Resource::CHeap));
        let mut rises = Vec::new();
        for SiteRise { site, bytes, blocks } in sites {
            let resource = match self.resource_of(site.space).expect("it has been judged") {
                Resource::CHeap if host.is_some_and(is_small) => Resource::PythonObjects,
                resource => resource,
            };
            add(&mut rises, &resource, Unit::Bytes, *bytes);
            add(&mut rises, &resource, Unit::Count, *blocks);
        }
        rises
    }
}

fn add(rises: &mut Vec<Rise>, resource: &Resource, unit: Unit, rate: f64) {
    if rate > 0.0 {
        let rise = match rises.iter().position(|rise| rise.resource == *resource) {
            Some(place) => &mut rises[place],
            None => rises.push_mut(Rise::of(resource.clone())),
        };
        *(if unit == Unit::Bytes { &mut rise.bytes } else { &mut rise.count })
            .get_or_insert(0.0) += rate;
    }
}

fn ranked(rises: Vec<Rise>) -> Vec<Rise> {
    let is_explained = |rise: &&Rise| rises.iter().any(|other| rise.follows_from(other));
    let mut causes = Vec::from_iter(rises.iter().filter(|rise| !is_explained(rise)).cloned());
    // Whatever else leaks, the handles to it leak on the heap too.
    causes.sort_by_key(|rise| match rise.resource {
        Resource::RustHeap | Resource::CHeap | Resource::PythonObjects | Resource::Resident => {
            (1, -rise.bytes.unwrap_or(0.0) as i64)
        }
        Resource::Storages => (2, 0),
        _ => (0, 0),
    });
    causes
}
