//! Notices collectives that never finish. It has no thread: the engine calls it now and then.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leakgate_cudasim::EventId;

use crate::device::Driver;
use crate::planted::Bug;
use crate::sync::Mutex;
use crate::tensor::Data;
use crate::{Error, Result, lock};

const TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Watchdog {
    driver: Arc<dyn Driver>,
    holds_work: bool,
    list: Mutex<List>,
}

/// A collective is known by the event at its end, which its `Work` owns. Older ones come first.
#[derive(Default)]
struct List {
    deadlines: BTreeMap<EventId, Instant>,
    timed_out: BTreeSet<EventId>,
    /// Planted: the tensors of each collective, and whether its caller has finished with it.
    held: BTreeMap<EventId, (Vec<Data>, bool)>,
}

impl List {
    fn note_finished(&mut self, end: EventId) {
        self.held.entry(end).and_modify(|(_, is_finished)| *is_finished = true);
    }
}

impl Watchdog {
    pub fn new(driver: Arc<dyn Driver>, planted: Option<Bug>) -> Self {
        Self { driver, holds_work: planted == Some(Bug::WatchdogHoldsWork), list: Mutex::default() }
    }

    pub(super) fn watch(&self, end: EventId, parts: &[Data]) {
        let mut list = lock(&self.list);
        list.deadlines.insert(end, Instant::now() + TIMEOUT);
        if self.holds_work {
            list.held.retain(|_, (_, is_finished)| !*is_finished);
            list.held.insert(end, (parts.to_vec(), false));
        }
    }

    /// Judges the collectives whose time is up. It asks about no other, because a query that finds an
    /// event finished orders streams, and that could hide a race.
    pub fn check(&self, now: Instant) -> Result<()> {
        let mut list = lock(&self.list);
        while let Some(oldest) = list.deadlines.first_entry().filter(|oldest| *oldest.get() <= now)
        {
            let (end, _) = oldest.remove_entry();
            if !self.driver.query_event(end).map_err(Error::driver)? {
                list.timed_out.insert(end);
            }
        }
        Ok(())
    }

    /// Fails if the collective has timed out.
    pub(super) fn note_wait(&self, end: EventId) -> Result<()> {
        let mut list = lock(&self.list);
        list.note_finished(end);
        match list.timed_out.contains(&end) {
            true => Err(Error::invalid("wait", "the collective did not finish in ten minutes")),
            false => Ok(()),
        }
    }

    pub(super) fn forget(&self, end: EventId) {
        let mut list = lock(&self.list);
        list.note_finished(end);
        list.deadlines.remove(&end);
        list.timed_out.remove(&end);
    }
}
