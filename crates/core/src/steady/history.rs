//! The readings of a run of any length, in bounded room.

/// A slot has the lowest reading of one or more passes. The rule compares only lowest readings, so it
/// loses little.
const SLOTS: u64 = 1024;

/// It starts at zero, and takes room only where it changes.
#[derive(Clone, Debug, Default)]
pub struct History {
    points: Vec<Point>,
    /// A slot has two to this power of passes.
    shift: u32,
    /// The pass that is running, and its reading so far.
    pass: u64,
    level: i64,
    /// For [`Self::note_each`]: the lowest level of that pass, other than zero.
    low: Option<i64>,
}

/// A slot in which the reading changed.
#[derive(Clone, Copy, Debug)]
struct Point {
    slot: u64,
    low: i64,
    last: i64,
}

impl History {
    /// A pass's reading is the last level that was noted in it, or before it. Passes count from 0.
    pub fn note(&mut self, pass: u64, level: i64) {
        if pass > self.pass {
            self.end_pass();
            (self.pass, self.low) = (pass, None);
            self.make_room_for(pass + 1);
        }
        self.level = level;
    }

    /// For a caller that notes every change. A pass's reading is then its lowest level other than zero, so
    /// a buffer that is copied into a larger one counts once, whenever the pass ends.
    pub fn note_each(&mut self, pass: u64, level: i64) {
        let before = self.level;
        self.note(pass, level);
        let levels = [before, level].into_iter().filter(|&level| level != 0 && pass > 0);
        self.low = levels.chain(self.low).min();
    }

    /// Whether nothing has changed since the first pass.
    pub fn is_constant(&self) -> bool {
        self.pass == 0
    }

    fn end_pass(&mut self) {
        let (slot, starts_slot) =
            (self.pass >> self.shift, self.pass.trailing_zeros() >= self.shift);
        let low = self.low.unwrap_or(self.level).min(self.level);
        self.add(Point { slot, low, last: self.level }, starts_slot);
    }

    fn add(&mut self, point: Point, starts_slot: bool) {
        let before = self.points.last().map_or(0, |earlier| earlier.last);
        match self.points.last_mut() {
            Some(same) if same.slot == point.slot => {
                (same.low, same.last) = (same.low.min(point.low), point.last)
            }
            _ if (point.low, point.last) == (before, before) => {}
            _ if starts_slot => self.points.push(point),
            _ => self.points.push(Point { low: point.low.min(before), ..point }),
        }
    }

    fn make_room_for(&mut self, passes: u64) {
        while passes > SLOTS << self.shift {
            self.shift += 1;
            for point in std::mem::take(&mut self.points) {
                self.add(Point { slot: point.slot / 2, ..point }, point.slot % 2 == 0);
            }
        }
    }

    /// How many passes a slot of such a run stands for. No pass after `passes` has been noted.
    pub(super) fn slot_length(passes: u64) -> u64 {
        (passes + 1).div_ceil(SLOTS).next_power_of_two()
    }

    /// The lowest reading in each slot of the first `end` of `passes`.
    pub(super) fn lows(&self, passes: u64, end: u64) -> Vec<i64> {
        self.by_slot(passes, end, |point| point.low)
    }

    /// The level at the end of each, which is the same moment in every history.
    pub(super) fn lasts(&self, passes: u64, end: u64) -> Vec<i64> {
        self.by_slot(passes, end, |point| point.last)
    }

    fn by_slot(&self, passes: u64, end: u64, reading: impl Fn(&Point) -> i64) -> Vec<i64> {
        let mut whole = self.clone();
        whole.end_pass();
        whole.make_room_for(passes + 1);
        let (mut points, mut level) = (whole.points.iter().peekable(), 0);
        let slots = 0..end.div_ceil(Self::slot_length(passes));
        let of_slot = |slot| match points.next_if(|point| point.slot == slot) {
            Some(point) => {
                level = point.last;
                reading(point)
            }
            None => level,
        };
        slots.map(of_slot).collect()
    }

    /// Roughly, the reading of a pass.
    pub fn at(&self, pass: u64) -> i64 {
        let (slot, points) = (pass >> self.shift, &self.points);
        match points[..points.partition_point(|point| point.slot <= slot)].last() {
            _ if pass >= self.pass => self.level,
            Some(point) if point.slot == slot => point.low,
            earlier => earlier.map_or(0, |point| point.last),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_lowest_reading_of_each_slot_in_bounded_room() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (passes, gap) in [(10, 1), (1023, 3), (1024, 1), (5000, 40), (100_000, 2)] {
            let (mut history, mut readings, mut level) = (History::default(), Vec::new(), 0);
            for pass in 0..passes {
                if rng.u64(..gap) == 0 {
                    history.note(pass, i64::MIN);
                    level += rng.i64(-9..=10);
                    history.note(pass, level);
                }
                readings.push(level);
            }
            let slots = readings.chunks(History::slot_length(passes) as usize);
            let lows = Vec::from_iter(slots.map(|slot| *slot.iter().min().unwrap()));
            assert_eq!(history.lows(passes, passes), lows, "{passes}");
            assert!(history.points.len() as u64 <= SLOTS);
        }
    }
}
