//! Applies the rule to a whole command, which starts up, works and tears down.

use super::floor::Step;
use super::trend::Run;
use super::{Floor, LONG_RUN, Quantity, Trend};

/// How a floor rose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Climb {
    /// The rise in a pass, and two passes between which it holds.
    pub rate: f64,
    pub from: u64,
    pub to: u64,
    /// The rise since the first pass.
    pub total: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WholeRun {
    Level,
    /// It rose for most of the run and then stayed level, as when a model is loaded.
    Settled(Climb),
    Growing(Climb),
    /// Only the last quarter shows it.
    GrowingLate(Climb),
}

impl WholeRun {
    pub fn climb(self) -> Option<Climb> {
        match self {
            Self::Level => None,
            Self::Settled(climb) | Self::Growing(climb) | Self::GrowingLate(climb) => Some(climb),
        }
    }

    pub(super) fn map(self, change: impl Fn(Climb) -> Climb) -> Self {
        match self {
            Self::Level => self,
            Self::Settled(climb) => Self::Settled(change(climb)),
            Self::Growing(climb) => Self::Growing(change(climb)),
            Self::GrowingLate(climb) => Self::GrowingLate(change(climb)),
        }
    }
}

/// Here a pass is one reading.
pub(super) fn whole_run(readings: &[i64]) -> WholeRun {
    let readings = before_teardown(readings);
    let (length, floor) = (readings.len(), Floor::of(readings));
    let climb = |start: usize, end: usize| {
        let (part, passes) = (Floor::of(&readings[start..end]), end - start);
        let steps = part.steps(passes / 8, Run::of(&part, passes).end);
        let quantity = if are_like_blocks(&steps) { Quantity::Count } else { Quantity::Bytes };
        let rate = Trend::of(&part, passes, quantity).growth()?;
        let [from, to] = [steps.first()?, steps.last()?].map(|it| (start + it.pass - 1) as u64);
        Some(Climb { rate, from, to, total: floor.rise(1, end) })
    };
    let from = |start: usize| match resting_readings(&readings[start..]) {
        Some(rest) if rest <= (length - start) / 2 => {
            climb(start, length - rest).map_or(WholeRun::Level, WholeRun::Settled)
        }
        Some(_) => WholeRun::Level,
        None => climb(start, length).map_or(WholeRun::Level, WholeRun::Growing),
    };
    // A long start-up would hide a leak that is small beside it, or lend it its own rate.
    let late = |start: usize| match from(start) {
        WholeRun::Growing(climb) if length - start >= LONG_RUN => {
            let is_above_falls = floor.rise(start, length) > deepest_fall(readings);
            (is_above_falls && !is_slowing(&floor, length)).then_some(climb)
        }
        _ => None,
    };
    match (from(0), late(length / 2), late(length * 3 / 4)) {
        (WholeRun::Growing(whole), half, quarter) => {
            // The longest part that has the rate of the end gives it most exactly.
            let last = quarter.or(half).unwrap_or(whole);
            let is_alike = |climb: &Climb| (0.5..2.0).contains(&(climb.rate / last.rate));
            WholeRun::Growing(
                [Some(whole), half].into_iter().flatten().find(is_alike).unwrap_or(last),
            )
        }
        (_, Some(climb), _) => WholeRun::Growing(climb),
        _ if resting_readings(readings).is_none()
            && let Some(climb) = large_climb(&floor, length) =>
        {
            WholeRun::Growing(climb)
        }
        (_, _, Some(climb)) => WholeRun::GrowingLate(climb),
        (whole, ..) => whole,
    }
}

/// Large steps of one size are as good as a count. A high-water buffer's get smaller, and a sample is small.
fn are_like_blocks(steps: &[Step]) -> bool {
    const BYTES_MIN: f64 = (512 << 10) as f64;
    let least = steps.iter().map(|step| step.amount).fold(f64::MAX, f64::min);
    steps.len() >= 4 && least >= BYTES_MIN && steps.iter().all(|step| step.amount <= 1.25 * least)
}

/// A program that holds much gets slower, and so leaks less in a slice of time. So this much is growth if
/// it still comes at half of its mean rate.
fn large_climb(floor: &Floor, passes: usize) -> Option<Climb> {
    const BYTES_MIN: f64 = (64 << 20) as f64;
    let end = floor.last_sure_pass(passes);
    let rises = [4, 5, 6, 7].map(|part| floor.rise(part * end / 8, (part + 1) * end / 8));
    let (total, from) = (floor.rise(1, end), end / 2);
    let is_large = floor.rise(from, end) >= BYTES_MIN.max(4.0 * floor.noise(passes));
    (is_large && rises.iter().all(|&rise| rise > 0.0) && 8.0 * (rises[2] + rises[3]) >= total).then(
        || {
            let rate = floor.rise(from, end) / (end - from) as f64;
            Climb { rate, from: from as u64, to: end as u64, total }
        },
    )
}

