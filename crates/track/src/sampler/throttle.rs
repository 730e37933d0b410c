//! Spaces out those readings of the system that have become slow.
//!
//! `malloc` counts its bytes by walking its free chunks. A leak that fragments the heap would
//! otherwise make a run take quadratic time.

use std::time::Duration;

const SLOW: Duration = Duration::from_micros(200);
/// So many in a row are no accident of scheduling.
const SLOW_IN_A_ROW: u32 = 8;
/// A late sixteenth of a run still gets about 16 readings.
const READINGS_PER_RUN: usize = 256;

#[derive(Default)]
pub(super) struct Throttle {
    quickest: Option<Duration>,
    slow_in_a_row: u32,
    next_pass: usize,
}

impl Throttle {
    pub fn skips(&self, pass: usize) -> bool {
        pass < self.next_pass
    }

    pub fn note(&mut self, pass: usize, took: Duration) {
        let quickest = *self.quickest.insert(self.quickest.map_or(took, |it| it.min(took)));
        let is_slow = took > SLOW.max(4 * quickest);
        self.slow_in_a_row = if is_slow { self.slow_in_a_row + 1 } else { 0 };
        if self.slow_in_a_row >= SLOW_IN_A_ROW {
            // An odd step, so that what takes turns from pass to pass is seen in each turn.
            self.next_pass = pass + ((pass / READINGS_PER_RUN) | 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(cost_in_microseconds: impl Fn(usize) -> u64) -> usize {
        let mut throttle = Throttle::default();
        let mut is_read = |&pass: &usize| {
            let is_read = !throttle.skips(pass);
            if is_read {
                throttle.note(pass, Duration::from_micros(cost_in_microseconds(pass)));
            }
            is_read
        };
        (0..16_384).filter(|pass| is_read(pass)).count()
    }

    #[test]
    fn only_readings_that_have_grown_slow_are_spaced_out() {
        assert_eq!(readings(|_| 1000), 16_384);
        assert_eq!(readings(|pass| if pass % 5 == 4 { 9000 } else { 10 }), 16_384);
        assert!((1000..2000).contains(&readings(|pass| 10 + pass as u64)));
    }
}
