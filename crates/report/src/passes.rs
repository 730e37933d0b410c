//! Turns the rule's verdict on each counter into a report.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_core::steady::{PASSES_MIN, SLOW_PASSES_MIN, Stop, Trend};
use leakgate_track::{Sampler, Unit};

use super::words::{counted, quantity, subject};
use super::{Amount, Level, Report, Undecided, charts};

/// About 80 bytes for each 64 MiB, in heaps that may be a third full.
const HEAP_HEADER_SHARE: f64 = 256.0 / (64 << 20) as f64;

/// How the caller spells the options that settle an undecided run.
pub struct Options {
    pub more_time: &'static str,
    pub more_passes: &'static str,
    pub skip_start_up: &'static str,
}

/// A resource's rise a pass.
struct Rise {
    resource: Resource,
    bytes: Option<f64>,
    count: Option<f64>,
}

impl Rise {
    fn sentence(&self, verb: &str) -> String {
        use Resource::*;
        let amount = match self.resource {
            // Their names say what is counted.
            Threads | Descriptors | Streams | Events | PythonObjects | Processes => {
                counted(self.count.unwrap_or(0.0), "")
            }
            _ => quantity(&self.resource, self.bytes, self.count),
        };
        format!("{} {verb} by {amount} a pass", subject(&self.resource))
    }

    /// Whether this rise is only the shadow of `other`.
    fn follows_from(&self, other: &Self) -> bool {
        use Resource::*;
        match (&self.resource, &other.resource) {
            (DeviceReserved, Device) | (PinnedReserved, Pinned) => true,
            (Mapped | CHeap, Threads) | (Mapped, PythonObjects) | (ChildMemory, Processes) => true,
            // Following a storage takes objects of our own.
            (PythonObjects, Storages) => true,
            (Mapped, RustHeap | CHeap) => other.bytes.map(|bytes| 2.0 * bytes) >= self.bytes,
            // glibc counts the header of each heap that it adds as in use.
            (CHeap, RustHeap) => other.bytes.map(|bytes| bytes * HEAP_HEADER_SHARE) >= self.bytes,
            _ => false,
        }
    }

    fn into_finding(self) -> Finding {
        let message = self.sentence("grows");
        let finding = Finding::new(Kind::Growth, self.resource, Cause::Unknown, message);
        Finding { bytes_per_pass: self.bytes, count_per_pass: self.count, ..finding }
    }
}

impl Report {
    /// The verdict on a loop that `stop` ended.
    #[doc(hidden)]
    pub fn of_passes(sampler: &Sampler, stop: Stop, options: &Options) -> Self {
        let trends: Vec<_> =
            (0..sampler.counters.len()).map(|counter| sampler.rule.trend(counter, stop)).collect();
        let growing = rises(sampler, &trends, |trend| match trend {
            Trend::Growing(rate) => Some(rate),
            _ => None,
        });
        let is_open = trends.iter().any(|trend| matches!(trend, Trend::Undecided(_)));
        let undecided = (is_open && growing.is_empty()).then(|| {
            let mut rising = rises(sampler, &trends, |trend| match trend {
                Trend::Undecided(rate) if rate > 0.0 => Some(rate),
                _ => None,
            });
            let (reason, help) = explain(sampler, stop, options);
            // Over few passes, one new arena of `malloc` outweighs the heap that needed it.
            if rising.iter().any(|rise| rise.resource == Resource::RustHeap) {
                rising.retain(|rise| match rise.resource {
                    Resource::CHeap => rise.bytes >= Some(1.0),
                    _ => rise.resource != Resource::Mapped,
                });
            }
            let sentences = rising.iter().map(|rise| rise.sentence("was rising")).collect();
            // The recorder does not see the C heap, and an interpreter's explanation does.
            let is_traced =
                |rise: &Rise| rise.resource != Resource::CHeap || sampler.is_in_interpreter;
            let suspect = rising.into_iter().find(is_traced);
            let suspect = suspect.map(|rise| rise.into_finding().into());
            Undecided { reason, rising: sentences, suspect, help: Some(help) }
        });
        let unwatched = match stop {
            Stop::Time => Some(format!(
                "later passes, as time ran out; for rare leaks, raise {}",
                options.more_time
            )),
            _ if is_open || !growing.is_empty() => None,
            _ => late_rise(sampler, options),
        };
        Self {
            findings: growing.into_iter().map(Rise::into_finding).collect(),
            undecided,
            passes: sampler.rule.passes(),
            levels: levels(sampler, &trends),
            charts: charts::charts(sampler),
            segments: charts::segments(sampler),
            unwatched: Vec::from_iter(unwatched.map(Into::into)),
            ..Self::empty()
        }
    }
}

