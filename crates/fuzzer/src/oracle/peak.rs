//! A backward pass may take no more memory than its gradients need.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe as probe;
use leakgate_report::words::{counted, subject};
use leakgate_track::HeapPeak;

use crate::model::PeakBound;
use crate::program::Op;

/// Watches the memory in use during one step.
pub struct Peak {
    bound: PeakBound,
    device_before: u64,
    heap: HeapPeak,
}

impl Peak {
    pub fn start(bound: PeakBound) -> Self {
        let device_before = probe::with_pool_statistics(|statistics| {
            statistics.device.peak = statistics.device.in_use.bytes;
            statistics.device.peak
        });
        Self { bound, device_before, heap: HeapPeak::start() }
    }

    /// What a pool keeps has its handles on the heap, so the device comes first.
    pub fn check(self) -> Option<Finding> {
        let device = probe::with_pool_statistics(|statistics| statistics.device.peak);
        let rises = [
            (Resource::Device, device - self.device_before, self.bound.device),
            (Resource::RustHeap, self.heap.rise(), self.bound.host),
        ];
        let (resource, rise, allowed) =
            rises.into_iter().find(|(_, rise, allowed)| rise > allowed)?;
        let message = format!(
            "{} rose by {} inside `backward`, and in any order it needs at most {}",
            subject(&resource),
            counted(rise as f64, "byte"),
            counted(allowed as f64, ""),
        );
        let cause = Cause::Step(Op::Backward.name().into());
        Some(Finding::new(Kind::LateRelease, resource, cause, message))
    }
}
