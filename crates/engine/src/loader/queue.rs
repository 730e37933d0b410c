//! The queue between loader threads.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError};

use crate::lock;
use crate::sync::{Condvar, Mutex};

/// A queue for any number of threads at each end. Closing it drops what it holds.
pub(super) struct Queue<T> {
    items: Mutex<Option<VecDeque<T>>>,
    changed: Condvar,
}

impl<T> Queue<T> {
    /// With room made now, so that its memory does not depend on how threads happen to run.
    pub fn new(capacity: usize) -> Arc<Self> {
        let items = Mutex::new(Some(VecDeque::with_capacity(capacity)));
        Arc::new(Self { items, changed: Condvar::new() })
    }

    /// A closed queue drops the item.
    pub fn push(&self, item: T) {
        if let Some(items) = &mut *lock(&self.items) {
            items.push_back(item);
        }
        self.changed.notify_one();
    }

    /// Waits for an item. `None` once the queue is closed.
    pub fn pop(&self) -> Option<T> {
        let is_empty =
            |items: &mut Option<VecDeque<T>>| items.as_ref().is_some_and(VecDeque::is_empty);
        let waited = self.changed.wait_while(lock(&self.items), is_empty);
        waited.unwrap_or_else(PoisonError::into_inner).as_mut()?.pop_front()
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.items).is_none()
    }

    pub fn close(&self) {
        let items = lock(&self.items).take();
        self.changed.notify_all();
        drop(items);
    }
}
