//! Resident memory that tracked blocks do not account for, in this process and in its forked children.

use std::collections::BTreeMap;

use leakgate_core::steady::{Floor, Quantity, Trend};
use leakgate_probe::{arena, mapping};

use crate::counters::SystemReading;
use crate::os;

/// Allocators take and return memory in pieces of megabytes.
const RSS: Quantity = Quantity::Coarse(RSS_RESOLUTION);
const RSS_RESOLUTION: i64 = 16 << 20;
const LIBRARY_RESOLUTION: i64 = 64 << 10;
/// Copying slows as it nears the size of what was inherited, so it is judged by its amount.
const COPIED_MAX: i64 = 64 << 20;
/// A worker copies about this much as it first runs its own code.
const COPIED_MIN: i64 = 4 << 20;
const READINGS_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum ResidentGrowth {
    /// `malloc` has this many more free bytes than after the first pass.
    Fragmentation {
        free_bytes: i64,
    },
    /// In a pool that a library manages itself, with its name and its bytes if it reports them.
    Untracked(Option<(String, i64)>),
    CopyOnWrite {
        process: u32,
        bytes: i64,
    },
}

#[derive(Default)]
pub struct Resident {
    floors: Option<Floors>,
    /// What libraries say of their own pools.
    libraries: BTreeMap<String, Floor>,
    workers: BTreeMap<u32, Worker>,
    next_pass: usize,
}

struct Floors {
    /// RSS, less the pages of files and our own.
    total: Floor,
    /// That, less what is tracked.
    unexplained: Floor,
    free_in_malloc: Floor,
}

/// A forked child.
#[derive(Default)]
pub struct Worker {
    /// Its private bytes and those of its data, as last read.
    latest: (i64, i64),
    private_after_start_up: i64,
    /// At each reading, the pass and the bytes that became private with no allocation.
    copied: Vec<(usize, i64)>,
}

impl Worker {
    /// `data` is the bytes that it has allocated, give or take a constant.
    pub fn note(&mut self, pass: usize, private: i64, data: i64) {
        let allocated = (data - self.latest.1).max(0);
        let bytes = (private - self.latest.0 - allocated).max(0);
        if self.copied.len() == READINGS_MAX {
            // The latest are joined in pairs, which keeps their sum.
            let latest = self.copied.split_off(READINGS_MAX / 2);
            self.copied.extend(latest.chunks(2).map(|it| (it[1].0, it[0].1 + it[1].1)));
        }
        self.copied.push((pass, bytes));
        self.latest = (private, data);
        if self.copied.len() <= 2 {
            self.private_after_start_up = private;
        }
    }

    /// The bytes that it has copied, if they are growth, and in how many passes.
    pub fn growth(&self) -> Option<(i64, usize)> {
        let bytes = self.copied_after(0);
        (bytes >= COPIED_MAX).then_some((bytes, self.passes()))
    }

    fn passes(&self) -> usize {
        self.copied.last().zip(self.copied.first()).map_or(0, |(last, first)| last.0 - first.0)
    }

    /// Whether it still copies, at a pace that leads to [`COPIED_MAX`]. The pages that are left
    /// to copy, and so the rate, fall by the same factor in each quarter of the run.
    fn is_copying_much(&self) -> bool {
        let (second, fourth, bytes) = (self.pace_in(1), self.pace_in(3), self.copied_after(0));
        let factor = (fourth / second).sqrt().min(1.0);
        // Batches in flight are private too, for a moment.
        let has_stayed = 2 * (self.latest.0 - self.private_after_start_up) >= bytes;
        has_stayed
            && second > 0.0
            && bytes as f64 + fourth * factor / (1.0 - factor) >= COPIED_MAX as f64
    }

    /// The bytes that it would copy in a quarter of the run, at the median rate of that quarter.
    fn pace_in(&self, quarter: usize) -> f64 {
        let (first, width) = (self.copied[0].0, self.passes() as f64 / 4.0);
        let is_inside = |pass: usize| ((pass - first - 1) as f64 / width) as usize == quarter;
        let pairs = self.copied.windows(2).filter(|it| is_inside(it[1].0));
        let mut rates = Vec::from_iter(pairs.map(|it| it[1].1 as f64 / (it[1].0 - it[0].0) as f64));
        rates.sort_by(f64::total_cmp);
        rates.get(rates.len() / 2).map_or(0.0, |rate| rate * width)
    }

    /// Without its start-up, and without the few jumps in which a collection writes to every object.
    fn copied_after(&self, pass: usize) -> i64 {
        let later = self.copied.iter().skip(2).filter(|(at, _)| *at > pass);
        let mut amounts = Vec::from_iter(later.map(|&(_, bytes)| bytes));
        amounts.sort_unstable();
        amounts.iter().rev().skip(3).sum()
    }
}

