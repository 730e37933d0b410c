//! How long a loop runs.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Plan {
    /// The first pass at which a loop ends because everything is level.
    pub clear_from: usize,
    pub passes_max: usize,
    pub min_time: Duration,
    pub max_time: Duration,
    /// How long a loop that seems to grow goes on after `passes_max`, so that a cache can fill.
    pub overtime: Duration,
}

impl Plan {
    pub const FULL: Self = Self {
        clear_from: 4096,
        passes_max: 16_384,
        min_time: Duration::ZERO,
        max_time: Duration::from_secs(60),
        overtime: Duration::ZERO,
    };

    pub const QUICK: Self = Self { clear_from: 256, ..Self::FULL };

    /// For a user's own body.
    pub const CHECK: Self = Self { overtime: Duration::from_secs(3), ..Self::FULL };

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
        Self { clear_from: usize::MAX, passes_max: passes, overtime: Duration::ZERO, ..self }
    }
}

/// Why a loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Everything was level, or every pass was run.
    Finished,
    /// The counter with this index reached its limit.
    Limit(usize),
    /// The process reached its limit of resident memory.
    MemoryLimit,
    /// The subject ran out of memory.
    OutOfMemory,
    Time,
}

/// Overtime ends at this multiple of the planned passes.
const OVERTIME_FACTOR: usize = 16;

/// Says after each pass whether a loop is over.
pub struct Schedule {
    plan: Plan,
    next_review: usize,
    overtime_ends: Option<Duration>,
}

impl Schedule {
    pub fn new(plan: Plan) -> Self {
        Self { plan, next_review: plan.clear_from, overtime_ends: None }
    }

    pub fn is_in_overtime(&self) -> bool {
        self.overtime_ends.is_some()
    }

    /// `is_suspect` says whether anything grows or is undecided. Both questions are asked seldom.
    pub fn stop(
        &mut self,
        passes: usize,
        elapsed: Duration,
        is_level: impl FnOnce() -> bool,
        is_suspect: impl FnOnce() -> bool,
    ) -> Option<Stop> {
        let Plan { passes_max, min_time, max_time, overtime, .. } = self.plan;
        if elapsed < min_time {
            return None;
        }
        if let Some(end) = self.overtime_ends {
            let is_over = elapsed >= end.min(max_time) || passes >= OVERTIME_FACTOR * passes_max;
            return is_over.then_some(Stop::Finished);
        }
        if passes >= passes_max {
            let goes_on = !overtime.is_zero() && is_suspect();
            self.overtime_ends = goes_on.then(|| elapsed + overtime);
            return (!goes_on).then_some(Stop::Finished);
        }
        if passes >= self.next_review {
            self.next_review = passes + passes.div_ceil(32);
            if is_level() {
                return Some(Stop::Finished);
            }
        }
        (elapsed >= max_time).then_some(Stop::Time)
    }
}
