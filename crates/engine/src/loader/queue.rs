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
        self.pop_where(|_| true)
    }

    /// The same for the first item that is wanted. Only one thread may wait so on a queue.
    pub fn pop_where(&self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let has_none = |items: &mut Option<VecDeque<T>>| {
            items.as_ref().is_some_and(|items| !items.iter().any(&is_wanted))
        };
        let mut items = self
            .changed
            .wait_while(lock(&self.items), has_none)
            .unwrap_or_else(PoisonError::into_inner);
        let items = items.as_mut()?;
        items.remove(items.iter().position(&is_wanted)?)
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
