//! Tells from a few calls that a body keeps nothing. It never says that one leaks.

use std::time::Duration;

use super::Floor;

/// How long a screening goes on.
#[derive(Clone, Copy)]
pub struct ScreeningPlan {
    /// So many calls may keep anything.
    pub warmup: usize,
    /// The fewest calls in a row that must keep nothing.
    pub quiet_min: usize,
    /// How long a body that keeps something is called, so that a cache can fill.
    pub patience: Duration,
}

impl ScreeningPlan {
    /// An empty `Vec` or list is first enlarged by its fifth entry.
    pub const FULL: Self = Self { warmup: 2, quiet_min: 4, patience: Duration::from_millis(500) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screened {
    Clean,
    /// The rule must judge it.
    Suspect,
}

const CALLS_MIN: usize = 8;
const CALLS_MAX: usize = 2048;

pub struct Screening {
    plan: ScreeningPlan,
    calls: usize,
    floors: Vec<Floor>,
    /// The last call that kept something, and the most calls from one such to the next.
    last_gain: usize,
    longest_gap: usize,
}

impl Screening {
    pub fn new(plan: ScreeningPlan) -> Self {
        Self { plan, calls: 0, floors: Vec::new(), last_gain: plan.warmup, longest_gap: 0 }
    }

    /// Takes exact counts of what is alive, always in one order. `None` asks for another call.
    pub fn end_call(&mut self, levels: &[i64], elapsed: Duration) -> Option<Screened> {
        self.calls += 1;
        let calls = self.calls;
        // A library that has just started brings counters of its own.
        let mut has_gained = levels.len() != self.floors.len() && !self.floors.is_empty();
        if levels.len() != self.floors.len() {
            let start = if calls == 1 { &vec![0; levels.len()] } else { levels };
            self.floors = start.iter().copied().map(Floor::new).collect();
        }
        for (floor, &level) in self.floors.iter_mut().zip(levels) {
            has_gained |= level > floor.latest();
            floor.push(calls, level);
        }
        if has_gained && calls > self.plan.warmup {
            self.longest_gap = self.longest_gap.max(calls - self.last_gain);
            self.last_gain = calls;
        }
        // A container waits at most twice as long for its next enlargement.
        let is_quiet = calls >= self.last_gain + self.plan.quiet_min.max(2 * self.longest_gap);
        // Another thread, or a table that is rebuilt, makes levels go up and down.
        let is_level = || {
            let stays = |floor: &Floor| floor.rise(calls / 4, calls - calls / 8) == 0.0;
            calls >= 32 && calls.is_power_of_two() && self.floors.iter().all(stays)
        };
        if is_quiet || is_level() {
            return Some(Screened::Clean);
        }
        let is_over = calls >= CALLS_MAX || calls >= CALLS_MIN && elapsed >= self.plan.patience;
        is_over.then_some(Screened::Suspect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screen(level_after: impl Fn(usize) -> usize) -> (Screened, usize) {
        let mut screening = Screening::new(ScreeningPlan::FULL);
        let end =
            |call| Some((screening.end_call(&[level_after(call) as i64], Duration::ZERO)?, call));
        (1..).find_map(end).unwrap()
    }

    #[test]
    fn start_up_takes_no_further_call() {
        assert_eq!(screen(|_| 0), (Screened::Clean, 6));
        assert_eq!(screen(|call| call.min(2)), (Screened::Clean, 6));
    }

    #[test]
    fn a_cache_fills_and_noise_passes() {
        assert_eq!(screen(|call| call.min(128)), (Screened::Clean, 132));
        assert_eq!(screen(|call| call % 3).0, Screened::Clean);
    }

    #[test]
    fn what_rises_to_the_end_is_suspect() {
        let leaks: [fn(usize) -> usize; 4] = [
            |call| call,
            |call| call / 4,
            |call| call.next_power_of_two().max(4),
            |call| call + 100 * (call % 3),
        ];
        leaks.into_iter().for_each(|leak| assert_eq!(screen(leak).0, Screened::Suspect));
    }
}
