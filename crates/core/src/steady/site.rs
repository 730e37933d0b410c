//! The verdict on one allocation site.

use super::trend::{Run, Spread};
use super::{Floor, LONG_RUN, PASSES_MIN, Quantity, Trend};

/// Bytes and blocks.
#[derive(Clone, Debug)]
pub struct SiteFloors {
    pub bytes: Floor,
    pub blocks: Floor,
}

/// The live blocks of a site, by the pass that made them.
#[derive(Default)]
pub struct Survivors(Vec<(usize, i64)>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SiteTrend {
    Level,
    /// A cache, or a high-water buffer.
    Settling,
    /// Each is the rise in a pass. A container gains no blocks.
    Growing {
        bytes: f64,
        blocks: f64,
    },
    Undecided {
        bytes: f64,
        blocks: f64,
    },
}

impl Survivors {
    pub fn add(&mut self, pass: usize, bytes: i64) {
        self.0.push((pass, bytes));
    }

    /// How much of what is alive had been made by each pass.
    fn by_birth(mut self) -> SiteFloors {
        self.0.sort_unstable();
        let (mut floors, mut total) = (SiteFloors::new([0, 0]), [0, 0]);
        for born in self.0.chunk_by(|a, b| a.0 == b.0) {
            total[0] += born.iter().map(|(_, bytes)| bytes).sum::<i64>();
            total[1] += born.len() as i64;
            floors.push(born[0].0.max(1), total);
        }
        floors
    }
}

impl SiteFloors {
    pub fn new([bytes, blocks]: [i64; 2]) -> Self {
        Self { bytes: Floor::new(bytes), blocks: Floor::new(blocks) }
    }

    pub fn push(&mut self, pass: usize, [bytes, blocks]: [i64; 2]) {
        self.bytes.push(pass, bytes);
        self.blocks.push(pass, blocks);
    }

    pub fn latest(&self) -> [i64; 2] {
        [self.bytes.latest(), self.blocks.latest()]
    }

    pub fn is_level(&self, passes: usize) -> bool {
        self.blocks.is_level(passes, 0)
            && self.bytes.is_level(passes, 0)
            && !self.may_leak_rarely(passes)
    }

    /// A few large blocks from after start-up, which one more pause would not explain away.
    fn may_leak_rarely(&self, passes: usize) -> bool {
        const START_UP: usize = 64;
        passes >= 16 * START_UP
            && (1..=8).contains(&self.blocks.step_count())
            && self.blocks.noise(passes) == 0.0
            && self.blocks.rise(START_UP, passes) > 0.0
            && self.bytes.rise(START_UP, passes) >= f64::from(64 << 10)
    }

    /// Whether it has risen only in passes in which `cache` did, too often for chance. The nodes and the
    /// table of a map do so, and their own few steps may look even.
    pub fn is_part_of(&self, cache: &Self, passes: usize) -> bool {
        const CHANCE_MAX: f64 = 1e-3;
        let (own, theirs) = (self.bytes.step_count(), cache.blocks.step_count());
        own < theirs
            && (theirs as f64 / passes as f64).powi(own as i32) <= CHANCE_MAX
            && self
                .bytes
                .steps(1, passes)
                .iter()
                .all(|it| cache.blocks.rise(it.pass - 1, it.pass) > 0.0)
    }

    /// Whether blocks come and go, so that only their ages can tell a leak from turnover.
    pub fn needs_survivors(&self, passes: usize) -> bool {
        passes >= PASSES_MIN && self.blocks.noise(passes) > 0.0 && !self.blocks.is_level(passes, 0)
    }

    /// `survivors` must be there if [`Self::needs_survivors`].
    pub fn trend(&self, passes: usize, survivors: Option<Survivors>) -> SiteTrend {
        let mut blocks = Trend::of(&self.blocks, passes, Quantity::Count);
        let mut bytes = Trend::of(&self.bytes, passes, Quantity::Bytes);
        if let Some(born) = survivors.map(Survivors::by_birth) {
            if let Some(trend) = self.growth_among_turnover(&born, passes) {
                return trend;
            }
            let rise = self.blocks.rise(1, self.blocks.last_sure_pass(passes));
            let are_old_ones_freed = 4.0 * born.blocks.rise(1, passes / 2) < rise;
            let is_noisy = 16.0 * self.blocks.noise(passes) > rise;
            if are_old_ones_freed && is_noisy {
                (bytes, blocks) = (Trend::Settling, Trend::Settling);
            }
        }
        if bytes == Trend::Settling && passes < LONG_RUN && self.blocks.latest() == 1 {
            bytes = Run::of(&self.bytes, passes).short_trend_of_container();
        }
        let bytes_with = |blocks: f64| {
            let [more_bytes, more_blocks] = [&self.bytes, &self.blocks]
                .map(|floor| floor.rise((passes / 8).max(1), self.blocks.last_sure_pass(passes)));
            blocks * more_bytes / more_blocks.max(1.0)
        };
        match (bytes, blocks) {
            (_, Trend::Growing(blocks)) => SiteTrend::Growing { bytes: bytes_with(blocks), blocks },
            (Trend::Growing(bytes), _) => SiteTrend::Growing { bytes, blocks: 0.0 },
            (_, Trend::Undecided(blocks)) if blocks > 0.0 => {
                SiteTrend::Undecided { bytes: bytes_with(blocks), blocks }
            }
            (Trend::Undecided(bytes), _) if bytes > 0.0 => {
                SiteTrend::Undecided { bytes, blocks: 0.0 }
            }
            (Trend::Settling, _) | (_, Trend::Settling) => SiteTrend::Settling,
            _ => SiteTrend::Level,
        }
    }

    /// Survivors from all through the run, whose number still rises. The latest are still in use.
    fn growth_among_turnover(&self, born: &SiteFloors, passes: usize) -> Option<SiteTrend> {
        let end = passes - (passes / 16).max(1);
        let run = Run::of(&born.blocks, end);
        let is_even = if passes < LONG_RUN {
            let quarter = |index| born.blocks.rise(index * passes / 4, (index + 1) * passes / 4);
            run.rises_in_each_late_pass() && 1.5 * quarter(1) >= quarter(2)
        } else {
            Spread::of(&run, end / 8).is_some_and(|spread| {
                spread.steps >= 16.0
                    && spread.quarters == 4
                    && (spread.middle - 0.5).abs() <= spread.allowance().min(0.1)
            })
        };
        let from = if passes < LONG_RUN { passes / 4 } else { passes / 2 };
        let still_rises = 2.0 * self.blocks.rise(from, passes) >= born.blocks.rise(from, passes);
        let rate = |floor| Run::of(floor, end).rate_from(end / 4);
        (is_even && still_rises)
            .then(|| SiteTrend::Growing { bytes: rate(&born.bytes), blocks: rate(&born.blocks) })
    }
}
