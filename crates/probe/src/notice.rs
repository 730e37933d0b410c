//! What a driver tells the books.

use std::sync::atomic::AtomicBool;

use super::observer::tell;
use super::{Change, Fault, with_books};

/// It also passes from `libcuda.so` to a program that was built with another version of leakgate.
/// So a change to it, to [`Fault`] or to [`Role`] needs a new name for `leakgate_attach_v1`.
#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Notice {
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

/// Whether the `libcuda.so` of `leakgate exec` sends its notices here.
pub static HEARS_LIBRARY: AtomicBool = AtomicBool::new(false);

pub extern "C" fn announce(notice: Notice) {
    with_books(|books| match notice {
        Notice::Reserved { is_pinned: true, address, bytes, .. } => {
            books.pinned.reserve(address, bytes)
        }
        Notice::Reserved { address, bytes, .. } => books.device.reserve(address, bytes),
        Notice::Unreserved { is_pinned: true, address } => books.pinned.unreserve(address),
        Notice::Unreserved { address, .. } => books.device.unreserve(address),
        Notice::Streams(change) => books.streams += change,
        Notice::Events(change) => books.events += change,
        Notice::Fault(fault) => drop(books.device.fault.get_or_insert(fault)),
    });
    match notice {
        Notice::Reserved { is_pinned, device, address, bytes } => {
            tell(Change::Reserved, is_pinned, Some(device), address, bytes)
        }
        Notice::Unreserved { is_pinned, address } => {
            tell(Change::Unreserved, is_pinned, None, address, 0)
        }
        _ => {}
    }
}
