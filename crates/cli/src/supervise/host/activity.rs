//! Tells the ticks in which a process works from those in which it waits or starts up.

use std::time::Duration;

use leakgate_journal::Change;

use super::reading::Reading;

/// Processor time in one tick. A timer that wakes a waiting process takes less than either.
const BUSY: Duration = Duration::from_millis(3);
const LIGHT: Duration = Duration::from_millis(1);
/// So many busy ticks in a row are a stretch of work.
const STRETCH: u32 = 4;
/// A site is new for so many ticks, or longer if it is in an import or loads a model.
const NEW_TICKS: u32 = 5;
const LOADING_TICKS: u32 = 250;
/// A process that gains this much is at work, however little time it takes.
const LIVE_RISE: f64 = (16 << 10) as f64;
const RESIDENT_RISE: i64 = 1 << 20;

#[derive(Default)]
pub(super) struct Activity {
    /// In this tick: all samples, those of new sites, and those of sites that came after the last stretch.
    samples: u32,
    new_samples: u32,
    fresh_samples: u32,
    /// The bytes allocated in this tick, and their running mean over the ticks of stretches.
    bytes: f64,
    bytes_when_busy: f64,
    /// Whether the latest tick with samples was start-up.
    is_starting: bool,
    busy_in_a_row: u32,
    end_of_stretch: u32,
    /// The live bytes and the resident ones at the last tick of work, and the most handles ever.
    live: f64,
    resident: i64,
    handles: i64,
}

impl Activity {
    /// The event's site was first seen at the tick `since`.
    pub fn note(&mut self, change: Change, bytes: f64, since: u32, tick: u32, has_started: bool) {
        let new_for = match change {
            Change::Imported => u32::MAX,
            Change::Loaded => LOADING_TICKS,
            Change::Made if has_started => 0,
            Change::Made => NEW_TICKS,
            Change::Freed | Change::Abandoned => return,
        };
        self.samples += 1;
        self.bytes += bytes;
        self.new_samples += u32::from(tick - since < new_for);
        self.fresh_samples += u32::from(since + STRETCH > self.end_of_stretch);
    }

    /// Says whether it was work.
    pub fn end_tick(
        &mut self,
        tick: u32,
        before: &Reading,
        now: &Reading,
        live: f64,
        listens: bool,
    ) -> bool {
        let used = now.processor_time.saturating_sub(before.processor_time);
        let handles = now.threads + now.descriptors + now.children;
        let resident = now.anonymous + now.shared;
        let is_busy = used >= BUSY
            || (now.steps, now.outputs) != (before.steps, before.outputs)
            || live >= self.live + LIVE_RISE
            || resident >= self.resident + RESIDENT_RISE
            || handles > self.handles;
        // The timers of a server, and those that ran beside the last stretch, are not what it works at.
        // But a cache that has filled goes on allocating as it did.
        let is_light_work = !listens && (self.fresh_samples > 0 || used >= LIGHT)
            || self.bytes_when_busy > 0.0 && 4.0 * self.bytes >= self.bytes_when_busy;
        if self.samples > 0 {
            self.is_starting = 2 * self.new_samples > self.samples;
        } else if self.busy_in_a_row.is_multiple_of(NEW_TICKS * NEW_TICKS) {
            // A loop that allocates nothing ends the start-up too.
            self.is_starting = false;
        }
        (self.samples, self.new_samples, self.fresh_samples) = (0, 0, 0);
        self.busy_in_a_row = if is_busy { self.busy_in_a_row + 1 } else { 0 };
        if self.busy_in_a_row >= STRETCH {
            self.end_of_stretch = tick;
            let share = if self.bytes_when_busy > 0.0 { 0.2 } else { 1.0 };
            self.bytes_when_busy += share * (self.bytes - self.bytes_when_busy);
        }
        self.bytes = 0.0;
        if is_busy || is_light_work {
            (self.live, self.resident, self.handles) = (live, resident, handles.max(self.handles));
        }
        now.steps != before.steps || (is_busy || is_light_work) && !self.is_starting
    }
}
