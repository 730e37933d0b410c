//! Whether what a process holds from the driver grows over its run, and which stacks make it grow.

use std::sync::atomic::Ordering::Relaxed;

use leakgate_core::finding::{Finding, Kind};
use leakgate_core::known::Known;
use leakgate_core::steady::{Climb, WholeRun, Window};
use leakgate_journal::{DriverClock, ResourceKind};
use leakgate_report::words::{quantity, subject};

use super::Calls;
use super::holdings::{findings_of, in_words, largest, resource_of, sites_of};
use crate::report::execution::{Basis, Growth};
use crate::supervise::site::Site;

/// Loading takes a kernel or two for each tensor, and a step of real work takes more.
const LAUNCHES_PER_STEP_MIN: u32 = 4;

/// The clock to go by, and how much of it counts.
fn window_of(clock: &DriverClock) -> (Basis, Window) {
    let whole = clock.lengths();
    // A few copies to the host at the very end only save the results.
    let before_saving = clock.before_downloads.each_ref().map(|length| length.load(Relaxed));
    let ends @ [calls, waits] =
        if 16 * before_saving[0] >= 15 * whole[0] { before_saving } else { whole };
    // Synchronisations mark a program's steps only if it goes on making them to its end.
    let has_late_pause = clock.sync_rate.is_pause(calls, waits)
        || clock.sync_rate.last_pause.load(Relaxed) + waits / 16 + 1 >= waits;
    let by_waits = waits >= Basis::Synchronisation.readings_min() && !has_late_pause;
    let basis = if by_waits { Basis::Synchronisation } else { Basis::Call };
    (
        basis,
        Window { passes: whole[basis as usize], end: ends[basis as usize], is_irregular: false },
    )
}

fn is_never_freed(site: &Site) -> bool {
    site.held[1] + site.abandoned[1] > 0.0
}

/// `None` if it is taken for loading, or for a last phase that collects its results.
fn leak(site: &Site, verdict: WholeRun, window: Window) -> Option<Climb> {
    let [first, last] = site.launches_at_records;
    let has_steps = last.wrapping_sub(first) / site.records.max(1) >= LAUNCHES_PER_STEP_MIN;
    match verdict {
        WholeRun::Growing(climb) => Some(climb),
        WholeRun::GrowingLate(climb) if is_never_freed(site) => Some(climb),
        WholeRun::Settled(climb) if has_steps && 8 * climb.to >= 7 * window.end => Some(climb),
        _ => None,
    }
}

pub(super) fn judge(calls: &Calls, known: &Known, findings: &mut Vec<Finding>) -> Growth {
    let (basis, window) = window_of(&calls.process.journal.driver_clock);
    let readings = window.end;
    if readings < basis.readings_min() {
        return Growth::TooFewReadings { readings };
    }
    let (mut doubts, mut memory_grows) = (Vec::new(), false);
    for resource_kind in ResourceKind::ALL {
        let (sites, resource) = (sites_of(resource_kind, calls), resource_of(resource_kind));
        let runs = Vec::from_iter(sites.iter().map(|(_, site)| site.run(basis as usize)));
        let verdicts = window.judge_sites(&runs);
        let leaks = Vec::from_iter(verdicts.iter().filter_map(|&(place, verdict)| {
            Some((sites[place], leak(sites[place].1, verdict, window)?.rate))
        }));
        if leaks.is_empty() {
            let rose_late = |&(_, site): &(u32, &Site)| {
                let history = &site.histories[basis as usize];
                let [early, late, end] =
                    [4, 7, 8].map(|eighths| history.at(readings * eighths / 8));
                is_never_freed(site) && 0 < early && early < late && late < end
            };
            let how = match verdicts.first() {
                Some((_, WholeRun::Settled(_))) => {
                    "rose for long and then stayed level; that was taken for loading"
                }
                _ if sites.iter().any(rose_late) => {
                    "rose late in the run, too seldom to be called growth; run more steps"
                }
                _ => continue,
            };
            doubts.push(format!("{} {how}", subject(&resource)));
        } else if !(memory_grows && comes_with_buffers(resource_kind)) {
            memory_grows |= resource_kind.is_memory();
            let peak = |&((number, site), _): &Leak| (number, site.peak);
            let describe = |leaks: &[Leak]| growth_of(leaks, resource_kind, basis, calls);
            findings.extend(findings_of(&leaks, peak, describe, calls, known));
        }
    }
    Growth::Judged { basis, readings, doubts }
}

/// A stack's number, its site, and its rate.
type Leak<'a> = ((u32, &'a Site), f64);

/// Libraries make these for each buffer, so they grow whenever memory does.
fn comes_with_buffers(resource_kind: ResourceKind) -> bool {
    matches!(resource_kind, ResourceKind::Event | ResourceKind::AddressReservation)
}

fn growth_of(leaks: &[Leak], resource_kind: ResourceKind, basis: Basis, calls: &Calls) -> Finding {
    let resource = resource_of(resource_kind);
    let rate: f64 = leaks.iter().map(|(_, rate)| rate).sum();
    let blocks: f64 = leaks.iter().map(|((_, site), rate)| site.blocks_with(*rate)).sum();
    let (bytes, count) = if resource_kind.is_memory() {
        (Some(rate), Some(blocks).filter(|&it| it > 0.0))
    } else {
        (None, Some(rate))
    };
    let amount = quantity(&resource, bytes, count);
    let message = format!("{} grows by {amount} for each {}", subject(&resource), basis.noun());
    let peaks = leaks.iter().map(|&((number, site), _)| (number, site.peak)).collect();
    let (stacks, mut notes) =
        largest(peaks, |peak| format!("up to {}, made", in_words(resource_kind, peak)));
    if !leaks.iter().any(|((_, site), _)| is_never_freed(site)) {
        notes.push(
            "it was all freed at the end; if it is a model being loaded, run more steps".into(),
        );
    }
    let finding = calls.finding((Kind::Growth, resource, None), message, &stacks);
    Finding { bytes_per_pass: bytes, count_per_pass: count, notes, ..finding }
}
