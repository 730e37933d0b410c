//! The events that a driver reports.

use std::sync::atomic::AtomicBool;

use super::observer::notify;
use super::{Change, Fault, with_pool_statistics};

/// It also passes from `libcuda.so` to a program that was built with another version of leakgate.
/// So a change to it, to [`Fault`] or to [`Role`] needs a new name for `leakgate_attach_v1`.
#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum DriverEvent {
    Reserved { is_pinned: bool, device: u32, address: u64, bytes: u64 },
    Unreserved { is_pinned: bool, address: u64 },
    Streams(i64),
    Events(i64),
    Fault(Fault),
}

/// What a process judges for itself, so that `leakgate exec` leaves it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    /// Growth.
    Check = 1,
    /// Everything.
    Worker = 2,
}

/// Whether the `libcuda.so` of `leakgate exec` sends its events here.
pub static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

pub extern "C" fn announce(driver_event: DriverEvent) {
    with_pool_statistics(|statistics| match driver_event {
        DriverEvent::Reserved { is_pinned: true, address, bytes, .. } => {
            statistics.pinned.reserve(address, bytes)
        }
        DriverEvent::Reserved { address, bytes, .. } => statistics.device.reserve(address, bytes),
        DriverEvent::Unreserved { is_pinned: true, address } => {
            statistics.pinned.unreserve(address)
        }
        DriverEvent::Unreserved { address, .. } => statistics.device.unreserve(address),
        DriverEvent::Streams(change) => statistics.streams += change,
        DriverEvent::Events(change) => statistics.events += change,
        DriverEvent::Fault(fault) => drop(statistics.device.fault.get_or_insert(fault)),
    });
    match driver_event {
        DriverEvent::Reserved { is_pinned, device, address, bytes } => {
            notify(Change::Reserved, is_pinned, Some(device), address, bytes)
        }
        DriverEvent::Unreserved { is_pinned, address } => {
            notify(Change::Unreserved, is_pinned, None, address, 0)
        }
        _ => {}
    }
}
