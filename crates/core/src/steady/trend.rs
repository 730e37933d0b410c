//! Whether a floor grows. A leak raises it at an even rate to the end of the run. Start-up, a cache
//! and a high-water buffer raise it at a falling rate.

use super::floor::{Floor, Step};
use super::{LONG_RUN, PASSES_MIN};

/// A rate is the rise in one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    Level,
    /// It rose after start-up, and has slowed or stopped.
    Settling,
    Growing(f64),
    /// It may grow, and the run has too few passes or steps to tell.
    Undecided(f64),
}

/// What a floor is of. That decides how many steps can come about by chance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    /// An exact count of like things.
    Count,
    /// Exact bytes. A high-water buffer makes a few steps.
    Bytes,
    /// A sum over many sites, each of which may make a step or two.
    Sum,
    /// A total in which a rise up to this much means nothing, such as RSS.
    Coarse(i64),
}

impl Trend {
    pub fn of(floor: &Floor, passes: usize, quantity: Quantity) -> Self {
        let resolution = if let Quantity::Coarse(resolution) = quantity { resolution } else { 0 };
        if passes < PASSES_MIN {
            return Self::Undecided(floor.rise(1, passes.max(1)) / (passes.max(2) - 1) as f64);
        }
        if floor.is_level(passes, resolution) {
            return Self::Level;
        }
        let run = Run::of(floor, passes);
        let rise = floor.rise(passes / 8, run.end);
        if rise <= run.noise.max(resolution as f64) {
            return Self::Settling;
        }
        let is_exact = matches!(quantity, Quantity::Count | Quantity::Bytes);
        let is_clear_of_noise = rise > 2.0 * run.noise;
        if passes < LONG_RUN {
            let rate = run.rate_from(passes / 4);
            return match run.rises_in_each_late_pass() {
                true if run.keeps_its_pace() => Self::Growing(rate),
                true if is_exact => Self::Undecided(rate),
                false if quantity == Quantity::Count && is_clear_of_noise => {
                    let spread = Spread::of(&run, 1).filter(|it| it.late_steps >= 4.0);
                    let is_even = spread.is_some_and(|spread| spread.is_even());
                    if is_even || run.container_rate().is_some() {
                        Self::Undecided(rate)
                    } else {
                        Self::Settling
                    }
                }
                _ => Self::Settling,
            };
        }
        if let Some(rate) = run.container_rate() {
            return Self::Growing(rate);
        }
        if let Some(rate) = run.straight_rate_in_last_half().or_else(|| run.doubling_rate()) {
            return Self::Growing(rate);
        }
        if !is_clear_of_noise {
            return Self::Settling;
        }
        // Start-up may have come from the same place as a leak, and then takes many steps to rule out.
        let steps_min = if resolution > 0 { 10.0 } else { 64.0 };
        let after_start_up = Spread::of(&run, passes / 8)
            .filter(|spread| spread.steps >= steps_min && spread.middle >= EVEN_MIDDLE_MIN);
        let late_steps_min = if quantity == Quantity::Count { 2.5 } else { 6.0 };
        let throughout = Spread::of(&run, 1)
            .filter(|spread| is_exact && spread.late_steps >= late_steps_min && spread.is_even())
            .filter(|spread| quantity == Quantity::Count || spread.middle >= 0.4);
        // A small cache of random keys fills over the first few hundred passes.
        let is_enough = |spread: &Spread| passes >= 4 * LONG_RUN || spread.late_steps >= 5.0;
        match throughout.or(after_start_up) {
            Some(spread) if spread.quarters >= 3 && is_enough(&spread) => {
                Self::Growing(run.rate_from(passes / 8))
            }
            // What only the latest passes have made may still be in use.
            Some(_) if floor.rise(passes / 8, passes - passes / 16) == 0.0 => Self::Settling,
            Some(_) if is_exact => Self::Undecided(run.rate_from(passes / 8)),
            _ => Self::Settling,
        }
    }

    pub fn growth(self) -> Option<f64> {
        if let Self::Growing(rate) = self { Some(rate) } else { None }
    }
}

/// A floor, up to its last sure pass.
pub(super) struct Run<'a> {
    floor: &'a Floor,
    passes: usize,
    pub end: usize,
    noise: f64,
}

impl<'a> Run<'a> {
    pub fn of(floor: &'a Floor, passes: usize) -> Self {
        Self { floor, passes, end: floor.last_sure_pass(passes), noise: floor.noise(passes) }
    }

    /// Measured from step to step where they are many, so that regular steps give their exact rate.
    pub fn rate_from(&self, start: usize) -> f64 {
        let (from, to) = match self.floor.steps(start, self.end)[..] {
            [first, _, _, .., last] if 2 * (last.pass - first.pass) >= self.end - start => {
                (first.pass, last.pass)
            }
            _ => (start, self.end),
        };
        self.floor.rise(from, to) / (to - from).max(1) as f64
    }

    pub fn rises_in_each_late_pass(&self) -> bool {
        self.floor.steps(self.passes / 4, self.end).len() == self.end - self.passes / 4
    }

    /// For one block in a short run. One that adds a little when it is full rises alike in each quarter.
    /// One that doubles may as well have reached its bound.
    pub fn short_trend_of_container(&self) -> Trend {
        let quarter = self.passes / 4;
        let ends = [2, 1, 0].map(|back| self.end - back * quarter);
        let [first, middle, last] = ends.map(|to| self.floor.rise(to - quarter, to));
        let pace = if self.noise == 0.0 { middle.min(last) / first } else { 0.0 };
        let steps = self.floor.steps(quarter, self.end);
        let are_alike =
            steps.windows(2).all(|pair| (0.75..2.5).contains(&(pair[1].amount / pair[0].amount)));
        match steps.len() {
            6.. if are_alike && (0.65..2.0).contains(&pace) => {
                Trend::Growing(self.rate_from(quarter))
            }
            5.. if (0.5..3.0).contains(&pace) => Trend::Undecided(self.rate_from(quarter)),
            _ => self.container_rate().map_or(Trend::Settling, Trend::Undecided),
        }
    }

