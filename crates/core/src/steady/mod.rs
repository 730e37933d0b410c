//! The steady-state rule: readings in, verdict out. `docs/rule.md` gives the reasons.

mod series;
mod stairs;
#[cfg(test)]
mod tests;
mod whole_run;

use std::time::Duration;

use series::Series;
use stairs::Stairs;
pub use whole_run::{WholeRun, whole_run};

/// The fewest passes that have the four windows which growth needs.
pub const PASSES_MIN: usize = 8;
/// The fewest passes on which a slow body is called steady.
pub const SLOW_PASSES_MIN: usize = 16;

/// How long a loop runs.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Plan {
    /// The first pass at which a level counter is cleared.
    pub clear_from: usize,
    pub passes_max: usize,
    pub min_time: Duration,
    pub max_time: Duration,
}

impl Plan {
    pub const FULL: Self = Self {
        clear_from: 4096,
        passes_max: 16_384,
        min_time: Duration::ZERO,
        max_time: Duration::from_secs(60),
    };

    pub const QUICK: Self = Self { clear_from: 256, ..Self::FULL };

    pub fn exact_passes(self) -> Option<usize> {
        (self.clear_from == usize::MAX).then_some(self.passes_max)
    }

    /// A container that leaked through the warm-up has room for as many passes again, and shows its
    /// doublings only in a run that is as much longer.
    pub fn after_warmup(self, passes: usize) -> Self {
        const HEAD_START_MAX: usize = 1024;
        const STRETCH_MAX: usize = 64;
        if self.clear_from == usize::MAX {
            return self;
        }
        let stretch = passes.div_ceil(HEAD_START_MAX).clamp(1, STRETCH_MAX);
        Self {
            clear_from: self.clear_from * stretch,
            passes_max: self.passes_max * stretch,
            ..self
        }
    }

    pub fn exactly(self, passes: usize) -> Self {
        Self { clear_from: usize::MAX, passes_max: passes, ..self }
    }
}

/// How the rule treats one counter.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The smallest rise that means anything. Zero for an exact counter.
    pub resolution: i64,
    /// How far the counter may grow before the loop is stopped to protect the machine.
    pub budget: i64,
}

/// Why a loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Every counter was cleared, or every pass was run.
    Finished,
    /// The counter with this index used up its budget.
    Budget(usize),
    /// The subject ran out of memory.
    OutOfMemory,
    Time,
}

/// The verdict on one counter, with its rise a pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    Steady,
    Growing(f64),
    Undecided(f64),
}

struct Track {
    scale: Scale,
    readings: Vec<i64>,
    lowest: i64,
    cleared: bool,
}

/// Takes the readings of each pass, says when to stop, and judges each counter.
pub struct SteadyStateRule {
    plan: Plan,
    tracks: Vec<Track>,
    passes: usize,
    next_review: usize,
}

impl SteadyStateRule {
    pub fn new(plan: Plan, scales: impl IntoIterator<Item = Scale>) -> Self {
        let track = |scale| Track { scale, readings: Vec::new(), lowest: i64::MAX, cleared: false };
        Self {
            plan,
            tracks: scales.into_iter().map(track).collect(),
            passes: 0,
            next_review: plan.clear_from,
        }
    }

    pub fn passes(&self) -> usize {
        self.passes
    }

    pub fn readings(&self, counter: usize) -> &[i64] {
        &self.tracks[counter].readings
    }

    pub fn set_budget(&mut self, counter: usize, budget: i64) {
        self.tracks[counter].scale.budget = budget;
    }

    /// Puts the last `passes` readings, which repeat an older one, on a line up to `next`. A
    /// counter that is read only now and then so keeps its true rate.
    pub fn spread_rise(&mut self, counter: usize, passes: usize, next: i64) {
        let unread = self.tracks[counter].readings.iter_mut().rev().take(passes);
        for (reading, to_go) in unread.zip(1..) {
            *reading = next - (next - *reading) * to_go / (passes as i64 + 1);
        }
    }

    /// Takes one reading of each counter, made `elapsed` after the first pass began.
    pub fn record(&mut self, readings: &[i64], elapsed: Duration) -> Option<Stop> {
        self.passes += 1;
        for (track, &reading) in self.tracks.iter_mut().zip(readings) {
            track.readings.push(reading);
            track.lowest = track.lowest.min(reading);
        }
        let over_budget = |(track, reading): (&Track, &i64)| {
            reading.saturating_sub(track.lowest) > track.scale.budget
        };
        if let Some(counter) = self.tracks.iter().zip(readings).position(over_budget) {
            // A counter that was level and now runs away has lost its clearance.
            self.tracks[counter].cleared = false;
            return Some(Stop::Budget(counter));
        }
        if elapsed < self.plan.min_time {
            return None;
        }
        if self.passes >= self.plan.passes_max || self.review() {
            return Some(Stop::Finished);
        }
        (elapsed >= self.plan.max_time).then_some(Stop::Time)
    }

    /// Clears the counters that are level, and says whether all are.
    fn review(&mut self) -> bool {
        if self.passes < self.next_review {
            return false;
        }
        // A review reads the whole series, so reviews are spaced in proportion to its length.
        self.next_review = self.passes + self.passes.div_ceil(32);
        for track in self.tracks.iter_mut().filter(|track| !track.cleared) {
            track.cleared = track.series().is_level();
        }
        self.tracks.iter().all(|track| track.cleared)
    }

    pub fn trend(&self, counter: usize, stop: Stop) -> Trend {
        let track = &self.tracks[counter];
        if track.cleared {
            return Trend::Steady;
        }
        let series = track.series();
        if self.passes < PASSES_MIN {
            return Trend::Undecided(series.overall_rate());
        }
        let stairs = self.stairs(counter);
        let rate = || stairs.map_or_else(|| series.rate(), |stairs| stairs.rate);
        if stop != Stop::Time && (stairs.is_some() || series.grows()) {
            return Trend::Growing(rate());
        }
        let steady = match stop {
            Stop::Finished => true,
            Stop::Time => self.passes >= SLOW_PASSES_MIN && series.is_level_within_noise(),
            _ => false,
        };
        if steady { Trend::Steady } else { Trend::Undecided(rate()) }
    }

    pub fn stairs(&self, counter: usize) -> Option<Stairs> {
        let track = &self.tracks[counter];
        Stairs::among(&track.readings, track.scale.resolution)
    }

    /// Whether its floor rose in the last half, in whatever shape.
    pub fn rose_late(&self, counter: usize) -> bool {
        let track = &self.tracks[counter];
        !track.cleared && track.series().rose_late()
    }

    /// Where the counter ended: its floor over the last eighth of the passes.
    pub fn level(&self, counter: usize) -> i64 {
        self.tracks[counter].series().final_floor()
    }
}

impl Track {
    fn series(&self) -> Series<'_> {
        Series::new(&self.readings, self.scale.resolution)
    }
}

/// The rise a reading, if these readings alone meet the rule for growth.
pub fn rate_if_growing(readings: &[i64]) -> Option<f64> {
    let series = Series::new(readings, 0);
    let by_stairs = Stairs::among(readings, 0).map(|stairs| stairs.rate);
    by_stairs.or_else(|| (readings.len() >= PASSES_MIN && series.grows()).then(|| series.rate()))
}
