//! Averages the gradients of one parameter's replicas, as backward deposits them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::group::Group;
use crate::autograd::Reducer;
use crate::planted::Bug;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, lock};

static WRAPPERS_MADE: AtomicU64 = AtomicU64::new(0);

/// While this lives, a backward that reaches all its replicas leaves each with the mean of their
/// gradients, unless one of those has a history. Wrappers that share a leaf act in order of creation.
pub struct DataParallel {
    replicas: Vec<Tensor>,
    reducer: Arc<Reducer>,
}

impl DataParallel {
    /// Wraps leaves of one shape and type that require gradients, each on a GPU of its own. It keeps
    /// them alive, and room for one more on the first one's GPU.
    pub fn new(replicas: &[Tensor]) -> Result<Self> {
        let group = Group::of("data_parallel", replicas)?;
        let leaves: Option<Vec<_>> = replicas.iter().map(Tensor::leaf).collect();
        let reason = "each replica must be a leaf that requires a gradient";
        let leaves = leaves.ok_or_else(|| Error::invalid("data_parallel", reason))?;
        let bucket = group.scratch(&replicas[0])?;
        // Backward has the gradients locked meanwhile, so no two threads use the bucket at once.
        let average = move |gradients: &[Data]| {
            let end = group.reduce(gradients, gradients, &bucket, gradients.len())?;
            let waited = group.wait_for(end);
            waited.and(group.engine.0.driver.destroy_event(end).map_err(Error::driver))
        };
        let reducer = Arc::new(Reducer {
            serial: WRAPPERS_MADE.fetch_add(1, Relaxed),
            leaves: leaves.iter().map(Arc::downgrade).collect(),
            reduce: Box::new(average),
        });
        leaves.iter().for_each(|leaf| lock(&leaf.reducers).push(reducer.clone()));
        Ok(Self { replicas: replicas.to_vec(), reducer })
    }
}

impl Drop for DataParallel {
    fn drop(&mut self) {
        if self.replicas[0].data().engine().has(Bug::ReducerHooksOutlive) {
            return;
        }
        for leaf in self.replicas.iter().filter_map(Tensor::leaf) {
            lock(&leaf.reducers).retain(|reducer| !Arc::ptr_eq(reducer, &self.reducer));
        }
    }
}

impl fmt::Debug for DataParallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataParallel").field("replicas", &self.replicas).finish_non_exhaustive()
    }
}
