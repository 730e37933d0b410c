//! Turns the rule's verdict on a loop into a report.

use leakgate_core::finding::{Cause, Finding, GrowthCause, Kind, Resource};
use leakgate_core::steady::{PASSES_MIN, SLOW_PASSES_MIN, Stop, passes_to_decide};
use leakgate_track::{ResidentGrowth, Rise, Sampler, Series, Unit, Verdict};

use super::words::{counted, mebibytes, quantity, subject};
use super::{Amount, Level, Report, Undecided, charts};

/// How the caller spells the options that settle an undecided run.
pub struct Options {
    pub more_time: &'static str,
    pub more_passes: &'static str,
    pub skip_start_up: &'static str,
}

fn sentence(rise: &Rise, verb: &str, sampler: &Sampler) -> String {
    use Resource::*;
    let in_blocks = || quantity(&CHeap, rise.bytes, rise.count);
    let (what, amount) = match (&rise.resource, &rise.resident) {
        (_, Some(ResidentGrowth::CopyOnWrite { .. })) => {
            ("a forked worker's resident memory".into(), in_blocks())
        }
        // It is the sum of Python's allocator and of `malloc`.
        (CHeap | PythonObjects, _) if sampler.is_in_interpreter && sampler.resident.is_some() => {
            ("host memory".into(), in_blocks())
        }
        // Their names say what is counted.
        (Threads | Descriptors | Streams | Events | PythonObjects | Processes, _) => {
            (subject(&rise.resource), counted(rise.count.unwrap_or(0.0), ""))
        }
        _ => (subject(&rise.resource), quantity(&rise.resource, rise.bytes, rise.count)),
    };
    format!("{what} {verb} by {amount} a pass")
}

fn finding(rise: Rise, sampler: &Sampler) -> Finding {
    let message = sentence(&rise, "grows", sampler);
    let (cause, notes) = rise.resident.map_or((Cause::Unknown, Vec::new()), |growth| {
        let (cause, notes) = resident_notes(growth);
        (Cause::Resident(cause), notes)
    });
    let finding = Finding::new(Kind::Growth, rise.resource, cause, message);
    Finding { bytes_per_pass: rise.bytes, count_per_pass: rise.count, notes, ..finding }
}

#[doc(hidden)]
pub fn resident_notes(growth: ResidentGrowth) -> (GrowthCause, Vec<String>) {
    match growth {
        ResidentGrowth::Fragmentation { free_bytes } => (
            GrowthCause::Fragmentation,
            vec![
                format!("the cause is fragmentation: `malloc` has {} more in free holes, which small live blocks keep apart", mebibytes(free_bytes as f64)),
                "keep no small blocks, or set `MALLOC_MMAP_THRESHOLD_=65536` so that large ones get mappings of their own".into(),
            ],
        ),
        ResidentGrowth::CopyOnWrite { process, bytes } => (
            GrowthCause::CopyOnWrite,
            vec![
                format!("the cause is copy-on-write: process {process} has copied {} of the pages that it shared with its parent", mebibytes(bytes as f64)),
                "reading a Python object writes its reference count; keep a worker's data in a NumPy array, a tensor or an Arrow table".into(),
            ],
        ),
        ResidentGrowth::Untracked(pool) => {
            let note = pool.map_or(
                "it is untracked: it lies in mappings that a library manages itself, as jemalloc and mimalloc do".into(),
                |(name, bytes)| format!("it lies in {name}, which now holds {}", mebibytes(bytes as f64)),
            );
            (GrowthCause::Untracked, vec![note])
        }
    }
}

