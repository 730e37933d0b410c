//! Counts a process's work, and chooses the part of it that is judged.

use leakgate_core::steady::Window;

use super::reading::Reading;
use crate::supervise::process::Sites;

/// The fewest passes that get a verdict.
pub(crate) const PASSES_MIN: u64 = 16;

/// What the second clock counts. A process that makes steps or serves has finished its start-up.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    None,
    /// The ticks of work since the first connection.
    Serving,
    Steps,
}

#[derive(Default)]
pub(crate) struct Clock {
    /// The ticks of work, and what [`Phase`] says.
    pub passes: [u64; 2],
    phase: Phase,
    /// The first clock at the start of the phase, and when the second last moved.
    span: [u64; 2],
    /// The steps before the phase.
    steps_before: i64,
    /// The ticks of work since the process began to listen, if it has.
    since_listening: Option<u64>,
}

/// The passes to judge, and the place of their clock.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub window: Window,
    pub clock: usize,
}

impl Clock {
    pub fn is_enough(&self) -> bool {
        self.passes[0] >= PASSES_MIN
    }

    fn phase_of(&self, reading: &Reading) -> Phase {
        match (reading.steps > self.steps_before, reading.accepts > 0) {
            (true, _) => Phase::Steps,
            (_, true) => Phase::Serving,
            _ => Phase::None,
        }
    }

    /// For a tick of the warm-up.
    pub(super) fn skip(&mut self, reading: &Reading) {
        self.steps_before = reading.steps;
    }

    /// Whether a phase starts with this tick. The second clock is then back at zero.
    pub(super) fn starts_anew(&mut self, reading: &Reading) -> bool {
        let is_new = self.phase_of(reading) > self.phase;
        if is_new {
            (self.phase, self.passes[1], self.span) =
                (self.phase_of(reading), 0, [self.passes[0]; 2]);
            self.steps_before = (reading.steps - 1).max(self.steps_before);
        }
        is_new
    }

    pub(super) fn end_pass(&mut self, reading: &Reading, listens: bool) {
        let second = match self.phase {
            Phase::None => 0,
            Phase::Serving => self.passes[1] + 1,
            Phase::Steps => (reading.steps - self.steps_before) as u64,
        };
        self.passes[0] += 1;
        if std::mem::replace(&mut self.passes[1], second) != second {
            self.span[1] = self.passes[0];
        }
        self.since_listening = listens.then(|| self.since_listening.unwrap_or(0) + 1);
    }

    /// `None` if there has been too little work. `milliseconds` gives the time of a tick of work.
    pub(super) fn span(&self, sites: &Sites, milliseconds: impl Fn(u64) -> i64) -> Option<Span> {
        let [ticks, second] = self.passes;
        let [start, last] = self.span;
        let span = |clock: usize, end| Span {
            window: Window { passes: self.passes[clock], end, is_irregular: true },
            clock,
        };
        let is_second_better = match self.phase {
            Phase::None => false,
            Phase::Serving => 20 * second >= ticks,
            // Steps that stopped long ago say nothing of what came after.
            Phase::Steps => 4 * (last - start) >= 3 * (ticks - start),
        };
        if is_second_better && second >= PASSES_MIN && last - start >= PASSES_MIN {
            return Some(span(1, second));
        }
        // A server that nobody has used has only started up.
        let is_unused = self.since_listening.is_some_and(|since| since < PASSES_MIN);
        let ticks_judged = self.is_enough() && !(is_unused && self.phase != Phase::Steps);
        let end = end_of_loop(sites, ticks).filter(|&end| {
            let [first, ended, last] = [0, end, ticks].map(&milliseconds);
            5 * end >= 4 * ticks && 5 * (last - ended) <= last - first
        });
        ticks_judged.then(|| span(0, end.unwrap_or(ticks)))
    }
}

/// The pass at which most of the sites that were busy in the middle of the run stopped allocating.
fn end_of_loop(sites: &Sites, passes: u64) -> Option<u64> {
    let busy = sites.values().filter(|site| site.is_on_heap()).filter_map(|site| {
        let [first, last, count] = site.active;
        ((first..last).contains(&(passes / 2)) && count >= PASSES_MIN).then_some((last, count))
    });
    let mut busy = Vec::from_iter(busy);
    busy.sort_unstable();
    let mut left = busy.iter().map(|(_, count)| *count as i64).sum::<i64>() / 2;
    let is_median = |(_, count): &(u64, u64)| {
        left -= *count as i64;
        left < 0
    };
    busy.into_iter().find(is_median).map(|(last, _)| passes.min(last + 1))
}
