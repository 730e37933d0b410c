//! The shapes that one counter's readings can have.
//!
//! Every test compares floors, the lowest readings of windows. Memory in flight lifts single
//! readings, and only memory that stays lifts a floor.

/// Windows are measured in sixteenths of the run.
const PARTS: usize = 16;

pub(super) struct Series<'a> {
    readings: &'a [i64],
    resolution: i128,
    ever_fell: bool,
}

/// A stretch of passes.
#[derive(Clone, Copy)]
struct Window {
    start: usize,
    /// Wide, so that differences between users' own counters cannot overflow.
    floor: i128,
    noise: i128,
}

impl Window {
    fn rise_to(self, later: Self) -> i128 {
        later.floor - self.floor
    }

    fn is_below(self, later: Self) -> bool {
        self.rise_to(later) > self.noise
    }
}

impl<'a> Series<'a> {
    pub fn new(readings: &'a [i64], resolution: i64) -> Self {
        let ever_fell = readings.windows(2).any(|pair| pair[1] < pair[0]);
        Self { readings, resolution: resolution.into(), ever_fell }
    }

    /// The window over the passes `start..end`, which holds at least the one at `start`.
    fn window(&self, start: usize, end: usize) -> Window {
        let end = end.max(start + 1).min(self.readings.len());
        let mut lowest = [i64::MAX; 4];
        for &reading in &self.readings[start..end] {
            if reading < lowest[3] {
                lowest[3] = reading;
                lowest.sort_unstable();
            }
        }
        let floor = i128::from(lowest[0]);
        let fourth = i128::from(lowest[(end - start - 1).min(3)]);
        Window { start, floor, noise: if self.ever_fell { fourth - floor } else { 0 } }
    }

    fn sixteenths(&self, from: usize, to: usize) -> Window {
        let passes = self.readings.len();
        self.window(passes * from / PARTS, passes * to / PARTS)
    }

    /// Four windows, each twice as long as the one before. The last starts at `last` sixteenths.
    fn doubling_windows(&self, last: usize) -> [Window; 4] {
        let start = self.readings.len() * last / PARTS;
        let starts = [start / 8, start / 4, start / 2, start, self.readings.len()];
        [0, 1, 2, 3].map(|index| self.window(starts[index], starts[index + 1]))
    }

    pub fn final_floor(&self) -> i64 {
        let last_eighth = &self.readings[self.readings.len() * 7 / 8..];
        last_eighth.iter().copied().min().unwrap_or(0)
    }

    /// The last eighth came back down to the floor of the last three quarters.
    pub fn is_level(&self) -> bool {
        self.sixteenths(4, PARTS).rise_to(self.sixteenths(14, PARTS)) <= self.resolution / 4
    }

    /// The same question for a short run, whose floors are less sure.
    pub fn is_level_within_noise(&self) -> bool {
        let early = self.sixteenths(4, 8);
        let noise = early.noise.max(self.late_fall());
        early.rise_to(self.sixteenths(12, PARTS)) <= noise.max(self.resolution / 4)
    }

    pub fn rose_late(&self) -> bool {
        let early = self.sixteenths(4, 8);
        early.rise_to(self.sixteenths(12, PARTS)) > early.noise.max(self.resolution)
    }

    /// How far the floors of the last eight sixteenths wander down. A leak never lowers one.
    fn late_fall(&self) -> i128 {
        let floors = (8..PARTS).map(|part| self.sixteenths(part, part + 1).floor);
        let falls = floors.scan(i128::MIN, |highest, floor| {
            *highest = floor.max(*highest);
            Some(*highest - floor)
        });
        falls.max().unwrap_or(0)
    }

    pub fn grows(&self) -> bool {
        let last = self.sixteenths(15, PARTS);
        let rise = self.sixteenths(1, PARTS).rise_to(last);
        let late_rise = self.sixteenths(8, PARTS).rise_to(last);
        rise.max(late_rise) > self.resolution
            && (self.climbs_throughout() || self.doubles() || self.climbs_evenly_at_the_end())
    }

    /// A leak on every pass, or on every so many.
    fn climbs_throughout(&self) -> bool {
        let windows = self.doubling_windows(8);
        let Some([first, second, third]) = rises(windows) else { return false };
        // A buffer kept at the largest size seen also rises three times now and then. But the
        // k-th part of a run sets a record only once in k runs, and its steps get no larger.
        let late_rise = windows[3].rise_to(self.sixteenths(15, PARTS));
        third >= second && late_rise >= first + second && self.keeps_setting_records()
    }