impl Report {
    /// The verdict on a loop that `stop` ended.
    #[doc(hidden)]
    pub fn of_passes(sampler: &Sampler, stop: Stop, options: &Options) -> Self {
        let (Verdict { mut growing, undecided: mut rising, rose_late, waits_for_cache }, passes) =
            (sampler.verdict(), sampler.passes());
        let is_too_short = passes < if stop == Stop::Time { SLOW_PASSES_MIN } else { PASSES_MIN };
        if is_too_short {
            rising.splice(..0, growing.drain(..));
        }
        let is_cut_short = !matches!(stop, Stop::Finished | Stop::Time);
        let undecided = (growing.is_empty()
            && (is_too_short || is_cut_short || !rising.is_empty()))
        .then(|| {
            let (reason, help) = match waits_for_cache {
                true => (
                    "a bounded cache is still filling, and may be what holds this memory".into(),
                    format!("if the filling is start-up, {}", options.skip_start_up),
                ),
                false => explain(sampler, stop, options),
            };
            let sentences =
                rising.iter().map(|rise| sentence(rise, "was rising", sampler)).collect();
            let suspect = rising.first().map(|rise| finding(rise.clone(), sampler).into());
            Undecided { reason, rising: sentences, suspect, help: Some(help) }
        });
        let unwatched = match stop {
            _ if undecided.is_some() || !growing.is_empty() => None,
            Stop::Time => Some(format!("later passes, as time ran out; for rare leaks, raise {}", options.more_time)),
            _ => rose_late.map(|resource| {
                format!(
                    "later passes; {} rose in the last half, though not as a leak does; to be surer, raise {}",
                    subject(&resource),
                    options.more_passes
                )
            }),
        };
        Self {
            levels: levels(sampler, |resource| {
                growing.iter().chain(&rising).any(|it| it.resource == *resource)
            }),
            findings: growing.into_iter().map(|rise| finding(rise, sampler)).collect(),
            undecided,
            passes,
            charts: charts::charts(sampler),
            segments: charts::segments(sampler),
            unwatched: Vec::from_iter(unwatched.map(Into::into)),
            ..Self::empty()
        }
    }
}

/// A resource's count comes just after its bytes.
fn levels(sampler: &Sampler, is_rising: impl Fn(&Resource) -> bool) -> Vec<Level> {
    let mut levels: Vec<Level> = Vec::new();
    for Series { counter, start, floor, .. } in &sampler.series {
        let resource = counter.resource.clone();
        let settled =
            if is_rising(&resource) { floor.latest() } else { floor.settled(sampler.passes()) };
        let amount = Some(Amount { start: *start, settled });
        match (counter.unit, levels.last_mut()) {
            (Unit::Bytes, _) => levels.push(Level { resource, bytes: amount, count: None }),
            (_, Some(level @ Level { count: None, .. })) if level.resource == resource => {
                level.count = amount
            }
            _ => levels.push(Level { resource, bytes: None, count: amount }),
        }
    }
    levels
}

fn explain(sampler: &Sampler, stop: Stop, options: &Options) -> (String, String) {
    let (passes, more) =
        (counted(sampler.passes() as f64, "pass"), passes_to_decide(sampler.passes()));
    let smaller = || format!("make a pass smaller; if this is start-up, {}", options.skip_start_up);
    let more_passes = format!("set {} to {more}", options.more_passes);
    let more_time = format!("raise {}", options.more_time);
    match stop {
        Stop::Finished if sampler.passes() < PASSES_MIN => (
            format!("a verdict takes at least {PASSES_MIN} passes, and this run had {passes}"),
            more_passes,
        ),
        Stop::Finished => {
            (format!("it rose in too few of {passes} to tell a leak from a cache"), more_passes)
        }
        Stop::Time if sampler.passes() < SLOW_PASSES_MIN => (
            format!("time ran out after {passes}, and a verdict takes {SLOW_PASSES_MIN}"),
            more_time,
        ),
        Stop::Time => (
            format!(
                "time ran out after {passes}, and it rose in too few to tell a leak from a cache"
            ),
            format!("{more_time} to allow for {more} passes"),
        ),
        Stop::Limit(index) => {
            let counter = &sampler.series[index].counter;
            let limit = match counter.unit {
                Unit::Bytes => "grew by more than 1 GiB",
                _ if counter.resource == Resource::Processes => "grew by more than 64",
                Unit::Count => "reached half of the system's limit",
            };
            (
                format!(
                    "{} {limit} in {passes}, too soon to see a trend",
                    subject(&counter.resource)
                ),
                smaller(),
            )
        }
        Stop::MemoryLimit => {
            (format!("RSS reached its limit in {passes}, too soon to see a trend"), smaller())
        }
        Stop::OutOfMemory => {
            (format!("memory ran out after {passes}, too soon to see a trend"), smaller())
        }
    }
}
