//! Reads the ledger after each pass of a loop, and feeds the steady-state rule.

use std::time::Instant;

use super::record::{self, Trails};
use super::{Counter, Error, Ledger, Unit, os};
use crate::finding::Resource;
use crate::steady::{Plan, Rule, Scale, Stop};

const BYTES_BUDGET: i64 = 1 << 30;
/// glibc reserves this much address space for each thread that allocates.
const ARENA_BYTES: i64 = 64 << 20;

/// Use it inside `private::unseen`, so that its readings are not counted.
pub(crate) struct Meter {
    /// The ledger's counters and then the user's own, each with its reading before the first pass.
    pub counters: Vec<(Counter, i64)>,
    pub rule: Rule,
    /// There if the process records.
    pub trails: Option<Trails>,
    started: Instant,
    readings: Vec<i64>,
    threads_max: i64,
}

impl Meter {
    pub fn start(ledger: &Ledger, plan: Plan, own: Vec<(Resource, i64)>) -> Result<Self, Error> {
        let mut counters = ledger.snapshot()?;
        counters.extend(own.into_iter().map(|(resource, reading)| {
            (Counter { resource, unit: Unit::Count, resolution: 0 }, reading)
        }));
        let scales = counters.iter().map(|(counter, start)| Scale {
            resolution: counter.resolution,
            budget: budget(counter, *start),
        });
        let rule = Rule::new(plan, scales);
        let trails = record::is_on().then(Trails::new);
        Ok(Self {
            counters,
            rule,
            trails,
            started: Instant::now(),
            readings: Vec::new(),
            threads_max: 0,
        })
    }

    /// Takes the readings of one pass, and says whether the loop is over.
    pub fn end_pass(&mut self, ledger: &Ledger, own: &[i64]) -> Result<Option<Stop>, Error> {
        self.readings.clear();
        let mut mapped = None;
        ledger.read(|resource, _, reading| {
            match resource {
                Resource::Mapped => mapped = Some(self.readings.len()),
                Resource::Threads => self.threads_max = self.threads_max.max(reading),
                _ => {}
            }
            self.readings.push(reading);
        })?;
        self.readings.extend_from_slice(own);
        if let Some(mapped) = mapped {
            self.rule.set_budget(mapped, BYTES_BUDGET + ARENA_BYTES * self.threads_max);
        }
        self.trails.iter_mut().for_each(|trails| trails.note(self.rule.passes() + 1));
        Ok(self.rule.record(&self.readings, self.started.elapsed()))
    }
}

fn budget(counter: &Counter, start: i64) -> i64 {
    // A process that already holds many may use half of what is left.
    let half_of =
        |limit: i64| if start < limit / 4 { limit / 2 - start } else { (limit - start) / 2 };
    match (&counter.resource, counter.unit) {
        (_, Unit::Bytes) => BYTES_BUDGET,
        (Resource::Threads, _) => half_of(os::thread_limit()),
        (Resource::Descriptors, _) => half_of(os::descriptor_limit()),
        _ => i64::MAX,
    }
}
