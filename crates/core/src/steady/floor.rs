//! What stays of a quantity that goes up and down.

/// For each pass, the lowest reading from that pass on. Memory in flight lifts single readings, and
/// only memory that stays lifts the floor.
#[derive(Clone, Debug)]
pub struct Floor {
    /// Each level with the pass at which it starts. Both rise.
    levels: Vec<(usize, i64)>,
    /// The deepest fall from a peak in each of the last three doublings of the passes, the latest first.
    falls: [i64; 3],
    doubling: u32,
    peak: i64,
}

/// A pass that raised a floor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub pass: usize,
    pub amount: f64,
}

impl Floor {
    /// `start` is the reading before the first pass.
    pub fn new(start: i64) -> Self {
        Self { levels: vec![(0, start)], falls: [0; 3], doubling: 0, peak: start }
    }

    /// The first reading is the one after pass 1.
    pub fn of(readings: &[i64]) -> Self {
        let mut floor = Self::new(readings.first().copied().unwrap_or(0));
        (1..).zip(readings).for_each(|(pass, &reading)| floor.push(pass, reading));
        floor
    }

    /// Passes count from 1. A pass that is left out has the reading of the one before.
    pub fn push(&mut self, pass: usize, reading: i64) {
        while self.doubling < pass.ilog2() {
            self.falls = [0, self.falls[0], self.falls[1]];
            (self.doubling, self.peak) = (self.doubling + 1, self.latest());
        }
        self.peak = self.peak.max(reading);
        self.falls[0] = self.falls[0].max(self.peak.saturating_sub(reading));
        let mut start = pass;
        while let Some((since, _)) = self.levels.pop_if(|(_, level)| *level >= reading) {
            start = since;
        }
        self.levels.push((start, reading));
    }

    pub fn latest(&self) -> i64 {
        self.levels[self.levels.len() - 1].1
    }

    pub fn at(&self, pass: usize) -> i64 {
        self.levels[self.levels.partition_point(|&(start, _)| start <= pass) - 1].1
    }

    /// Where a run of `passes` ended: the floor of its last eighth.
    pub fn settled(&self, passes: usize) -> i64 {
        self.at(passes - passes.saturating_sub(1) / 8)
    }

    /// How far that is above the floor after the first pass.
    pub fn kept(&self, passes: usize) -> i64 {
        self.settled(passes) - self.at(1)
    }

    pub fn rise(&self, from: usize, to: usize) -> f64 {
        self.at(to).saturating_sub(self.at(from)) as f64
    }

    /// Without what may be noise at the end.
    pub fn lasting_rise(&self, from: usize, passes: usize) -> f64 {
        (self.rise(from, passes) - self.noise(passes)).max(0.0)
    }

    pub fn step_count(&self) -> usize {
        self.levels.len() - 1
    }

    /// The deepest fall in at least the last three quarters of a run.
    pub(super) fn noise(&self, passes: usize) -> f64 {
        let outdated = passes.max(1).ilog2().saturating_sub(self.doubling) as usize;
        self.falls.iter().rev().skip(outdated).max().map_or(0.0, |&fall| fall as f64)
    }

    /// The last pass whose floor is sure. Noise lifts the floor of the very last ones.
    pub(super) fn last_sure_pass(&self, passes: usize) -> usize {
        if self.noise(passes) > 0.0 { passes - passes / 16 } else { passes }
    }

    /// Those after the pass `from`, up to and with `to`.
    pub(super) fn steps(&self, from: usize, to: usize) -> Vec<Step> {
        let steps = self.levels.windows(2).map(|pair| Step {
            pass: pair[1].0,
            amount: pair[1].1.saturating_sub(pair[0].1) as f64,
        });
        steps.filter(|step| from < step.pass && step.pass <= to).collect()
    }

    /// Whether more passes would show nothing. A rise of a quarter of `resolution` is none.
    pub fn is_level(&self, passes: usize, resolution: i64) -> bool {
        let noise = self.noise(passes);
        let end = if noise > 0.0 { passes - passes / 8 } else { passes };
        self.rise((passes / 8).max(1), end) <= noise.max(resolution as f64) / 4.0
    }
}