impl Resident {
    /// These readings take milliseconds, so they come ever further apart.
    pub(super) fn note(&mut self, pass: usize, system: &SystemReading, tracked_bytes: i64) {
        let Some(resident_bytes) = system.resident_bytes.filter(|_| pass >= self.next_pass) else {
            return;
        };
        self.next_pass = pass + 1 + pass / 64;
        let total = resident_bytes - os::resident_bytes_in(arena::used_range());
        let readings = [total, total - tracked_bytes, system.free_in_malloc];
        let Floors { total, unexplained, free_in_malloc } = self.floors.get_or_insert_with(|| {
            let [total, unexplained, free_in_malloc] = readings.map(Floor::new);
            Floors { total, unexplained, free_in_malloc }
        });
        for (floor, reading) in [total, unexplained, free_in_malloc].into_iter().zip(readings) {
            floor.push(pass, reading);
        }
        self.workers.retain(|id, worker| {
            system.children.contains(id) || worker.copied_after(0) >= COPIED_MAX
        });
        for &child in &system.children {
            // Only a forked child has our private mapping.
            let is_forked = |sizes: &(i64, i64)| sizes.1 >= mapping::SPARSE_BYTES_MAX as i64;
            let Some((private, data)) =
                os::private_and_data_bytes(child, arena::used_range().start).filter(is_forked)
            else {
                continue;
            };
            self.workers.entry(child).or_default().note(pass, private, data);
        }
    }

    /// `bytes` are in use in the library's pool after `pass`.
    pub fn note_library(&mut self, pass: usize, name: &str, bytes: i64) {
        self.libraries.entry(name.into()).or_insert_with(|| Floor::new(bytes)).push(pass, bytes);
    }

    /// How far RSS ended above its level after the first pass.
    pub fn kept_bytes(&self, passes: usize) -> i64 {
        self.floors.as_ref().map_or(0, |it| it.total.kept(passes))
    }

    pub(super) fn is_level(&self, passes: usize) -> bool {
        self.floors.iter().all(|it| {
            [&it.total, &it.unexplained].iter().any(|it| it.is_level(passes, RSS_RESOLUTION))
        }) && self.libraries.values().all(|floor| floor.is_level(passes, LIBRARY_RESOLUTION))
            && self.workers.values().all(|it| it.copied_after(passes / 4) <= COPIED_MIN)
    }

    /// With its bytes a pass. `tracked_rate` is that of the sites that grow.
    pub(super) fn growth(&self, passes: usize, tracked_rate: f64) -> Option<(ResidentGrowth, f64)> {
        let Floors { total, unexplained, free_in_malloc } = self.floors.as_ref()?;
        let growth = |floor, quantity| Trend::of(floor, passes, quantity).growth();
        let rate = growth(total, RSS).and(growth(unexplained, RSS));
        let pools = self.libraries.iter().filter_map(|(name, floor)| {
            Some((name, floor.latest(), growth(floor, Quantity::Coarse(LIBRARY_RESOLUTION))?))
        });
        // A pool that takes its blocks from `malloc` has been judged by its sites.
        let pool =
            pools.filter(|pool| 0.75 * pool.2 > tracked_rate).max_by(|a, b| a.2.total_cmp(&b.2));
        if let Some((name, bytes, own_rate)) = pool.filter(|pool| rate < Some(2.0 * pool.2)) {
            return Some((ResidentGrowth::Untracked(Some((name.clone(), bytes))), own_rate));
        }
        let (rate, rise) = (rate?, unexplained.rise(passes / 8, passes));
        if 2.0 * free_in_malloc.rise(passes / 8, passes) >= rise {
            let free_bytes = free_in_malloc.rise(1, passes) as i64;
            return Some((ResidentGrowth::Fragmentation { free_bytes }, rate));
        }
        ((os::partly_filled_bytes() as f64) < 0.75 * rise)
            .then_some((ResidentGrowth::Untracked(None), rate))
    }

    /// The worker that has copied the most, with its trend in bytes.
    pub(super) fn copying(&self) -> Option<(ResidentGrowth, Trend)> {
        let (&process, worker) = self.workers.iter().max_by_key(|(_, it)| it.copied_after(0))?;
        let bytes = worker.copied_after(0);
        let rate = bytes as f64 / worker.passes() as f64;
        let trend = match bytes {
            COPIED_MAX.. => Trend::Growing(rate),
            _ if !worker.is_copying_much() => return None,
            RSS_RESOLUTION.. => Trend::Growing(rate),
            COPIED_MIN.. => Trend::Undecided(rate),
            _ => return None,
        };
        Some((ResidentGrowth::CopyOnWrite { process, bytes }, trend))
    }

    /// Calls `malloc_trim`, and says how many bytes of RSS that gave back.
    pub fn trim() -> Option<i64> {
        let process = os::Process::open().ok()?;
        let before = process.usage().ok()?.resident_bytes;
        os::trim_malloc();
        Some(before - process.usage().ok()?.resident_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The trend of a worker that touches 16 random pages a pass, out of `inherited` bytes.
    fn trend(inherited: i64, passes: usize) -> Option<Trend> {
        let (mut worker, inherited) = (Worker::default(), inherited as f64);
        for pass in 1..=passes {
            let touched = pass as f64 * 65_536.0;
            worker.note(pass, (inherited * (1.0 - (-touched / inherited).exp())) as i64, 0);
        }
        let resident = Resident { workers: [(1, worker)].into(), ..Resident::default() };
        resident.copying().map(|(_, trend)| trend)
    }

    #[test]
    fn a_run_that_ends_while_a_worker_copies_much_is_never_steady() {
        assert!(matches!(trend(170 << 20, 100), Some(Trend::Undecided(_))));
        for passes in [300, 1000, 4000] {
            assert!(matches!(trend(170 << 20, passes), Some(Trend::Growing(_))), "{passes}");
        }
    }

    #[test]
    fn a_worker_with_little_to_copy_is_steady_at_any_length() {
        for passes in [16, 100, 300, 1000, 4000] {
            assert_eq!(trend(30 << 20, passes), None, "{passes}");
        }
    }
}
