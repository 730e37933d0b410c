//! What a pool announces must agree with what the driver gave it.

use crate::finding::{Finding, Kind, Resource};
use crate::probe;

/// The first announcement since the last call that could not be true.
pub(crate) fn audit() -> Option<Finding> {
    let (resource, discrepancy) = probe::with_books(|books| {
        let device = books.device.discrepancy.take().map(|found| (Resource::Device, found));
        let pinned = books.pinned.discrepancy.take().map(|found| (Resource::Pinned, found));
        device.or(pinned)
    })?;
    Some(Finding::new(Kind::Allocator, resource, &discrepancy, discrepancy.clone()))
}
