//! The readings of a screening, which take microseconds.

use std::time::Instant;

use leakgate_core::steady::{Screened, Screening, ScreeningPlan};
use leakgate_probe::private::untracked;
use leakgate_probe::{self as probe, PoolStatistics, arena};

use crate::record::{self, Tracking};
use crate::{Error, counters, os, thread_counters};

/// Past this, the rule takes over, since it stops at the machine's limits.
const GAINED_BYTES_MAX: i64 = 256 << 20;
const GAINED_HANDLES_MAX: i64 = 32;
/// A library's own allocator shows only in RSS. It counts if call after call adds this much.
const RESIDENT_STEP_MIN: i64 = 64 << 10;

pub struct Screen {
    tracking: Option<Tracking>,
    process: Option<os::Process>,
    counts_rust_heap: bool,
    screening: Screening,
    /// The tracker's latest reading, and the bytes and blocks that count as kept in each space.
    survivors: [[i64; 3]; 3],
    gained: [[i64; 2]; 3],
    started: Instant,
    /// After the first call, and after the latest.
    usages: Option<[os::Usage; 2]>,
    plan: ScreeningPlan,
    /// The calls so far, and the last that did not raise RSS.
    calls: usize,
    resident_was_level: usize,
    resident_steps: i64,
    levels: Vec<i64>,
}

impl Screen {
    /// In an interpreter, the Rust heap is not the body's.
    pub fn start(plan: ScreeningPlan, counts_rust_heap: bool) -> Result<Self, Error> {
        counters::check_heap()?;
        let tracking = record::is_wanted().then(Tracking::without_stacks).flatten();
        Ok(Self {
            survivors: tracking.as_ref().map(Tracking::survivors).unwrap_or_default(),
            gained: Default::default(),
            tracking,
            process: untracked(|| os::Process::open().ok()),
            counts_rust_heap,
            screening: Screening::new(plan),
            started: Instant::now(),
            usages: None,
            plan,
            calls: 0,
            resident_was_level: plan.warmup,
            resident_steps: 0,
            levels: Vec::new(),
        })
    }

    /// `own` are the caller's exact counts. `None` asks for another call.
    pub fn end_call(&mut self, own: &[i64]) -> Result<Option<Screened>, Error> {
        untracked(|| {
            self.levels.clear();
            self.read_memory();
            let is_at_limit = self.read_process()?;
            self.levels.extend(own);
            let screened = self.screening.end_call(&self.levels, self.started.elapsed());
            Ok(screened.or(is_at_limit.then_some(Screened::Suspect)))
        })
    }

    fn read_memory(&mut self) {
        if self.counts_rust_heap {
            self.levels.extend(<[i64; 2]>::from(thread_counters::live()));
        }
        match &self.tracking {
            Some(tracking) => {
                let (now, spaces) = (tracking.survivors(), self.survivors.iter_mut());
                for ((before, gained), now) in spaces.zip(&mut self.gained).zip(now) {
                    let [bytes, blocks, older] = [0, 1, 2].map(|it| now[it] - before[it]);
                    // A cache that was full before frees as many unknown blocks as it gains.
                    if blocks <= 0 || older < blocks {
                        *gained = [gained[0] + bytes, gained[1] + blocks];
                    }
                    *before = now;
                }
                self.levels.extend(self.gained.as_flattened());
                // The few bytes that a container gains are easily offset by an unrelated free.
                self.levels.push(record::resized_bytes());
            }
            None => self.levels.extend(os::malloc_bytes().map(|it| it.in_use)),
        }
        probe::with_pool_statistics(|PoolStatistics { device, pinned, streams, events }| {
            let ranges = [device.used(), &device.reserved, pinned.used(), &pinned.reserved];
            self.levels.extend(ranges.map(|it| it.bytes as i64));
            self.levels.extend([*streams, *events]);
        });
    }

    /// Says whether the body has gained too much to go on.
    fn read_process(&mut self) -> Result<bool, Error> {
        let Some(process) = &self.process else { return Ok(false) };
        let mut usage = process.usage().map_err(Error::Process)?;
        usage.resident_bytes -= arena::used_range().len() as i64;
        let [first, latest] = self.usages.get_or_insert([usage; 2]);
        if usage.threads > latest.threads {
            usage.threads = os::running_threads().map_or(usage.threads, |count| count as i64);
        }
        self.calls += 1;
        let has_risen = usage.resident_bytes - latest.resident_bytes >= RESIDENT_STEP_MIN;
        // A sanitizer keeps what was freed.
        if !has_risen || cfg!(leakgate_sanitized) {
            self.resident_was_level = self.calls.max(self.plan.warmup);
        }
        self.resident_steps +=
            i64::from(self.calls >= self.resident_was_level + self.plan.quiet_min);
        *latest = usage;
        let children = if os::has_children() { os::descendants() } else { None };
        let children = children.map_or(0, |it| it.len() as i64);
        self.levels.extend([usage.threads, usage.descriptors, children, self.resident_steps]);
        let handles = usage.threads - first.threads + usage.descriptors - first.descriptors;
        Ok(usage.resident_bytes - first.resident_bytes > GAINED_BYTES_MAX
            || handles.max(children) > GAINED_HANDLES_MAX)
    }
}