    /// Whether the typical step of the last quarter is at least half of that of the second.
    fn keeps_its_pace(&self) -> bool {
        let median = |from, to| {
            let mut amounts = Vec::from_iter(self.floor.steps(from, to).iter().map(|it| it.amount));
            amounts.sort_by(f64::total_cmp);
            amounts[amounts.len() / 2]
        };
        let quarter = self.passes / 4;
        2.0 * median(self.end - quarter, self.end) >= median(quarter, 2 * quarter)
    }

    /// A leak whose first half is hidden by a cache that filled or a buffer that shrank.
    fn straight_rate_in_last_half(&self) -> Option<f64> {
        let width = (self.end - self.passes / 2) / 8;
        let ends = [0, 1, 2, 3, 4, 5, 6, 7].map(|part| self.end - part * width);
        let mut rises = ends.map(|to| self.floor.rise(to - width, to));
        rises.sort_by(f64::total_cmp);
        // One pass that took another path does not change the rate.
        let rate = if rises[1] == rises[6] {
            rises[1] / width as f64
        } else {
            self.rate_from(self.passes / 2)
        };
        (rises[0] > 0.0 && rises[0] >= 0.8 * rises[7]).then_some(rate)
    }

    /// Steps that each last in proportion to their size: a container that is enlarged when full, or
    /// a leak on every so many passes.
    fn container_rate(&self) -> Option<f64> {
        let mut steps = self.floor.steps(1, self.end);
        let largest = steps.iter().map(|step| step.amount).fold(0.0, f64::max);
        steps.retain(|step| 20.0 * step.amount >= largest);
        let &[first, second, _, .., last] = &steps[..] else { return None };
        let earlier: f64 = steps[..steps.len() - 1].iter().map(|step| step.amount).sum();
        let rate = earlier / (last.pass - first.pass) as f64;
        // A few equal steps are nearly regular by chance too often.
        let slack = if last.amount >= 2.0 * first.amount { 0.15 } else { 0.02 };
        let is_in_proportion = steps.windows(2).all(|pair| {
            let lasted = (pair[1].pass - pair[0].pass) as f64;
            (lasted * rate / pair[0].amount - 1.0).abs() <= slack
        });
        let spans_the_run = first.pass <= (self.passes / 4).max(second.pass - first.pass + 1)
            && 2 * last.pass > self.end
            && (self.end - last.pass) as f64 * rate <= (1.0 + slack) * last.amount;
        let is_most = earlier + last.amount >= 0.75 * self.floor.rise(first.pass - 1, self.end);
        (is_in_proportion && spans_the_run && is_most).then_some(rate)
    }

    /// Several containers that double at different passes: each doubling of the passes holds one step of each.
    fn doubling_rate(&self) -> Option<f64> {
        let rises = [0, 1, 2, 3].map(|halvings| {
            self.floor.rise(self.end >> (halvings + 1), self.end >> halvings)
                * f64::from(1 << halvings)
        });
        let is_even = rises.iter().all(|rise| (rise / rises[0] - 1.0).abs() <= 0.02);
        (is_even && rises[0] >= 128.0).then(|| rises[0] / (self.end - self.end / 2) as f64)
    }
}

/// Even steps have their middle at a half. Bursts and lag move it a little.
pub(super) const EVEN_MIDDLE_MIN: f64 = 0.45;

/// How the steps after some pass are spread over the rest of the run.
pub(super) struct Spread {
    /// How many equal steps would be as much evidence.
    pub steps: f64,
    /// Their mean place, weighted by size, from 0 at the start to 1 at the last step.
    pub middle: f64,
    /// Their number, each counted by how late it came. Start-up adds next to nothing.
    pub late_steps: f64,
    /// How many quarters of the run have one.
    pub quarters: usize,
}

impl Spread {
    /// `None` if they have stopped: the pause at the end is far longer than any before.
    pub fn of(run: &Run, start: usize) -> Option<Self> {
        let steps = run.floor.steps(start, run.end);
        let last = steps.last()?.pass;
        let gaps = steps.windows(2).map(|pair| pair[1].pass - pair[0].pass);
        if run.end - last > (3 * gaps.max()?).max(run.passes / 32) {
            return None;
        }
        let sum = |of: &dyn Fn(&Step) -> f64| steps.iter().map(of).sum::<f64>();
        let total = sum(&|step| step.amount);
        let count = total * total / sum(&|step| step.amount * step.amount);
        let mean_pass = sum(&|step| step.amount * (step.pass - start) as f64) / total;
        let mut quarters = Vec::from_iter(steps.iter().map(|step| 4 * (step.pass - 1) / run.end));
        quarters.dedup();
        Some(Self {
            steps: count,
            middle: mean_pass / (last - start) as f64,
            late_steps: count * mean_pass / (run.end - start) as f64,
            quarters: quarters.len(),
        })
    }

    /// How far chance moves the middle of evenly spread steps, in all but one run of 200.
    pub fn allowance(&self) -> f64 {
        (0.75 / self.steps.sqrt()).max(0.5 - EVEN_MIDDLE_MIN)
    }

    fn is_even(&self) -> bool {
        self.middle >= 0.5 - self.allowance()
    }
}
