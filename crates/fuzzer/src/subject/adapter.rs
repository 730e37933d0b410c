//! A tensor library, as the runner drives it.

use std::ops::Range;

use leakgate_probe::Memory;
use leakgate_track::InterpreterCounts;
use leakgate_track::explain::python::PythonHolder;

use super::Panic;
use crate::program::{Dialect, Handle, Step, Value};

/// The runner counts what a subject allocates, so an adapter keeps its own tables `untracked`.
pub trait Adapter: Send {
    fn dialect(&self) -> Dialect;

    /// Takes a step. Each handle in the result is new. `foreign` has one argument more than the
    /// table gives it: the address of a managed tensor, which the subject now owns.
    fn apply(&mut self, step: &Step) -> Result<Value, Failure>;

    fn release(&mut self, handle: Handle);

    /// [`Self::release`] by an assignment: the variable that had `old` now has `new`, of the same class.
    fn rebind(&mut self, old: Handle, _new: Handle) {
        self.release(old);
    }

    /// Gives `report` each figure that the subject keeps of its own pools.
    fn statistics(&self, _report: &mut dyn FnMut(Statistic)) {}

    /// The block that holds a tensor's storage, if the subject can name it.
    fn block(&self, handle: Handle) -> Option<StorageBlock>;

    /// Where the subject keeps the value behind a handle, for the search for holders.
    fn memory_of(&self, _handle: Handle) -> Option<Range<usize>> {
        None
    }

    /// The same for its other parts, each with its name in a sentence.
    fn parts(&self) -> Vec<(&'static str, Range<usize>)> {
        Vec::new()
    }

    /// With `Capability::FindsHolders`: what holds the tensors that no handle reaches.
    fn holder(&self) -> Option<PythonHolder> {
        None
    }

    /// From a subject in an interpreter, as of the latest `settle` or `drain`.
    fn interpreter_counts(&self) -> Option<InterpreterCounts> {
        None
    }

    /// A tensor's elements in row-major order, once all queued work is done.
    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure>;

    /// Makes one allocation run out of memory, after so many have not. `None` takes that back.
    fn fail_allocation(&mut self, _successes: Option<usize>) {}

    /// Lets each GPU reserve only so much more than it has now. `None` lifts the limit.
    fn limit_memory(&mut self, _spare_bytes: Option<usize>) {}

    /// Returns when the subject's threads are idle. They keep what they hold.
    fn wait_for_threads(&mut self) {}

    /// Ends a pass: threads go idle, streams run and events are polled. It empties no cache.
    fn settle(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Waits for all work, and gives back all that is cached.
    fn drain(&mut self) -> Result<(), Failure>;
}

/// Where a block starts.
pub enum StorageBlock {
    RustHeap(u64),
    /// A pool has announced it through `probe`.
    Pool(Memory, u64),
    /// A weak reference: what tells the block from others, and whether it is still held.
    WeakReference(u64, Box<dyn Fn() -> bool + Send>),
}

/// A figure that a subject keeps, summed over its devices.
#[derive(Clone, Copy)]
pub struct Statistic {
    pub memory: Memory,
    pub name: &'static str,
    pub measure: Measure,
    pub current: i64,
    /// Whether the peak and the totals that come with it fit `current`.
    pub is_consistent: bool,
}

/// What a statistic stands for, in the tracker's terms.
#[derive(Clone, Copy)]
pub enum Measure {
    BlocksInUse,
    /// Those in use, and maybe freed ones that wait for a stream. The bytes may be rounded up.
    BlocksHeld,
    BytesHeld,
    /// Blocks or bytes that are reserved and not in use, or some of those.
    Free,
    Segments,
    BytesReserved,
}

/// Why a subject did not take a step.
#[derive(Debug)]
pub enum Failure {
    OutOfMemory,
    Error(String),
    Panic(Panic),
    /// The library has no such step, which is no fault.
    Unsupported(String),
}

pub fn bytes_of<T>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value) as usize;
    start..start + size_of::<T>()
}
