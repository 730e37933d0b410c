//! Where a run is, for a supervisor in another process.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// All zeros is a valid value, so it can live in a shared page.
#[derive(Default)]
#[repr(C)]
pub struct Progress {
    /// It changes with each call of the subject.
    pub beats: AtomicU64,
    /// The passes that the present loop has made.
    pub passes: AtomicU64,
    /// About how many elements the subject has been asked to compute. It may do all in one step.
    pub work: AtomicU64,
    /// In milliseconds, how long the present pass may take. Zero where there is no limit.
    pass_limit: AtomicU64,
    pub line: AtomicU32,
}

impl Progress {
    pub(super) fn allow_pass(&self, limit: Option<Duration>) {
        let milliseconds = limit.and_then(|limit| limit.as_millis().try_into().ok());
        self.pass_limit.store(milliseconds.unwrap_or(0), Relaxed);
    }

    /// The number of the present pass from 0, and how long it may take.
    pub fn limited_pass(&self) -> Option<(u64, Duration)> {
        let limit = Duration::from_millis(self.pass_limit.load(Relaxed));
        (!limit.is_zero()).then(|| (self.passes.load(Relaxed), limit))
    }

    pub(super) fn beat(&self, line: u32, work: u64) {
        self.line.store(line, Relaxed);
        self.work.store(work, Relaxed);
        self.beats.store(self.beats.load(Relaxed).wrapping_add(1), Relaxed);
    }
}
