//! Marks the memory of the harness and the simulator, so that no counter sees it.

use std::cell::Cell;
use std::sync::atomic::AtomicI64;

thread_local! {
    static UNTRACKED: Cell<bool> = const { Cell::new(false) };
}

/// Bytes of address space that the harness and the simulator have mapped for themselves.
pub static MAPPED_BYTES: AtomicI64 = AtomicI64::new(0);

#[inline]
pub fn is_untracked() -> bool {
    UNTRACKED.try_with(Cell::get) == Ok(true)
}

/// Runs `work` with this thread's new allocations served from the private mapping.
#[inline]
pub fn untracked<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(UNTRACKED.replace(true));
    work()
}

/// Runs `work` with this thread's new allocations counted, also inside [`untracked`].
#[inline]
pub fn tracked<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(UNTRACKED.replace(false));
    work()
}

struct Restore(bool);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        UNTRACKED.set(self.0);
    }
}
