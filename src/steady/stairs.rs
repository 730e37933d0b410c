//! A leak that comes round too seldom for the windows of a run, such as one at each checkpoint.

/// Three steps are evenly spaced by chance too often.
const STEPS_MIN: usize = 4;
/// In a shorter run, so are four.
const PASSES_MIN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stairs {
    /// The passes from one step to the next.
    pub period: usize,
    /// The rise a pass.
    pub rate: f64,
}

impl Stairs {
    /// Finds a floor that rises by equal steps, exactly so many passes apart, all through the run.
    pub(super) fn among(readings: &[i64], resolution: i64) -> Option<Self> {
        if readings.len() < PASSES_MIN {
            return None;
        }
        let mut floors = readings.to_vec();
        for at in (1..floors.len()).rev() {
            floors[at - 1] = floors[at - 1].min(floors[at]);
        }
        // The first passes hold start-up, and the last have too few after them to give a floor.
        let margin = readings.len() / 16;
        let floors = &floors[margin..readings.len() - margin];
        let rise = |from: usize, to: usize| i128::from(floors[to]) - i128::from(floors[from]);
        let (end, step) = (floors.len() - 1, |at: usize| rise(at - 1, at));
        if rise(0, end) <= resolution.into() {
            return None;
        }
        let largest = (1..=end).map(step).max()?;
        let steps: Vec<_> = (1..=end).filter(|&at| 16 * step(at) >= 15 * largest).collect();
        let &[first, second, .., last] = &steps[..] else { return None };
        let period = second - first;
        let is_even = steps.windows(2).all(|pair| pair[1] - pair[0] == period);
        let spans_the_run = first <= period && last + period > end;
        let is_most_of_the_rise = 4 * largest * steps.len() as i128 >= 3 * rise(0, end);
        (steps.len() >= STEPS_MIN && period > 1 && is_even && spans_the_run && is_most_of_the_rise)
            .then(|| Self { period, rate: rise(first, last) as f64 / (last - first) as f64 })
    }
}