/// A steady verdict must not hide that a counter had yet to settle.
fn late_rise(sampler: &Sampler, options: &Options) -> Option<String> {
    let counter = (0..sampler.counters.len()).find(|&counter| sampler.rule.rose_late(counter))?;
    Some(format!(
        "later passes; {} rose in the last half, though not as a leak does; to be surer, raise {}",
        subject(&sampler.counters[counter].0.resource),
        options.more_passes
    ))
}

/// The resources whose trend `rate_of` picks, causes before their effects.
fn rises(sampler: &Sampler, trends: &[Trend], rate_of: impl Fn(Trend) -> Option<f64>) -> Vec<Rise> {
    let rates = trends.iter().map(|&trend| rate_of(trend));
    let mut rises: Vec<_> = by_resource(sampler, rates)
        .map(|(resource, bytes, count)| Rise { resource, bytes, count })
        .collect();
    let shadows: Vec<_> =
        rises.iter().map(|rise| rises.iter().any(|other| rise.follows_from(other))).collect();
    let mut shadows = shadows.into_iter();
    rises.retain(|_| shadows.next() == Some(false));
    // Whatever else leaks, the handles to it leak on the heap too.
    rises.sort_by_key(|rise| match rise.resource {
        Resource::RustHeap | Resource::CHeap => 1,
        Resource::PythonObjects => 2,
        _ => 0,
    });
    rises
}

fn levels(sampler: &Sampler, trends: &[Trend]) -> Vec<Level> {
    let amounts = sampler.counters.iter().enumerate().map(|(counter, &(_, start))| {
        let settled = match trends[counter] {
            Trend::Steady => sampler.rule.level(counter),
            _ => sampler.rule.readings(counter).last().copied().unwrap_or(start),
        };
        Some(Amount { start, settled })
    });
    by_resource(sampler, amounts)
        .map(|(resource, bytes, count)| Level { resource, bytes, count })
        .collect()
}

/// Joins a value for each counter into bytes and a count for each resource that has either.
fn by_resource<T>(
    sampler: &Sampler,
    values: impl Iterator<Item = Option<T>>,
) -> impl Iterator<Item = (Resource, Option<T>, Option<T>)> {
    let mut rows: Vec<(Resource, Option<T>, Option<T>)> = Vec::new();
    for ((counter, _), value) in sampler.counters.iter().zip(values) {
        match (counter.unit, rows.last_mut()) {
            _ if value.is_none() => {}
            (Unit::Bytes, _) => rows.push((counter.resource.clone(), value, None)),
            (Unit::Count, Some((resource, _, count @ None))) if *resource == counter.resource => {
                *count = value;
            }
            (Unit::Count, _) => rows.push((counter.resource.clone(), None, value)),
        }
    }
    rows.into_iter()
}

fn explain(sampler: &Sampler, stop: Stop, options: &Options) -> (String, String) {
    let passes = counted(sampler.rule.passes() as f64, "pass");
    let smaller = || format!("make a pass smaller; if this is start-up, {}", options.skip_start_up);
    match stop {
        Stop::Finished => (
            format!("a verdict takes at least {PASSES_MIN} passes, and this run had {passes}"),
            format!("raise {}", options.more_passes),
        ),
        Stop::Time if sampler.rule.passes() < SLOW_PASSES_MIN => (
            format!("time ran out after {passes}, and a verdict takes {SLOW_PASSES_MIN}"),
            format!("raise {}", options.more_time),
        ),
        Stop::Time => (
            format!("time ran out after {passes}, too soon to tell a leak from a filling cache"),
            format!(
                "raise {}; or, if any cache would be full by now, set {} to {} to have these \
                 passes judged as the whole run",
                options.more_time,
                options.more_passes,
                sampler.rule.passes() * 3 / 4,
            ),
        ),
        Stop::Budget(counter) => {
            let (counter, _) = &sampler.counters[counter];
            let limit = match counter.unit {
                Unit::Bytes => "grew by more than 1 GiB",
                _ if counter.resource == Resource::Processes => "grew by more than 64",
                Unit::Count => "reached half of the system's limit",
            };
            let resource = subject(&counter.resource);
            (format!("{resource} {limit} in {passes}, too soon to see a trend"), smaller())
        }
        Stop::OutOfMemory => {
            (format!("memory ran out after {passes}, too soon to see a trend"), smaller())
        }
    }
}
