//! The highest level of the C heap.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use super::Space;

static IS_FOLLOWED: AtomicBool = AtomicBool::new(false);
static RISE: AtomicI64 = AtomicI64::new(0);
static PEAK_RISE: AtomicI64 = AtomicI64::new(0);

#[inline]
pub(super) fn note(space: Space, bytes: usize, sign: i64) {
    if IS_FOLLOWED.load(Relaxed) && space.is_on_c_heap(bytes) {
        let change = sign * bytes as i64;
        PEAK_RISE.fetch_max(RISE.fetch_add(change, Relaxed) + change, Relaxed);
    }
}

pub(crate) fn follow(is_followed: bool) {
    RISE.store(0, Relaxed);
    PEAK_RISE.store(0, Relaxed);
    IS_FOLLOWED.store(is_followed, Relaxed);
}

pub(crate) fn rise() -> Option<i64> {
    IS_FOLLOWED.load(Relaxed).then(|| PEAK_RISE.load(Relaxed))
}
