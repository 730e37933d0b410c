//! An asynchronous sum over GPUs, and the handle to it.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use leakgate_cudasim::EventId;

use super::group::Group;
use crate::autograd::is_recording;
use crate::planted::Bug;
use crate::sync::Mutex;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, lock};

/// Starts to set each of `tensors` to the sum of them all. No stream may use them again before
/// [`Work::wait`].
///
/// They are contiguous floats of one type and shape, each on a GPU of its own, and none requires a
/// gradient unless this is under `no_grad`. The sum runs on a side stream of the first one's GPU,
/// after what the current stream of each GPU has so far.
pub fn all_reduce(tensors: &[Tensor]) -> Result<Work> {
    start(tensors, &[])
}

/// [`all_reduce`] that writes the sum to each of `outputs`, and leaves `tensors` as they are. Each
/// output is like the tensor in its place and on the same GPU, in other memory.
pub fn all_reduce_into(tensors: &[Tensor], outputs: &[Tensor]) -> Result<Work> {
    let fits = |(input, output): (&Tensor, &Tensor)| {
        let (input, output) = (input.data(), output.data());
        input.check_alike("all_reduce", output).is_ok()
            && input.shape() == output.shape()
            && !Arc::ptr_eq(&input.storage, &output.storage)
    };
    if tensors.len() != outputs.len() || !tensors.iter().zip(outputs).all(fits) {
        let reason =
            "each tensor needs an output of its shape and type, on its GPU, in other memory";
        return Err(Error::invalid("all_reduce", reason));
    }
    start(tensors, outputs)
}

/// With no `outputs`, the sum is made in place.
fn start(tensors: &[Tensor], outputs: &[Tensor]) -> Result<Work> {
    let group = Group::of("all_reduce", tensors)?;
    tensors.iter().chain(outputs).try_for_each(check_writable)?;
    let watchdog = &group.engine.0.watchdog;
    watchdog.check(Instant::now())?;
    let scratch = group.scratch(&tensors[0])?;
    let parts: Vec<_> = tensors.iter().chain(outputs).map(|tensor| tensor.data().clone()).collect();
    let (inputs, sums) = (&parts[..tensors.len()], &parts[outputs.len()..]);
    let recorded = if group.engine.has(Bug::CollectiveOutputUnrecorded) { inputs } else { &parts };
    recorded.iter().try_for_each(|part| part.storage.record_stream(group.side_stream))?;
    let end = group.reduce(inputs, sums, &scratch, 1)?;
    watchdog.watch(end, &parts);
    Ok(Work { group, end, parts: Mutex::new(parts) })
}

fn check_writable(tensor: &Tensor) -> Result<()> {
    let reason = if !tensor.data().layout.is_contiguous() {
        "the tensors must be contiguous"
    } else if tensor.data().storage.is_read_only() {
        "a tensor was imported as read-only"
    } else if is_recording() && tensor.requires_grad() {
        "a tensor that requires a gradient can be reduced only under `no_grad`"
    } else {
        return Ok(());
    };
    Err(Error::invalid("all_reduce", reason))
}

/// A collective that has been started. It keeps its tensors' memory until it is waited for or dropped.
pub struct Work {
    group: Group,
    end: EventId,
    parts: Mutex<Vec<Data>>,
}

impl Work {
    /// Makes the current stream of each of the collective's GPUs wait for it. The host does not wait.
    /// It fails if the collective was found unfinished ten minutes after it began.
    pub fn wait(&self) -> Result<()> {
        let watchdog = &self.group.engine.0.watchdog;
        let _parts = std::mem::take(&mut *lock(&self.parts));
        watchdog.check(Instant::now())?;
        watchdog.note_wait(self.end)?;
        self.group.wait_for(self.end)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let runtime = &self.group.engine.0;
        runtime.watchdog.forget(self.end);
        // A drop has nobody to tell if the driver has failed.
        let _ = runtime.driver.destroy_event(self.end);
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").finish_non_exhaustive()
    }
}
