//! Keeps a forked child from waiting for a lock that one of its parent's other threads held.
//!
//! Taking the locks before `fork` would deadlock with OpenBLAS, whose own handler runs later and
//! joins threads that free memory. So the child looks at the locks, and stops tracking if one is held.

use std::cell::Cell;
use std::sync::{Mutex, Once, TryLockError};

use leakgate_probe::arena;

use super::{blocks, ranges, sites};
use crate::os;

thread_local! {
    /// During a `fork`, the parent's process id.
    static PARENT: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(super) fn register_handlers() {
    extern "C" fn before() {
        PARENT.set(Some(std::process::id()));
    }
    extern "C" fn in_parent() {
        PARENT.set(None);
    }
    extern "C" fn in_child() {
        arena::unlock_after_fork();
        let is_locked = blocks::is_locked() || ranges::is_locked() || sites::is_locked();
        super::stop_in_child(is_locked || os::is_loader_locked());
        PARENT.set(None);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| os::at_fork(before, in_parent, in_child));
}

/// False in a child whose handler has yet to run. Other libraries' handlers come first.
#[inline]
pub(super) fn is_safe() -> bool {
    PARENT.get().is_none_or(|parent| parent == std::process::id())
}

pub(super) fn is_held<T>(mutex: &Mutex<T>) -> bool {
    matches!(mutex.try_lock(), Err(TryLockError::WouldBlock))
}
