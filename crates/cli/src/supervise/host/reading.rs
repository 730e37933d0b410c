//! What the kernel and the journal say of a process at one tick.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leakgate_journal::Journal;
use leakgate_track::{Worker, children_of, field, page_bytes, stat_field};

use crate::supervise::TICK;

const SLOW_READINGS_EVERY: Duration = Duration::from_millis(30);
/// A garbage collection, which copies much at once, should fall in few of these.
const COPYING_READINGS_EVERY: Duration = Duration::from_millis(100);
/// They take at most a fortieth of the time.
const PAUSE_PER_COST: u32 = 40;

/// Amounts of memory are in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub address_space: i64,
    pub resident: i64,
    /// Two parts of that, each without the tracker's own.
    pub anonymous: i64,
    pub shared: i64,
    pub free_in_malloc: i64,
    /// Of the pages that it shared with its parent.
    pub copied: i64,
    pub threads: i64,
    pub descriptors: i64,
    pub children: i64,
    pub processor_time: Duration,
    /// It changes whenever the process writes, sends or accepts.
    pub outputs: i64,
    pub accepts: i64,
    pub steps: i64,
    pub garbage_sightings: i64,
    pub libraries: [i64; 8],
}

impl Reading {
    /// For one of the `ticks` from this reading to `last`, by whose end a `share` of the events had come.
    /// Work is taken to go with the events, as far as the time of a tick allows.
    pub fn interpolate(&self, last: &Self, share: f64, before: &Self, ticks: u32) -> Self {
        let used = last.processor_time.saturating_sub(self.processor_time);
        let most = before.processor_time + TICK.max(used / ticks);
        let between = |first: i64, last: i64| first + ((last - first) as f64 * share) as i64;
        Self {
            processor_time: most.min(self.processor_time + used.mul_f64(share)),
            outputs: between(self.outputs, last.outputs),
            accepts: between(self.accepts, last.accepts),
            steps: between(self.steps, last.steps),
            ..*last
        }
    }
}

pub(super) struct Reader {
    pid: u32,
    next_slow_reading: Instant,
    next_copying_reading: Instant,
    /// There for a forked process.
    pub worker: Option<Worker>,
    /// The most that its private pages have been above its anonymous ones, and its page faults then.
    unshared: Option<(i64, i64)>,
    was_searching: bool,
    started: Instant,
}

impl Reader {
    pub fn new(pid: u32, is_forked: bool) -> Self {
        let (worker, started) = (is_forked.then(Worker::default), Instant::now());
        Self {
            pid,
            next_slow_reading: started,
            next_copying_reading: started,
            worker,
            unshared: None,
            was_searching: false,
            started,
        }
    }

    fn file(&self, name: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{name}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn read(
        &mut self,
        journal: &Journal,
        status: &str,
        earlier: Reading,
        is_searching: bool,
    ) -> Reading {
        let Some(processor_time) = self.processor_time().filter(|&it| it != earlier.processor_time)
        else {
            return earlier;
        };
        let (gauges, bytes) = (&journal.gauges, |key| field(status, key).unwrap_or(0) << 10);
        let accepts = gauges.accepts.load(Relaxed);
        let written = field(&self.file("io"), "wchar:").unwrap_or(0);
        let mut reading = Reading {
            address_space: bytes("VmSize:"),
            resident: bytes("VmRSS:"),
            anonymous: bytes("RssAnon:") - gauges.tracker_bytes.load(Relaxed),
            shared: (bytes("RssShmem:") - journal.used_bytes()).max(0),
            free_in_malloc: gauges.free_in_malloc.load(Relaxed),
            threads: field(status, "Threads:").unwrap_or(0),
            processor_time,
            outputs: written + accepts + gauges.sends.load(Relaxed),
            accepts,
            steps: gauges.steps.load(Relaxed).max(earlier.steps),
            garbage_sightings: gauges.garbage_sightings.load(Relaxed),
            libraries: gauges.libraries.each_ref().map(|gauge| gauge.load(Relaxed)),
            ..earlier
        };
        self.was_searching |= is_searching;
        let started = Instant::now();
        if started >= self.next_slow_reading {
            let time_before = own_time();
            reading.descriptors = self.descriptors().unwrap_or(earlier.descriptors);
            reading.children = children_of(self.pid).len() as i64;
            if started >= self.next_copying_reading {
                reading.copied += self.newly_copied().unwrap_or(0);
                let milliseconds = self.started.elapsed().as_millis() as usize;
                self.worker.iter_mut().for_each(|it| it.note(milliseconds, reading.copied, 0));
                self.was_searching = is_searching;
                self.next_copying_reading = started + COPYING_READINGS_EVERY;
            }
            self.next_slow_reading =
                started + SLOW_READINGS_EVERY.max(PAUSE_PER_COST * (own_time() - time_before));
        }
        reading
    }

    fn processor_time(&self) -> Option<Duration> {
        let mut clock = 0;
        // SAFETY: it only fills its last argument.
        let has_clock = unsafe { libc::clock_getcpuclockid(self.pid as i32, &mut clock) == 0 };
        has_clock.then(|| time_on(clock))?
    }

    fn descriptors(&self) -> Option<i64> {
        let folder = format!("/proc/{}/fd", self.pid);
        // From Linux 6.2 the size of this folder is the number of descriptors.
        match fs::metadata(&folder).ok()?.len() {
            0 => Some(fs::read_dir(folder).ok()?.count() as i64),
            count => Some(count as i64),
        }
    }

    /// A page also becomes private when the parent writes to it, but that is no page fault of this process.
    fn newly_copied(&mut self) -> Option<i64> {
        const MINOR_FAULTS: usize = 10;
        self.worker.as_ref()?;
        let sums = self.file("smaps_rollup");
        let unshared = (field(&sums, "Private_Dirty:")? - field(&sums, "Anonymous:")?).min(0) << 10;
        let faults: i64 =
            stat_field(format!("/proc/{}/stat", self.pid), MINOR_FAULTS)?.parse().ok()?;
        let (most, earlier_faults) = self.unshared.unwrap_or((unshared, faults));
        self.unshared = Some((most.max(unshared), faults));
        // A search takes a reference to each object, and so copies its page.
        (!self.was_searching)
            .then(|| (unshared - most).clamp(0, (faults - earlier_faults).max(0) * page_bytes()))
    }
}

/// By the wall clock, one task that was preempted would put off the next for seconds.
pub(super) fn own_time() -> Duration {
    time_on(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

fn time_on(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills its last argument.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) == 0 };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
