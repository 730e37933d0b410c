//! Once a program has dropped everything and the subject is drained, nothing may be left.
//!
//! Pools, streams, threads and descriptors must be back where they were. The heaps keep what lazy
//! start-up made, so they are judged by whether running the program again leaves more.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_core::steady::{PASSES_MIN, Plan, Stop};
use leakgate_report::Report;
use leakgate_report::words::quantity;
use leakgate_track::{Counter, Counters, Error, Sampler, Unit};

/// For the reruns, each of which counts as a pass.
pub const RERUNS: Plan = Plan { clear_from: PASSES_MIN, passes_max: 256, ..Plan::FULL };

/// Every counter, at a time when the subject is drained.
pub struct Drained(Vec<(Counter, i64)>);

fn is_heap(resource: &Resource) -> bool {
    matches!(resource, Resource::RustHeap | Resource::CHeap | Resource::Mapped)
}

fn describe(resource: &Resource, bytes: Option<f64>, count: Option<f64>) -> String {
    match bytes {
        Some(_) => format!("{} of {resource}", quantity(resource, bytes, count)),
        None if is_heap(resource) => format!("{} of {resource}", quantity(resource, None, count)),
        None => quantity(resource, None, count),
    }
}

impl Drained {
    pub fn read(counters: &Counters) -> Result<Self, Error> {
        let mut counters = counters.snapshot()?;
        for (counter, reading) in &mut counters {
            if counter.resource == Resource::Threads {
                *reading = leakgate_track::running_threads() as i64;
            }
        }
        Ok(Self(counters))
    }

    fn rises_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a Counter, i64)> {
        let rises =
            self.0.iter().zip(&earlier.0).map(|((counter, now), (_, then))| (counter, now - then));
        rises.filter(|(counter, rise)| *rise > counter.resolution)
    }

    /// What is left outside the heaps.
    pub fn left_since(&self, earlier: &Self) -> Option<Finding> {
        let (first, _) =
            self.rises_since(earlier).find(|(counter, _)| !is_heap(&counter.resource))?;
        let rise = |unit| {
            let mut rises = self.rises_since(earlier);
            let found = rises
                .find(|(counter, _)| counter.resource == first.resource && counter.unit == unit);
            found.map(|(_, rise)| rise as f64)
        };
        let left = describe(&first.resource, rise(Unit::Bytes), rise(Unit::Count));
        let message = format!("after everything is dropped, the subject still holds {left}");
        Some(Finding::new(Kind::Residue, first.resource.clone(), Cause::Unknown, message))
    }

    /// Only a suspicion: it may be start-up.
    pub fn rose_since(&self, earlier: &Self) -> bool {
        self.rises_since(earlier).next().is_some()
    }
}

/// The verdict on the reruns.
pub fn left_by_each_run(sampler: &Sampler, stop: Stop) -> Report {
    let mut report = Report::of_passes(sampler, stop, &super::growth::OPTIONS);
    report.findings.truncate(1);
    for finding in &mut report.findings {
        let left = describe(&finding.resource, finding.bytes_per_pass, finding.count_per_pass);
        let message = format!("each run of the program leaves {left} behind");
        *finding = Finding::new(Kind::Residue, finding.resource.clone(), Cause::Unknown, message);
    }
    report
}
