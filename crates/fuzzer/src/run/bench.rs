//! The thread that programs run on.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{panic, thread};

use leakgate_probe::private::{seen, unseen};
use leakgate_track::Ledger;

use super::Profiling;

/// Only touched pages cost anything, and a subject that recurses gets to finish its program.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// It cannot leave its thread, so a run that has one knows how much stack it has.
pub struct Bench {
    pub(super) ledger: Ledger,
    pub(super) exact_ledger: Ledger,
    pub profiling: Cell<Profiling>,
    /// Whether findings get their origins and holders, in a process that records.
    pub explains: Cell<bool>,
    _stays: PhantomData<*const ()>,
}

impl Bench {
    /// Runs `work` on a new thread, where no counter sees what it allocates.
    pub fn with<T: Send>(work: impl FnOnce(&Self) -> T + Send) -> Result<T, String> {
        Self::with_ledger(|ledger| ledger, work)
    }

    /// The same, with the ledger that `adapt` makes of the usual one.
    pub fn with_ledger<T: Send>(
        adapt: fn(Ledger) -> Ledger,
        work: impl FnOnce(&Self) -> T + Send,
    ) -> Result<T, String> {
        let body = || {
            let ledger = adapt(seen(Ledger::open).map_err(|error| error.to_string())?);
            Ok(work(&Self {
                exact_ledger: ledger.for_screening(),
                ledger,
                profiling: Cell::default(),
                explains: Cell::new(true),
                _stays: PhantomData,
            }))
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("subject".into()).stack_size(STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || unseen(body)).map_err(|error| {
                format!("cannot start a thread with {} MiB of stack: {error}", STACK_BYTES >> 20)
            })?;
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}
