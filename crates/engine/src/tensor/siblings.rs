//! Planted: the outputs of one operation own each other, and the last one's destructor breaks the cycle.

use std::sync::Arc;

use super::{Data, Inner, Origin, Tensor};
use crate::lock;
use crate::sync::Mutex;

struct Family {
    _outputs: Vec<Data>,
    itself: Mutex<Option<Arc<Self>>>,
}

pub(super) struct Sibling {
    family: Arc<Family>,
    /// An assignment overwrites the handle in place.
    pub skips_destructor: bool,
}

/// `outputs` are new, and have no other handles.
pub(super) fn join(outputs: &mut [Tensor]) {
    if outputs.len() < 2 || !outputs[0].is_view() {
        return;
    }
    let _outputs = outputs.iter().map(|output| output.data().clone()).collect();
    let family = Arc::new(Family { _outputs, itself: Mutex::default() });
    *lock(&family.itself) = Some(family.clone());
    for output in outputs {
        if let Some(Inner { origin: Origin::ViewOf(_, sibling), .. }) = Arc::get_mut(&mut output.0)
        {
            *sibling = Some(Box::new(Sibling { family: family.clone(), skips_destructor: false }));
        }
    }
}

impl Drop for Sibling {
    fn drop(&mut self) {
        if Arc::strong_count(&self.family) == 2 && !self.skips_destructor {
            lock(&self.family.itself).take();
        }
    }
}
