//! Applies the rule to a whole command, which has no passes: it starts up, works and tears down.

use super::{Floor, Quantity, Trend};

/// Each rise is for one reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WholeRun {
    Level,
    /// It rose for most of the run and then stayed level, as when a model is loaded.
    Settled(f64),
    Growing(f64),
    /// Only the last quarter shows it.
    GrowingLate(f64),
}

/// The fewest readings of a last quarter that is judged alone.
const QUARTER_MIN: usize = 64;

pub fn whole_run(readings: &[i64]) -> WholeRun {
    let readings = before_teardown(readings);
    let last_quarter = &readings[readings.len() * 3 / 4..];
    let growth = |part: &[i64]| Trend::of(&Floor::of(part), part.len(), Quantity::Bytes).growth();
    let whole_run_of = |part: &[i64]| match resting_readings(part) {
        Some(rest) if rest <= part.len() / 2 => {
            growth(&part[..part.len() - rest]).map_or(WholeRun::Level, WholeRun::Settled)
        }
        Some(_) => WholeRun::Level,
        None => growth(part).map_or(WholeRun::Level, WholeRun::Growing),
    };
    // A long start-up would hide a leak that is small beside it, or lend it its own rate.
    let late = if last_quarter.len() >= QUARTER_MIN {
        whole_run_of(last_quarter)
    } else {
        WholeRun::Level
    };
    match (whole_run_of(readings), late) {
        (WholeRun::Growing(_), WholeRun::Growing(rate)) => WholeRun::Growing(rate),
        (_, WholeRun::Growing(rate)) => WholeRun::GrowingLate(rate),
        (whole, _) => whole,
    }
}

/// A program that frees what it has kept may still do a little work after that.
fn before_teardown(readings: &[i64]) -> &[i64] {
    let sixteenths = |parts: usize| readings.len() * parts / 16;
    let floor = readings[sixteenths(13)..sixteenths(14)].iter().min();
    let last = readings[sixteenths(15)..].iter().rev();
    &readings[..readings.len() - last.take_while(|&reading| Some(reading) < floor).count()]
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
                matches!(found, WholeRun::Growing(rate) | WholeRun::GrowingLate(rate) if (rate - 10.0).abs() < 1.0),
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
