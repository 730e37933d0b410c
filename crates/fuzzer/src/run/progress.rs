//! Where a run is, for a supervisor in another process.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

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
    pub line: AtomicU32,
}

impl Progress {
    pub(super) fn beat(&self, line: u32, work: u64) {
        self.line.store(line, Relaxed);
        self.work.store(work, Relaxed);
        self.beats.store(self.beats.load(Relaxed).wrapping_add(1), Relaxed);
    }
}
