//! Follows a process's host memory from tick to tick. `findings.rs` gives the verdict.

mod activity;
mod clock;
mod explaining;
mod findings;
mod gauges;
mod growth;
mod handles;
mod reading;
mod resident;
mod searches;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use activity::Activity;
use clock::Clock;
pub(super) use findings::judge;
use gauges::{Gauge, Gauges};
use leakgate_journal::{Event, Journal};
use leakgate_track::explain::python::PythonExplanation;
use reading::Reader;
pub(super) use reading::Reading;
use searches::Searches;

use super::process::Sites;
use super::site::Site;

pub(crate) struct Watching {
    pub time: Option<Duration>,
    pub warmup: Duration,
    /// Less growth over the run is a note.
    pub min_growth: f64,
    pub step: Option<String>,
    pub shows_samples: bool,
}

pub(super) struct Host {
    pub clock: Clock,
    /// The latest.
    pub reading: Reading,
    pub searches: Searches,
    /// The names of the pools that libraries report.
    pub pools: Vec<String>,
    /// The bytes of the tensors that wait for the garbage collector, at their most.
    pub garbage: Option<(u64, PythonExplanation)>,
    pid: u32,
    /// The bytes and the blocks of the heap.
    live: [f64; 2],
    reader: Reader,
    activity: Activity,
    gauges: Gauges,
}

impl Host {
    pub fn new(pid: u32, is_forked: bool, parent: Option<&Self>) -> Self {
        Self {
            clock: Clock::default(),
            reading: Reading::default(),
            searches: Searches::default(),
            pools: Vec::new(),
            garbage: None,
            pid,
            live: parent.map_or([0.0; 2], |parent| parent.live),
            reader: Reader::new(pid, is_forked),
            activity: Activity::default(),
            gauges: Gauges::default(),
        }
    }

    pub fn note(&mut self, event: &Event, site: &Site, [bytes, blocks]: [f64; 2], tick: u32) {
        if site.is_on_heap() {
            self.live = [self.live[0] + bytes, self.live[1] + blocks];
            self.activity.note(event.change, bytes, site.first_tick, tick, self.clock.is_enough());
        }
    }

    /// `status` is that file of `/proc`.
    pub fn read(&mut self, journal: &Journal, status: &str) -> Reading {
        self.reader.read(journal, status, self.reading, self.searches.is_under_way(journal))
    }

    pub fn end_tick(
        &mut self,
        journal: &Journal,
        reading: Reading,
        (tick, elapsed): (u32, Duration),
        watching: &Watching,
        sites: &mut Sites,
    ) {
        let is_searching = self.searches.is_under_way(journal);
        let earlier = std::mem::replace(&mut self.reading, reading);
        let listens = journal.gauges.listens.load(Relaxed) > 0;
        let is_work = self.activity.end_tick(tick, &earlier, &self.reading, self.live[0], listens);
        self.gauges.add_moment(elapsed, &self.reading, self.live);
        // A search holds the GIL, so the program stands still.
        let is_own = is_searching && self.reading.steps == earlier.steps;
        if elapsed < watching.warmup {
            self.clock.skip(&self.reading);
        } else if is_work && !is_own {
            if self.clock.starts_anew(&self.reading) {
                self.gauges.forget_second_clock();
                for site in sites.values_mut() {
                    site.histories[1] = Default::default();
                    site.histories[1].note(0, site.histories[0].at(u64::MAX));
                }
            }
            self.gauges.note(self.clock.passes, elapsed, &self.reading, self.live);
            self.clock.end_pass(&self.reading, listens);
        }
        if self.clock.is_enough() {
            journal.is_awaited.set();
        }
    }
}
