//! What a process held over its run and at its end, as findings.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::trace::Trace;
use crate::explain::Symbols;
use crate::finding::{Finding, Kind, Resource, Stack};
use crate::report::execution::{Basis, Growth};
use crate::report::words::{counted, quantity, subject};
use crate::sim::journal::{Counts, Site, Thing};
use crate::steady::{Course, course};

const STACKS_SHOWN: usize = 3;

fn resource_of(thing: Thing) -> Resource {
    match thing {
        Thing::Device => Resource::Device,
        Thing::Pinned => Resource::Pinned,
        Thing::Stream => Resource::Streams,
        Thing::Event => Resource::Events,
    }
}

fn read(pair: &[AtomicI64; 2]) -> [i64; 2] {
    pair.each_ref().map(|value| value.load(Relaxed))
}

fn in_words(thing: Thing, [bytes, count]: [i64; 2]) -> String {
    quantity(&resource_of(thing), (bytes > 0).then_some(bytes as f64), Some(count as f64))
}

fn sites_of<'a>(
    thing: Thing,
    counts: &'a Counts,
    trace: &Trace,
) -> impl Iterator<Item = (u32, &'a Site)> {
    let used = (0..).zip(&counts.sites).take(trace.stack_limit());
    used.filter(move |(_, site)| {
        site.thing.load(Relaxed) == thing as u64 && site.records.load(Relaxed) > 0
    })
}

/// The stacks of the largest of `sites`, and a note if there are more.
fn largest(
    mut sites: Vec<(u32, [i64; 2])>,
    role: impl Fn([i64; 2]) -> String,
    trace: &Trace,
    symbols: &mut Symbols,
) -> (Vec<Stack>, Vec<String>) {
    sites.sort_by_key(|&(_, amount)| Reverse(amount));
    let shown = sites.iter().take(STACKS_SHOWN);
    let stacks = shown.filter_map(|&(number, amount)| trace.stack(number, &role(amount), symbols));
    let more = (sites.len() > STACKS_SHOWN)
        .then(|| format!("these are the largest of {}", counted(sites.len() as f64, "stack")));
    (stacks.collect(), Vec::from_iter(more))
}

/// Synchronisations mark a program's steps, if it goes on making them to its end.
fn basis(counts: &Counts) -> Basis {
    let (calls, waits) =
        (counts.by_call.length.load(Relaxed), counts.by_synchronisation.length.load(Relaxed));
    let calls_after = calls.saturating_sub(counts.calls_synchronised.load(Relaxed));
    let is_often = waits >= Basis::Synchronisation.readings_min()
        && calls_after <= 2 * calls / waits + calls / 64;
    if is_often { Basis::Synchronisation } else { Basis::Call }
}

pub(super) fn judge_growth(
    counts: &Counts,
    trace: &Trace,
    symbols: &mut Symbols,
    findings: &mut Vec<Finding>,
) -> Growth {
    let basis = basis(counts);
    let series = if basis == Basis::Call { &counts.by_call } else { &counts.by_synchronisation };
    let readings = series.length.load(Relaxed);
    if readings < basis.readings_min() {
        return Growth::TooFewReadings { readings };
    }
    let ((slots, readings_per_slot), mut settled, mut memory_grows) =
        (series.slots(), Vec::new(), false);
    for thing in Thing::ALL {
        let courses = [0, 1].map(|unit| {
            course(&Vec::from_iter(slots.iter().map(|slot| slot[thing as usize][unit])))
        });
        let [bytes, count] = courses.map(|course| match course {
            Course::Growing(rate) => Some(rate / readings_per_slot as f64),
            _ => None,
        });
        let resource = resource_of(thing);
        if bytes.or(count).is_none() {
            settled.extend(courses.contains(&Course::Settled).then_some(resource));
            continue;
        }
        // Libraries keep events with each buffer.
        if thing == Thing::Event && memory_grows {
            continue;
        }
        memory_grows |= thing < Thing::Stream;
        let amount = quantity(&resource, bytes, count);
        let message = format!("{} grows by {amount} for each {}", subject(&resource), basis.noun());
        let role = |amount| format!("up to {}, made", in_words(thing, amount));
        let (stacks, notes) = largest(still_rising(thing, counts, trace), role, trace, symbols);
        let finding = Finding::with_stacks(Kind::Growth, resource, "", message, stacks);
        findings.push(Finding { bytes_per_pass: bytes, count_per_pass: count, notes, ..finding });
    }
    Growth::Judged { basis, readings, settled }
}

/// The sites that kept holding more than ever, as late in the run as any did, with their peaks.
fn still_rising(thing: Thing, counts: &Counts, trace: &Trace) -> Vec<(u32, [i64; 2])> {
    const RECORDS_MIN: u64 = 3;
    let rising = || {
        sites_of(thing, counts, trace).filter(|(_, site)| site.records.load(Relaxed) >= RECORDS_MIN)
    };
    let latest = rising().map(|(_, site)| site.last_record.load(Relaxed)).max().unwrap_or(0);
    let late = rising().filter(|(_, site)| site.last_record.load(Relaxed) >= latest - latest / 8);
    late.map(|(number, site)| (number, read(&site.peak))).collect()
}

/// The memory that the process never freed.
pub(super) fn residue(counts: &Counts, trace: &Trace, symbols: &mut Symbols) -> Vec<Finding> {
    let sum = |one: [i64; 2], other: [i64; 2]| [one[0] + other[0], one[1] + other[1]];
    let left_of = |thing| {
        let sites = sites_of(thing, counts, trace)
            .map(|(number, site)| (number, sum(read(&site.held), read(&site.abandoned))));
        let sites: Vec<_> = sites.filter(|(_, [_, count])| *count > 0).collect();
        let (total, resource) =
            (sites.iter().map(|&(_, left)| left).reduce(sum)?, resource_of(thing));
        let message = format!("the process never freed {} of {resource}", in_words(thing, total));
        let role = |amount| format!("{}, made", in_words(thing, amount));
        let (stacks, notes) = largest(sites, role, trace, symbols);
        Some(Finding {
            notes,
            ..Finding::with_stacks(Kind::Residue, resource, "", message, stacks)
        })
    };
    [Thing::Device, Thing::Pinned].into_iter().filter_map(left_of).collect()
}
