//! Lets the recorder see each block that is announced, on the thread that announces it.

use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub enum Change {
    Reserved,
    Unreserved,
    GivenOut,
    TakenBack,
}

pub struct Observed {
    pub change: Change,
    pub is_pinned: bool,
    /// A pool does not say.
    pub device: Option<u32>,
    pub address: u64,
    /// Zero for one that ends.
    pub bytes: u64,
}

static OBSERVER: OnceLock<fn(Observed)> = OnceLock::new();

pub fn observe_with(observer: fn(Observed)) {
    let _ = OBSERVER.set(observer);
}

pub(super) fn notify(
    change: Change,
    is_pinned: bool,
    device: Option<u32>,
    address: u64,
    bytes: u64,
) {
    if let Some(observer) = OBSERVER.get() {
        observer(Observed { change, is_pinned, device, address, bytes });
    }
}
