//! Leaks whose steps are too few for the windows of a run, and are told by their spacing.

/// In a shorter run, a few steps are regular by chance too often.
const PASSES_MIN: usize = 64;

/// A floor that rises by regular steps, all through the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stairs {
    /// The passes from one step to the next, if they are always the same.
    pub period: Option<usize>,
    /// The rise a pass.
    pub rate: f64,
}

/// For each pass, the lowest reading from then on.
struct Floors(Vec<i64>);

impl Stairs {
    pub(super) fn among(readings: &[i64], resolution: i64) -> Option<Self> {
        let floors = (readings.len() >= PASSES_MIN).then(|| Floors::of(readings))?;
        if floors.rise(0, floors.end()) <= resolution.into() {
            return None;
        }
        floors.even_stairs().or_else(|| floors.widening_stairs())
    }
}

impl Floors {
    fn of(readings: &[i64]) -> Self {
        let mut floors = readings.to_vec();
        for at in (1..floors.len()).rev() {
            floors[at - 1] = floors[at - 1].min(floors[at]);
        }
        // The first passes hold start-up, and the last have too few after them to give a floor.
        let margin = readings.len() / 16;
        Self(floors[margin..readings.len() - margin].to_vec())
    }

    fn end(&self) -> usize {
        self.0.len() - 1
    }

    fn rise(&self, from: usize, to: usize) -> i128 {
        i128::from(self.0[to]) - i128::from(self.0[from])
    }

    fn step(&self, at: usize) -> i128 {
        self.rise(at - 1, at)
    }

    /// The passes whose steps are so many sixteenths of the largest, if they make most of the rise.
    fn large_steps(&self, sixteenths: i128) -> Option<Vec<usize>> {
        let largest = (1..=self.end()).map(|at| self.step(at)).max()?;
        let is_large = |&at: &usize| 16 * self.step(at) >= sixteenths * largest;
        let steps: Vec<_> = (1..=self.end()).filter(is_large).collect();
        let share: i128 = steps.iter().map(|&at| self.step(at)).sum();
        (4 * share >= 3 * self.rise(0, self.end())).then_some(steps)
    }

    /// A leak at each checkpoint or epoch. Three steps are evenly spaced by chance too often.
    fn even_stairs(&self) -> Option<Stairs> {
        let steps = self.large_steps(15)?;
        let &[first, second, _, .., last] = &steps[..] else { return None };
        let period = second - first;
        let is_even = steps.windows(2).all(|pair| pair[1] - pair[0] == period);
        let spans_the_run = first <= period && last + period > self.end();
        let rate = self.rise(first, last) as f64 / (last - first) as f64;
        (period > 1 && is_even && spans_the_run).then_some(Stairs { period: Some(period), rate })
    }

    /// A container that adds an eighth when it is full, as Python's list does. Each step lasts
    /// in proportion to its size.
    fn widening_stairs(&self) -> Option<Stairs> {
        const STEPS_MIN: usize = 8;
        // The smaller steps are blurred by whole pages.
        let steps = self.large_steps(3).filter(|steps| steps.len() >= STEPS_MIN)?;
        let (first, last) = (steps[0], steps[steps.len() - 1]);
        let rate = self.rise(first - 1, last - 1) as f64 / (last - first) as f64;
        let lasts = |at: usize| self.step(at) as f64 / rate;
        let is_in_proportion = steps.windows(2).all(|pair| {
            pair[1] - pair[0] > 1
                && ((pair[1] - pair[0]) as f64 / lasts(pair[0]) - 1.0).abs() <= 0.125
        });
        let spans_the_run =
            4 * first <= self.end() && last as f64 + 1.125 * lasts(last) >= self.end() as f64;
        (is_in_proportion && spans_the_run).then_some(Stairs { period: None, rate })
    }
}
