//! Tells when an engine's loader threads are idle.

use std::sync::Arc;

use crate::lock;
use crate::sync::{Condvar, Mutex};

/// Counts the batches that an engine's threads have yet to finish with.
#[derive(Default)]
pub(crate) struct Activity {
    busy: Mutex<usize>,
    became_idle: Condvar,
}

/// One unfinished batch.
pub(super) struct Busy(Arc<Activity>);

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> Busy {
        *lock(&self.busy) += 1;
        Busy(self.clone())
    }

    pub fn wait_until_idle(&self) {
        drop(self.became_idle.wait_while(lock(&self.busy), |busy| *busy > 0));
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut busy = lock(&self.0.busy);
        *busy -= 1;
        if *busy == 0 {
            self.0.became_idle.notify_all();
        }
    }
}
