//! The histories of a process's totals, and its timeline.

use std::time::Duration;

use leakgate_core::steady::History;
use leakgate_report::Moment;

use super::reading::Reading;

const MOMENTS_MAX: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Gauge {
    Milliseconds,
    Steps,
    /// Anonymous RSS, and the part of it that tracked blocks do not account for.
    Resident,
    Unexplained,
    Live,
    FreeInMalloc,
    Shared,
    AddressSpace,
    Threads,
    Descriptors,
    Children,
    GarbageSightings,
    /// The first of [`Reading::libraries`].
    Libraries,
}

#[derive(Default)]
pub(super) struct Gauges {
    /// By each of the two clocks.
    histories: Vec<[History; 2]>,
    pub timeline: Vec<Moment>,
    seconds_per_moment: f64,
}

impl Gauges {
    pub fn history(&self, gauge: usize, clock: usize) -> &History {
        &self.histories[gauge][clock]
    }

    pub fn forget_second_clock(&mut self) {
        self.histories.iter_mut().for_each(|pair| pair[1] = History::default());
    }

    pub fn note(
        &mut self,
        clock: [u64; 2],
        elapsed: Duration,
        reading: &Reading,
        [bytes, blocks]: [f64; 2],
    ) {
        // With a generous share for the allocators' overhead.
        let footprint = (bytes + bytes / 8.0 + 32.0 * blocks) as i64;
        let own = [
            elapsed.as_millis() as i64,
            reading.steps,
            reading.anonymous,
            reading.anonymous - footprint,
            bytes as i64,
            reading.free_in_malloc,
            reading.shared,
            reading.address_space,
            reading.threads,
            reading.descriptors,
            reading.children,
            reading.garbage_sightings,
        ];
        self.histories.resize_with(own.len() + reading.libraries.len(), Default::default);
        for (pair, level) in self.histories.iter_mut().zip(own.into_iter().chain(reading.libraries))
        {
            pair.iter_mut().zip(clock).for_each(|(history, pass)| history.note(pass, level));
        }
    }

    pub fn add_moment(&mut self, elapsed: Duration, reading: &Reading, live: [f64; 2]) {
        let seconds = elapsed.as_secs_f64();
        if self.timeline.last().is_some_and(|last| seconds < last.seconds + self.seconds_per_moment)
        {
            return;
        }
        // A block that has never been written to is live, and not resident.
        let mut rest = reading.anonymous.max(0);
        let mut part = |bytes: i64| {
            let part = bytes.clamp(0, rest);
            rest -= part;
            part
        };
        let [copied, live, free] =
            [reading.copied, live[0] as i64, reading.free_in_malloc].map(&mut part);
        let (shared, device) = (reading.shared, reading.libraries[0]);
        self.timeline.push(Moment { seconds, live, free, copied, untracked: rest, shared, device });
        if self.timeline.len() == MOMENTS_MAX {
            self.seconds_per_moment =
                2.0 * (seconds - self.timeline[0].seconds) / MOMENTS_MAX as f64;
            self.timeline = self.timeline.iter().step_by(2).copied().collect();
        }
    }
}
