//! The thread that programs run on.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{panic, thread};

use leakgate_probe::private::{tracked, untracked};
use leakgate_track::Counters;

use super::Profiling;

/// Only touched pages cost anything, and a subject that recurses gets to finish its program.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// It cannot leave its thread, so a run that has one knows how much stack it has.
pub struct Runner {
    pub(super) counters: Counters,
    pub(super) exact_counters: Counters,
    pub profiling: Cell<Profiling>,
    /// Whether findings get their origins and holders, in a process that records.
    pub explains: Cell<bool>,
    _stays: PhantomData<*const ()>,
}

impl Runner {
    /// Runs `work` on a new thread, where no counter sees what it allocates.
    pub fn with<T: Send>(work: impl FnOnce(&Self) -> T + Send) -> Result<T, String> {
        Self::with_counters(|counters| counters, work)
    }

    /// The same, with the counters that `adapt` makes of the usual ones.
    pub fn with_counters<T: Send>(
        adapt: fn(Counters) -> Counters,
        work: impl FnOnce(&Self) -> T + Send,
    ) -> Result<T, String> {
        leakgate_track::poison_freed_blocks();
        let body = || {
            let counters = adapt(tracked(Counters::open).map_err(|error| error.to_string())?);
            Ok(work(&Self {
                exact_counters: counters.for_screening(),
                counters,
                profiling: Cell::default(),
                explains: Cell::new(true),
                _stays: PhantomData,
            }))
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("subject".into()).stack_size(STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || untracked(body)).map_err(|error| {
                format!("cannot start a thread with {} MiB of stack: {error}", STACK_BYTES >> 20)
            })?;
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}