    /// Every sixteenth but one sets a new highest floor, or two in three do so by equal steps.
    fn keeps_setting_records(&self) -> bool {
        let passes = self.readings.len();
        let parts = PARTS.min(passes);
        let part = |index| self.window(passes * index / parts, passes * (index + 1) / parts);
        let (mut highest, mut steps) = (part(0), Vec::new());
        for next in (1..parts).map(part) {
            if highest.is_below(next) {
                steps.push(highest.rise_to(next));
            }
            if next.floor >= highest.floor {
                highest = next;
            }
        }
        if steps.len() + 1 >= parts - 1 {
            return true;
        }
        // The first step may hold start-up.
        let later_steps = steps.get(1..).unwrap_or_default();
        let unit = later_steps.iter().copied().min().unwrap_or(1);
        steps.len() * 3 >= (parts - 1) * 2
            && later_steps.iter().all(|&step| step % unit == 0 && step <= 8 * unit)
    }

    /// A container that doubles: one step a window, each twice the one before.
    ///
    /// Threads that start one by one make those ratios too, for a few placings of the windows. A
    /// container that began empty makes them for most placings, and made a step before these. One
    /// with a head start does neither, but its steps are large, and each comes all at once.
    fn doubles(&self) -> bool {
        // Steps of a few units are in the ratio 1 : 2 : 4 by chance too often.
        const FIRST_STEP_MIN: i128 = 16;
        const LARGE_STEP: i128 = 1024;
        let mut placings = 0;
        for last in 8..PARTS {
            let windows = self.doubling_windows(last);
            let Some([first, second, third]) = rises(windows) else { continue };
            let slack = third / 100 + (4 * windows[0].noise).min(third / 16);
            let in_ratio = |[first, second, third]: [i128; 3]| {
                (third - 2 * second).abs() <= slack && (third - 4 * first).abs() <= slack
            };
            // The steps alone, so that a small allocation elsewhere does not spoil the ratios. Noise
            // spreads a step over several passes.
            let has_large_steps = |parts: usize| {
                let steps =
                    [0, 1, 2].map(|at| self.largest_step(windows[at], windows[at + 1], parts));
                let mut shares = steps.iter().zip([first, second, third]);
                steps[0] >= LARGE_STEP
                    && in_ratio(steps)
                    && shares.all(|(step, rise)| 8 * step >= 7 * rise)
            };
            if has_large_steps(usize::MAX) || has_large_steps(PARTS) {
                return true;
            }
            if !in_ratio([first, second, third]) {
                continue;
            }
            let before = self.window(windows[0].start / 2, windows[0].start).rise_to(windows[0]);
            let has_history = (third - 8 * before).abs() <= 2 * slack;
            placings += usize::from(first >= FIRST_STEP_MIN && has_history);
        }
        placings > PARTS / 4
    }

    /// The most that the floor rises in one of `parts` parts of the way between two windows.
    fn largest_step(&self, earlier: Window, later: Window, parts: usize) -> i128 {
        let mut floors = vec![later.floor];
        for &reading in self.readings[earlier.start..later.start].iter().rev() {
            floors.push(floors[floors.len() - 1].min(reading.into()));
        }
        let passes = ((later.start - earlier.start) / parts).max(1);
        floors.windows(passes + 1).map(|stretch| stretch[0] - stretch[passes]).max().unwrap_or(0)
    }

    /// A leak whose first half is hidden by a cache that filled or a buffer that shrank.
    fn climbs_evenly_at_the_end(&self) -> bool {
        if self.readings.len() < 4 * PARTS {
            return false;
        }
        let parts = [8, 9, 10, 11, 12, 13, 14, 15].map(|part| self.sixteenths(part, part + 1));
        let steps = || parts.windows(2).map(|pair| pair[0].rise_to(pair[1]));
        let (smallest, largest) = (steps().min().unwrap_or(0), steps().max().unwrap_or(0));
        parts.windows(2).all(|pair| pair[0].is_below(pair[1])) && largest * 4 <= smallest * 5
    }

    /// The rise a pass, over the last half of the run if that rose.
    pub fn rate(&self) -> f64 {
        let last = self.sixteenths(15, PARTS);
        if self.doubles() {
            // Exactly one doubling of the passes holds exactly one step of each container.
            let [.., half, _] = self.doubling_windows(15);
            return half.rise_to(last) as f64 / (last.start - half.start).max(1) as f64;
        }
        let rate_from = |from| {
            let early = self.sixteenths(from, PARTS);
            early.rise_to(last) as f64 / (last.start - early.start).max(1) as f64
        };
        [8, 4, 1].into_iter().map(rate_from).find(|&rate| rate > 0.0).unwrap_or(0.0)
    }

    /// The rise a pass from the first reading to the last, for a run too short for windows.
    pub fn overall_rate(&self) -> f64 {
        match *self.readings {
            [first, .., last] => {
                (last as f64 - first as f64).max(0.0) / (self.readings.len() - 1) as f64
            }
            _ => 0.0,
        }
    }
}

/// The three rises between four windows, if each is above the noise.
fn rises(windows: [Window; 4]) -> Option<[i128; 3]> {
    let all_rise = windows.windows(2).all(|pair| pair[0].is_below(pair[1]));
    all_rise.then(|| [0, 1, 2].map(|index| windows[index].rise_to(windows[index + 1])))
}
