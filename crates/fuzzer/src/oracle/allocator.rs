//! What a pool announces must agree with what the driver gave it, and it must not run out early.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe as probe;

/// The first announcement since the last call that could not be true.
pub fn audit() -> Option<Finding> {
    let (resource, discrepancy) = probe::with_pool_statistics(|statistics| {
        let device = statistics.device.discrepancy.take().map(|found| (Resource::Device, found));
        let pinned = statistics.pinned.discrepancy.take().map(|found| (Resource::Pinned, found));
        device.or(pinned)
    })?;
    Some(Finding::new(Kind::Allocator, resource, Cause::Pool(discrepancy), discrepancy.to_string()))
}

/// How many blocks the device pools have ever given out.
pub fn blocks_given() -> u64 {
    probe::with_pool_statistics(|statistics| statistics.device.in_use.inserted)
}

/// The first allocation of a step failed, and under the same limit the step succeeded once the
/// harness had waited for the streams and emptied the cache.
pub fn could_have_reclaimed(line: u32) -> Finding {
    let message =
        "the allocator ran out of memory while it held enough that it could have reclaimed";
    Finding::new(Kind::Allocator, Resource::DeviceReserved, Cause::UnreclaimedCache, message.into())
        .at_line(line)
}