/// The last round of something that fills and is emptied again looks like a leak by itself.
pub(super) fn deepest_fall(readings: &[i64]) -> f64 {
    let mut peak = i64::MIN;
    let falls = readings.iter().map(|&reading| {
        peak = peak.max(reading);
        peak - reading
    });
    falls.max().unwrap_or(0) as f64
}

/// So does the last stretch of a cache that fills ever more slowly.
fn is_slowing(floor: &Floor, passes: usize) -> bool {
    let rises = [1, 2, 3].map(|part| floor.rise(part * passes / 4, (part + 1) * passes / 4));
    rises.windows(2).all(|pair| (1.12..8.0).contains(&(pair[0] / pair[1])))
}

/// A program that frees what it has kept may still do a little work after that.
pub(super) fn before_teardown(readings: &[i64]) -> &[i64] {
    let sixteenths = |parts: usize| readings.len() * parts / 16;
    let floor = readings[sixteenths(13)..sixteenths(14)].iter().min();
    let last = readings[sixteenths(15)..].iter().rev();
    &readings[..readings.len() - last.take_while(|&reading| Some(reading) < floor).count()]
}

/// A reading can fall into the middle of the teardown. It would then pass for a level that the run has kept.
pub(super) fn before_last_fall(readings: &[i64]) -> &[i64] {
    let falling = readings.windows(2).rev().take_while(|pair| pair[1] < pair[0]).count();
    let before = &readings[..readings.len() - falling];
    let is_teardown = falling <= readings.len().div_ceil(16)
        && deepest_fall(&readings[before.len() - 1..]) > deepest_fall(before);
    if is_teardown { before } else { readings }
}

/// For how many readings the floor has stood still at the end, if that is much longer than it ever did
/// as it climbed. The length of a step of the program is not known, so windows of many lengths are tried.
fn resting_readings(readings: &[i64]) -> Option<usize> {
    let shortest = (readings.len() / 1024).max(2);
    let widths = (0..).map(|doublings| shortest << doublings);
    widths.take_while(|width| 8 * width <= readings.len()).find_map(|width| {
        // From the end backwards: how many windows in a row have no lower floor than a later one.
        let (mut rests, mut lowest) = (Vec::new(), i64::MAX);
        for &floor in readings.rchunks(width).filter_map(|window| window.iter().min()) {
            match rests.last_mut() {
                Some(rest) if floor >= lowest => *rest += 1,
                _ => rests.push(0),
            }
            lowest = lowest.min(floor);
        }
        (rests[0] >= 2 + 2 * rests[1..].iter().max().unwrap_or(&0)).then(|| (rests[0] + 1) * width)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step takes five temporaries and gives them back, and keeps `kept(step)` bytes.
    fn run(loaded: i64, steps: i64, kept: impl Fn(i64) -> i64) -> Vec<i64> {
        let mut readings: Vec<_> = (1..=loaded).map(|tensors| tensors << 20).collect();
        let mut level = loaded << 20;
        for step in 0..steps {
            readings.extend((0..5).map(|temporaries| level + (temporaries << 10)));
            level += kept(step);
        }
        readings
    }

    #[test]
    fn loading_is_not_growth_however_short_the_run_after_it() {
        for steps in [5, 10, 20, 50, 100, 1000] {
            assert!(
                !matches!(
                    whole_run(&run(500, steps, |_| 0)),
                    WholeRun::Growing(_) | WholeRun::GrowingLate(_)
                ),
                "{steps}"
            );
        }
        assert!(matches!(whole_run(&run(500, 5, |_| 0)), WholeRun::Settled(_)));
    }

    #[test]
    fn a_leak_is_growth_after_loading_and_before_teardown() {
        for loaded in [0, 500, 2000] {
            let mut readings = run(loaded, 200, |_| 50);
            readings.extend([0; 3]);
            let found = whole_run(&readings);
            assert!(
                matches!(found, WholeRun::Growing(it) | WholeRun::GrowingLate(it) if (it.rate - 10.0).abs() < 1.0),
                "{found:?}"
            );
        }
    }

    #[test]
    fn the_pause_between_rare_leaks_is_no_end() {
        for steps in 780..800 {
            let found = whole_run(&run(0, steps, |step| if step % 20 == 0 { 4096 } else { 0 }));
            assert!(matches!(found, WholeRun::Growing(_)), "{steps}: {found:?}");
        }
    }
}
