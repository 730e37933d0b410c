//! Whether what a process holds grows over its run, and which stacks make it grow.
//!
//! The counters must rise by the steady-state rule, and a stack must account for it: one that holds
//! more and more until late in the run, and does not let go of everything in between.

use std::sync::atomic::Ordering::Relaxed;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::steady::{WholeRun, whole_run};
use leakgate_cudasim::journal::{Counts, ResourceKind, StackCounts};
use leakgate_report::words::{quantity, subject};
use leakgate_track::explain::Symbols;

use super::holdings::{in_words, largest, read, resource_of, sites_of};
use super::trace::Trace;
use crate::report::execution::{Basis, Growth};

const RECORDS_MIN: u64 = 3;
/// Loading takes a kernel or two for each tensor, and a step of real work takes more.
const LAUNCHES_PER_STEP_MIN: u64 = 4;

/// How many readings count, and the basis that they are on.
struct Span {
    calls: u64,
    basis: Basis,
    readings: u64,
}

impl Span {
    fn of(counts: &Counts) -> Self {
        let whole = counts.lengths();
        // A few copies to the host at the very end only save the results.
        let before_saving = counts.before_downloads.each_ref().map(|length| length.load(Relaxed));
        let [calls, waits] =
            if 16 * before_saving[0] >= 15 * whole[0] { before_saving } else { whole };
        // Synchronisations mark a program's steps only if it goes on making them to its end.
        let sync_rate = &counts.sync_rate;
        let has_late_pause = sync_rate.is_pause(calls, waits)
            || sync_rate.last_pause.load(Relaxed) + waits / 16 + 1 >= waits;
        match waits >= Basis::Synchronisation.readings_min() && !has_late_pause {
            true => Self { calls, basis: Basis::Synchronisation, readings: waits },
            false => Self { calls, basis: Basis::Call, readings: calls },
        }
    }

    fn last_record(&self, site: &StackCounts) -> u64 {
        site.last_record[usize::from(self.basis == Basis::Synchronisation)].load(Relaxed)
    }

    fn set_record_in_last(&self, eighths: u64, site: &StackCounts) -> bool {
        8 * self.last_record(site) >= (8 - eighths) * self.readings
    }

    fn is_suspect(&self, site: &StackCounts) -> bool {
        // One buffer that doubles may have done so last just after half time.
        let eighths = if read(&site.peak)[1] <= 2 { 4 } else { 2 };
        site.records.load(Relaxed) >= RECORDS_MIN
            && self.set_record_in_last(eighths, site)
            && 8 * site.last_refill.load(Relaxed) < self.calls
    }

    /// It rose with each step of real work, until just before the end.
    fn rose_with_steps(&self, site: &StackCounts) -> bool {
        let [first, last] = read(&site.launches_at_records);
        self.set_record_in_last(1, site)
            && (last - first) as u64 >= LAUNCHES_PER_STEP_MIN * site.records.load(Relaxed)
    }
}

pub(super) fn judge(
    counts: &Counts,
    trace: &Trace,
    symbols: &mut Symbols,
    findings: &mut Vec<Finding>,
) -> Growth {
    let span = Span::of(counts);
    let Span { basis, readings, .. } = span;
    if readings < basis.readings_min() {
        return Growth::TooFewReadings { readings };
    }
    let series = if basis == Basis::Call { &counts.by_call } else { &counts.by_synchronisation };
    let (slots, readings_per_slot) = series.slots(readings as usize);
    let (mut doubts, mut memory_grows) = (Vec::new(), false);
    for resource_kind in ResourceKind::ALL {
        let mut sites: Vec<_> = sites_of(resource_kind, counts, trace)
            .filter(|(_, site)| span.is_suspect(site))
            .collect();
        let Some(latest) = sites.iter().map(|(_, site)| span.last_record(site)).max() else {
            continue;
        };
        sites.retain(|(_, site)| span.last_record(site) >= latest - latest / 8);
        let any = |test: &dyn Fn(&StackCounts) -> bool| sites.iter().any(|(_, site)| test(site));
        let is_never_freed = any(&|site| read(&site.held)[1] + read(&site.abandoned)[1] > 0);
        let courses = [0, 1].map(|unit| {
            whole_run(&Vec::from_iter(slots.iter().map(|slot| slot[resource_kind as usize][unit])))
        });
        let [bytes, count] = courses.map(|whole_run| {
            match whole_run {
                WholeRun::Growing(rate) => Some(rate),
                // Otherwise it is a last phase that collects its results.
                WholeRun::GrowingLate(rate) if is_never_freed => Some(rate),
                WholeRun::Settled(rate) if any(&|site| span.rose_with_steps(site)) => Some(rate),
                _ => None,
            }
            .map(|rate| rate / readings_per_slot as f64)
        });
        let resource = resource_of(resource_kind);
        if bytes.or(count).is_none() {
            let how = match courses {
                [WholeRun::Settled(_), _] | [_, WholeRun::Settled(_)] => {
                    "rose for long and then stayed level; that was taken for loading"
                }
                _ if is_never_freed && any(&|site| span.set_record_in_last(1, site)) => {
                    "rose late in the run, too seldom to be called growth; run more steps"
                }
                _ => continue,
            };
            doubts.push(format!("{} {how}", subject(&resource)));
        // Libraries keep events with each buffer.
        } else if resource_kind != ResourceKind::Event || !memory_grows {
            memory_grows |= resource_kind < ResourceKind::Stream;
            let amount = quantity(&resource, bytes, count);
            let message =
                format!("{} grows by {amount} for each {}", subject(&resource), basis.noun());
            let peaks = sites.iter().map(|&(number, site)| (number, read(&site.peak))).collect();
            let (stacks, mut notes) = largest(
                peaks,
                |peak| format!("up to {}, made", in_words(resource_kind, peak)),
                trace,
                symbols,
            );
            if !is_never_freed {
                notes.push(
                    "it was all freed at the end; if it is a model being loaded, run more steps"
                        .into(),
                );
            }
            let finding = Finding::with_stacks(Kind::Growth, resource, None, message, stacks);
            findings.push(Finding {
                bytes_per_pass: bytes,
                count_per_pass: count,
                notes,
                ..finding
            });
        }
    }
    Growth::Judged { basis, readings, doubts }
}
