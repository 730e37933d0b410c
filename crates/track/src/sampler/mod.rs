//! Takes the readings after each pass of a loop, and says when the loop is over.

mod limits;
mod resident;
mod throttle;
mod verdict;

use std::time::Instant;

use leakgate_core::finding::Resource;
use leakgate_core::steady::{Floor, PASSES_MIN, Plan, Schedule, Stop};
use limits::{BYTES_BUDGET, Excess, Limits};
pub use resident::{Resident, ResidentGrowth, Worker};
use throttle::Throttle;
pub use verdict::{Rise, Verdict};

use super::record::{self, SiteHistory};
use super::{Counter, Counters, Error, Unit, os};

/// In overtime, the counters that take a system call are read once in so many passes.
const OVERTIME_SPACING: usize = 64;

/// One counter over a loop.
pub struct Series {
    pub counter: Counter,
    /// Its reading before the first pass.
    pub start: i64,
    pub readings: Vec<i64>,
    pub floor: Floor,
    /// The same without what the tracker accounts for, where hooks may miss a part.
    untracked: Option<Floor>,
}

/// Use it inside `private::untracked`, so that its readings are not counted.
pub struct Sampler {
    /// The process's counters, and then the user's own.
    pub series: Vec<Series>,
    /// There if the process records or tracks.
    pub site_history: Option<SiteHistory>,
    /// There if every allocator is tracked.
    pub resident: Option<Resident>,
    pub is_in_interpreter: bool,
    passes: usize,
    started: Instant,
    /// It is taken out while it asks its questions.
    schedule: Option<Schedule>,
    limits: Limits,
    throttle: Throttle,
    next_review_over_budget: usize,
}

impl Sampler {
    pub fn start(
        counters: &Counters,
        plan: Plan,
        own: Vec<(Resource, i64)>,
    ) -> Result<Self, Error> {
        let mut starts = counters.snapshot()?;
        starts.extend(own.into_iter().map(|(resource, reading)| {
            (Counter { resource, unit: Unit::Count, resolution: 0 }, reading)
        }));
        let series = Vec::from_iter(starts.into_iter().map(|(counter, start)| Series {
            counter,
            start,
            readings: Vec::new(),
            floor: Floor::new(start),
            untracked: None,
        }));
        Ok(Self {
            limits: Limits::new(&series),
            series,
            site_history: (record::is_on() || record::is_intercepting()).then(SiteHistory::new),
            resident: None,
            is_in_interpreter: counters.interpreter.is_some(),
            passes: 0,
            started: Instant::now(),
            schedule: Some(Schedule::new(plan)),
            throttle: Throttle::default(),
            next_review_over_budget: PASSES_MIN,
        })
    }

    /// For a loop under [`record::Tracking`]: all host memory is judged by site, and RSS beside it.
    pub fn judge_by_site(&mut self) {
        self.resident = Some(Resident::default());
        for series in &mut self.series {
            let is_hooked = matches!(series.counter.resource, Resource::CHeap | Resource::Mapped);
            series.untracked = is_hooked.then(|| Floor::new(series.start));
        }
    }

    pub fn passes(&self) -> usize {
        self.passes
    }

    pub fn is_in_overtime(&self) -> bool {
        self.schedule.as_ref().is_some_and(Schedule::is_in_overtime)
    }

    /// Takes the readings of one pass, and says whether the loop is over.
    pub fn end_pass(&mut self, counters: &Counters, own: &[i64]) -> Result<Option<Stop>, Error> {
        self.passes += 1;
        self.site_history.iter_mut().for_each(SiteHistory::end_pass);
        let resident_bytes = self.read(counters, own)?;
        if let Some(stop) = self.stop_at_limit(resident_bytes) {
            return Ok(Some(stop));
        }
        let mut schedule = self.schedule.take().expect("it is always put back");
        let (is_level, is_suspect) = (|| self.is_level(), || self.may_be_filling_a_cache());
        let stop = schedule.stop(self.passes, self.started.elapsed(), is_level, is_suspect);
        self.schedule = Some(schedule);
        Ok(stop)
    }

    /// Gives the RSS, if the system was asked.
    fn read(&mut self, counters: &Counters, own: &[i64]) -> Result<Option<i64>, Error> {
        let (pass, mut readings) = (self.passes, Vec::with_capacity(self.series.len()));
        counters.read_cheap_counters(|_, _, reading| readings.push(Some(reading)));
        let skips = self.throttle.skips(pass)
            || self.is_in_overtime() && !pass.is_multiple_of(OVERTIME_SPACING);
        let mut system = None;
        if !skips {
            let started = Instant::now();
            system = Some(counters.read_system(|_, _, reading| readings.push(Some(reading)))?);
            self.throttle.note(pass, started.elapsed());
        }
        readings.resize(self.series.len() - own.len(), None);
        readings.extend(own.iter().copied().map(Some));
        for (series, reading) in self.series.iter_mut().zip(readings) {
            series.readings.push(reading.unwrap_or(series.floor.latest()));
            let Some(reading) = reading else { continue };
            series.floor.push(pass, reading);
            if let Some((floor, history)) =
                series.untracked.as_mut().zip(self.site_history.as_ref())
            {
                // Heaps take their memory from `mmap` too.
                let is_mapped = series.counter.resource == Resource::Mapped;
                let tracked = history.footprint(|space| match space {
                    record::Space::Heap | record::Space::Mapped => is_mapped,
                    _ => space.heap().is_some(),
                });
                floor.push(pass, reading - tracked);
            }
        }
        let Some(system) = system else { return Ok(None) };
        if let Some((resident, history)) = self.resident.as_mut().zip(self.site_history.as_ref()) {
            resident.note(pass, &system, history.resident_footprint());
        }
        Ok(system.resident_bytes)
    }

    fn stop_at_limit(&mut self, resident_bytes: Option<i64>) -> Option<Stop> {
        match self.limits.excess(&self.series, resident_bytes, os::available_memory)? {
            Excess::Hard(stop) => Some(stop),
            // It may be a model's start-up, so only growth that accounts for it ends the loop here.
            Excess::Soft(stop) if self.passes >= self.next_review_over_budget => {
                self.next_review_over_budget = self.passes + self.passes.div_ceil(8);
                let rate: f64 = self.verdict().growing.iter().filter_map(|rise| rise.bytes).sum();
                (4.0 * rate * self.passes as f64 >= BYTES_BUDGET as f64).then_some(stop)
            }
            Excess::Soft(_) => None,
        }
    }

    fn may_be_filling_a_cache(&self) -> bool {
        let Verdict { growing, undecided, .. } = self.verdict();
        let is_scarce = |rise: &Rise| {
            matches!(rise.resource, Resource::Threads | Resource::Descriptors | Resource::Processes)
        };
        !(growing.is_empty() && undecided.is_empty() || growing.iter().any(is_scarce))
    }
}
