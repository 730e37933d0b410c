//! Reads the counters after each pass of a loop, and feeds the steady-state rule.

use std::time::Instant;

use leakgate_core::finding::Resource;
use leakgate_core::steady::{Plan, Scale, SteadyStateRule, Stop};

use super::record::{self, SiteHistory};
use super::throttle::Throttle;
use super::{Counter, Counters, Error, Unit, os};

const BYTES_BUDGET: i64 = 1 << 30;
const PROCESSES_BUDGET: i64 = 64;
/// glibc reserves this much address space for each thread that allocates.
const ARENA_BYTES: i64 = 64 << 20;

/// Use it inside `private::untracked`, so that its readings are not counted.
pub struct Sampler {
    /// The process's counters and then the user's own, each with its reading before the first pass.
    pub counters: Vec<(Counter, i64)>,
    pub rule: SteadyStateRule,
    /// There if the process records.
    pub site_history: Option<SiteHistory>,
    pub is_in_interpreter: bool,
    started: Instant,
    readings: Vec<i64>,
    /// Of the process's counters so far.
    highest: Vec<i64>,
    throttle: Throttle,
    unread: Unread,
    threads_max: i64,
    processes: i64,
    are_children_same: bool,
}

/// The latest passes, in which the counters from the index `from` on were not read.
#[derive(Default)]
struct Unread {
    passes: usize,
    from: usize,
}

impl Sampler {
    pub fn start(
        counters: &Counters,
        plan: Plan,
        own: Vec<(Resource, i64)>,
    ) -> Result<Self, Error> {
        let mut starts = counters.snapshot()?;
        starts.extend(own.into_iter().map(|(resource, reading)| {
            (Counter { resource, unit: Unit::Count, resolution: 0 }, reading)
        }));
        let scales = starts.iter().map(|(counter, start)| Scale {
            resolution: counter.resolution,
            budget: budget(counter, *start),
        });
        let rule = SteadyStateRule::new(plan, scales);
        super::native::forget_blocks();
        let site_history = record::is_on().then(SiteHistory::new);
        Ok(Self {
            counters: starts,
            rule,
            site_history,
            is_in_interpreter: counters.interpreter.is_some(),
            started: Instant::now(),
            readings: Vec::new(),
            highest: Vec::new(),
            throttle: Throttle::default(),
            unread: Unread::default(),
            threads_max: 0,
            processes: 0,
            are_children_same: true,
        })
    }

    /// Takes the readings of one pass, and says whether the loop is over.
    pub fn end_pass(&mut self, counters: &Counters, own: &[i64]) -> Result<Option<Stop>, Error> {
        if self.throttle.skips(self.rule.passes()) {
            // The rule goes by floors, which a reading that is too high leaves alone.
            self.readings.clear();
            counters.read_cheap_counters(|_, _, reading| self.readings.push(reading));
            self.unread = Unread { passes: self.unread.passes + 1, from: self.readings.len() };
            self.readings.extend_from_slice(&self.highest[self.unread.from..]);
        } else {
            let started = Instant::now();
            self.read(counters)?;
            self.throttle.note(self.rule.passes(), started.elapsed());
            let unread = std::mem::take(&mut self.unread);
            self.highest.resize(self.readings.len(), i64::MIN);
            for (counter, (high, &now)) in self.highest.iter_mut().zip(&self.readings).enumerate() {
                if now > *high && counter >= unread.from {
                    self.rule.spread_rise(counter, unread.passes, now);
                }
                *high = now.max(*high);
            }
        }
        self.readings.extend_from_slice(own);
        super::native::set_pass(self.rule.passes() as u32 + 1);
        self.site_history
            .iter_mut()
            .for_each(|site_history| site_history.note(self.rule.passes() + 1));
        Ok(self.rule.record(&self.readings, self.started.elapsed()))
    }

    fn read(&mut self, counters: &Counters) -> Result<(), Error> {
        self.readings.clear();
        let (mut mapped, mut children) = (None, None);
        counters.read(|resource, _, reading| {
            match resource {
                Resource::Mapped => mapped = Some(self.readings.len()),
                Resource::Threads => self.threads_max = self.threads_max.max(reading),
                Resource::Processes => children = Some((self.readings.len() + 1, reading)),
                _ => {}
            }
            self.readings.push(reading);
        })?;
        if let Some(mapped) = mapped {
            self.rule.set_budget(mapped, BYTES_BUDGET + ARENA_BYTES * self.threads_max);
        }
        if let Some((memory, processes)) = children {
            // A new child maps as much as its parent has, so only the same children have a budget.
            let are_same = std::mem::replace(&mut self.processes, processes) == processes;
            self.are_children_same &= are_same || self.rule.passes() == 0;
            self.rule
                .set_budget(memory, if self.are_children_same { BYTES_BUDGET } else { i64::MAX });
        }
        Ok(())
    }
}

fn budget(counter: &Counter, start: i64) -> i64 {
    // A process that already holds many may use half of what is left.
    let half_of =
        |limit: i64| if start < limit / 4 { limit / 2 - start } else { (limit - start) / 2 };
    match (&counter.resource, counter.unit) {
        (_, Unit::Bytes) => BYTES_BUDGET,
        (Resource::Threads, _) => half_of(os::thread_limit()),
        (Resource::Processes, _) => PROCESSES_BUDGET,
        (Resource::Descriptors, _) => half_of(os::descriptor_limit()),
        _ => i64::MAX,
    }
}
