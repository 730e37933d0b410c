//! The engine's locks, threads and thread-locals: those of `std`, or with `--cfg leakgate_shuttle`
//! those of a model checker, which chooses the thread that runs next.
//!
//! Shuttle's threads share one real thread. A `std` lock held across a switch would hang them all,
//! and a `std` thread-local would be common to them all.

#[cfg(not(leakgate_shuttle))]
pub(super) use std::{
    sync::{Condvar, Mutex, MutexGuard, RwLock},
    thread, thread_local,
};

#[cfg(leakgate_shuttle)]
pub(super) use {
    local::{Local, declare as thread_local},
    shuttle::sync::{Condvar, Mutex, MutexGuard, RwLock},
    shuttle::thread,
};

/// Shuttle's thread-locals lack the shorthands that `std` has for cells.
#[cfg(leakgate_shuttle)]
mod local {
    use std::cell::{Cell, RefCell};

    use shuttle::thread::{AccessError, LocalKey};

    macro_rules! declare {
        ($(#[$doc:meta])* static $name:ident: $type:ty = const { $first:expr };) => {
            $(#[$doc])*
            static $name: $crate::sync::Local<$type> = {
                shuttle::thread_local!(static KEY: $type = $first);
                $crate::sync::Local(&KEY)
            };
        };
    }
    pub(crate) use declare;

    pub(crate) struct Local<T: 'static>(pub &'static LocalKey<T>);

    impl<T> Local<T> {
        pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
            self.0.try_with(work)
        }
    }

    impl<T: Copy> Local<Cell<T>> {
        pub fn get(&self) -> T {
            self.0.with(Cell::get)
        }

        pub fn set(&self, value: T) {
            self.0.with(|cell| cell.set(value));
        }

        pub fn replace(&self, value: T) -> T {
            self.0.with(|cell| cell.replace(value))
        }
    }

    impl<T: Default> Local<RefCell<T>> {
        pub fn with_borrow<R>(&self, work: impl FnOnce(&T) -> R) -> R {
            self.0.with(|cell| work(&cell.borrow()))
        }

        pub fn with_borrow_mut<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
            self.0.with(|cell| work(&mut cell.borrow_mut()))
        }

        pub fn replace(&self, value: T) -> T {
            self.0.with(|cell| cell.replace(value))
        }

        pub fn take(&self) -> T {
            self.0.with(RefCell::take)
        }
    }
}
