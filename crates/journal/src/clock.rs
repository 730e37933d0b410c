//! How far a process has come, by its calls of the GPU's driver.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[repr(C)]
pub struct DriverClock {
    /// Allocations and pieces of queued work.
    pub calls: AtomicU64,
    /// Synchronisations that follow new work.
    pub waits: AtomicU64,
    /// Those two before the latest run of copies to the host.
    pub before_downloads: [AtomicU64; 2],
    pub sync_rate: SyncRate,
}

impl DriverClock {
    pub fn lengths(&self) -> [u64; 2] {
        [&self.calls, &self.waits].map(|count| count.load(Relaxed))
    }
}

/// How evenly a process synchronises.
#[repr(C)]
pub struct SyncRate {
    /// How many calls had been made by the first synchronisation, and by the latest.
    first: AtomicU64,
    latest: AtomicU64,
    /// How many synchronisations came before the latest pause in them.
    pub last_pause: AtomicU64,
}

impl SyncRate {
    /// Whether the calls since the latest of `waits` synchronisations are far more than is usual.
    pub fn is_pause(&self, calls: u64, waits: u64) -> bool {
        let (first, latest) = (self.first.load(Relaxed), self.latest.load(Relaxed));
        waits > 1 && calls.saturating_sub(latest) > 8 * (latest - first).div_ceil(waits - 1)
    }

    /// `waits` synchronisations have come before this one.
    pub fn note_wait(&self, calls: u64, waits: u64) {
        if self.is_pause(calls, waits) {
            self.last_pause.store(waits, Relaxed);
        }
        self.latest.store(calls, Relaxed);
        if waits == 0 {
            self.first.store(calls, Relaxed);
        }
    }
}
