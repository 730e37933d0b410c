//! Marks the memory of the harness and the simulator, so that no counter sees it.

use std::cell::Cell;
use std::sync::atomic::AtomicI64;

thread_local! {
    static UNSEEN: Cell<bool> = const { Cell::new(false) };
}

/// Bytes of address space that the harness and the simulator have mapped for themselves.
pub static MAPPED_BYTES: AtomicI64 = AtomicI64::new(0);

#[inline]
pub fn is_unseen() -> bool {
    UNSEEN.try_with(Cell::get) == Ok(true)
}

/// Runs `work` with this thread's new allocations served from the private mapping.
pub fn unseen<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(UNSEEN.replace(true));
    work()
}

/// Runs `work` with this thread's new allocations counted, also inside [`unseen`].
pub fn seen<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(UNSEEN.replace(false));
    work()
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        UNSEEN.set(self.0);
    }
}
