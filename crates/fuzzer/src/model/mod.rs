//! What must be alive and what must be dead after each step, and which steps must be refused.
//!
//! The model shares only the table of operations with the subjects. It keeps no counts of owners: a
//! storage is alive exactly when a variable can reach it.

mod autograd;
mod capsule;
mod collective;
mod compute;
mod dispatch;
mod dry_run;
mod graph;
mod host_memory;
mod layout;
mod library_differences;
mod loader;
mod memory;
mod nested;
mod order;
mod peak;
mod shape;
mod states;
mod store;
#[cfg(test)]
mod tests;
mod traits;
mod values;
mod variable_sizes;

use std::collections::BTreeSet;

pub use capsule::foreign_element_is_one;
pub use dry_run::{Flaw, dry_run, dry_run_noting};
use graph::Keeping;
use host_memory::ARGUMENT_TRACE_BYTES;
pub use peak::PeakBound;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub use states::States;
pub use store::{Footprint, StorageId};
use store::{Object, Storage, Store, TensorId};
pub use values::Approx;
pub use variable_sizes::{Holder, VariableSizes};

use crate::program::{
    Capability, Class, Conventions, DType, Device, Dialect, Halt, Handle, Op, ProgramError,
    ProgramErrorKind, Promise, Step, StepLocation, Value, limits,
};

/// Why a step cannot be taken.
#[derive(Debug)]
pub enum Invalid {
    /// A subject must refuse it too.
    Refusal(String),
    /// A refusal that no library differs on, as when the sizes do not fit.
    Misfit(String),
    /// It is outside the subject's dialect.
    Unsupported(String),
    /// It means nothing, so no subject is asked.
    Misuse(String),
    OverLimit(String),
}

impl Invalid {
    pub fn into_halt(self, op: Op, site: StepLocation) -> Halt {
        let program_error = |reason| site.at.error(format!("`{}`: {reason}", op.name()));
        match self {
            Self::Refusal(_) | Self::Misfit(_) if site.in_try => Halt::Refused,
            Self::Refusal(reason) | Self::Misfit(reason) | Self::Misuse(reason) => {
                Halt::ProgramError(program_error(reason))
            }
            Self::Unsupported(reason) => Halt::ProgramError(ProgramError {
                kind: ProgramErrorKind::Unsupported,
                ..program_error(reason)
            }),
            Self::OverLimit(reason) => Halt::ProgramError(ProgramError {
                kind: ProgramErrorKind::OverLimit,
                ..program_error(reason)
            }),
        }
    }
}

type Result<T> = std::result::Result<T, Invalid>;

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Invalid::Refusal(reason.into()))
}

fn misfit<T>(reason: String) -> Result<T> {
    Err(Invalid::Misfit(reason))
}

#[derive(Default)]
pub struct Model {
    pub dialect: Dialect,
    /// Not kept for the engine.
    pub has_made_empty: bool,
    store: Store,
    /// These three are for the step in hand: whether it records a graph, how that keeps tensors,
    /// and the streams that it has entered.
    recording: bool,
    keeping: Keeping,
    streams: Vec<Handle>,
    peak_allowed: Option<PeakBound>,
    /// What tables on the host may have kept of the steps so far.
    host_overhead: u64,
    /// So that a backward pass need not look at every handle.
    leaf_handles: FxHashMap<TensorId, SmallVec<[usize; 1]>>,
    wrappers: BTreeSet<usize>,
    /// By the latest backward pass.
    leaves_reached: Vec<TensorId>,
    hooks_made: u64,
    statements_since_sweep: usize,
    size_after_sweep: usize,
    /// About how many elements have been computed.
    work: u64,
}

/// A storage as the oracles see it.
#[derive(Clone, Copy)]
pub struct StorageFacts {
    pub id: StorageId,
    pub device: Device,
    pub bytes: u64,
    /// The subject may keep it in one block with others that the program never sees.
    pub may_be_part: bool,
}

impl Model {
    pub fn new(dialect: Dialect) -> Self {
        let mut model = Self { dialect, ..Self::default() };
        model.store.pins_keep = !dialect.promises(Promise::SavesOnlyWhatIsNeeded);
        model.store.graphs_keep_leaves = dialect.conventions == Conventions::Torch;
        model
    }

    /// A model that also computes the values of small tensors, if the subject does.
    pub fn with_values(dialect: Dialect) -> Self {
        let mut model = Self::new(dialect);
        model.store.computes_values = dialect.has_values;
        model
    }

    /// A refused step changes nothing.
    pub fn apply(&mut self, step: &Step) -> Result<Value> {
        self.recording = !step.context.no_grad;
        self.keeping = if step.context.save_on_cpu { Keeping::OnCpu } else { Keeping::InPlace };
        self.streams.clone_from(&step.context.streams);
        self.peak_allowed = None;
        let result = match self.dialect.conventions {
            Conventions::Exact => self.dispatch(step.op, &step.arguments),
            _ => self.apply_with_differences(step),
        };
        if matches!(result, Err(Invalid::Refusal(_))) {
            self.note_reads(&step.arguments);
        }
        let result = result?;
        self.count_work(&step.arguments, &result);
        if self.excess().is_some() {
            self.store.sweep(self.statements_since_sweep == 0);
        }
        let Some(excess) = self.excess() else { return Ok(result) };
        result.for_each_handle(&mut |handle| self.release(handle));
        Err(Invalid::OverLimit(excess))
    }

    /// A subject may have started to copy some of a step's tensors before it refuses another.
    fn note_reads(&mut self, arguments: &[Value]) {
        for argument in arguments {
            argument.for_each_handle(&mut |handle| {
                if let Some(tensor) = self.tensor_if_any(&Value::Handle(handle)) {
                    self.touch(self.data(tensor).storage, false);
                }
            });
        }
    }

    fn new_handle_for(&mut self, object: Object) -> Value {
        let (class, id) = (object.class(), self.store.objects.vacant_key());
        match object {
            Object::Tensor(leaf) if self.gradient(leaf).is_some() => {
                self.leaf_handles.entry(leaf).or_default().push(id)
            }
            Object::Wrapper(..) => _ = self.wrappers.insert(id),
            _ => {}
        }
        Value::Handle(Handle { class, id: self.store.objects.insert(object) })
    }

    fn new_handles_for(&mut self, tensors: Vec<TensorId>) -> Value {
        Value::List(tensors.into_iter().map(|id| self.new_handle_for(Object::Tensor(id))).collect())
    }

    fn tensor_of(&self, value: &Value) -> TensorId {
        self.tensor_if_any(value).expect("the table of operations asks for a tensor")
    }

    /// `None` for anything but a tensor.
    fn tensor_if_any(&self, value: &Value) -> Option<TensorId> {
        let Value::Handle(Handle { class: Class::Tensor, id }) = value else { return None };
        if let Object::Tensor(tensor) = self.store.objects[*id] { Some(tensor) } else { None }
    }

    fn count_work(&mut self, arguments: &[Value], result: &Value) {
        let mut work = 100;
        for value in arguments.iter().chain([result]) {
            value.for_each_handle(&mut |handle| {
                self.host_overhead += ARGUMENT_TRACE_BYTES;
                work += self.storage_of(handle).map_or(0, |storage| storage.bytes / 4);
            });
        }
        self.work += work;
    }

    fn excess(&self) -> Option<String> {
        let footprint = self.footprint();
        if footprint.bytes > limits::LIVE_BYTES {
            Some(format!("the live tensors are over the limit of {} GiB", limits::LIVE_BYTES >> 30))
        } else if footprint.nodes > limits::LIVE_NODES as u64 {
            Some(format!("the live graph is over the limit of {} nodes", limits::LIVE_NODES))
        } else {
            None
        }
    }

    pub fn release(&mut self, handle: Handle) {
        match self.store.objects.remove(handle.id) {
            Object::Stream(lane, _) => self.store.order.close_stream(lane),
            Object::Wrapper(..) => _ = self.wrappers.remove(&handle.id),
            Object::Tensor(leaf) if let Some(handles) = self.leaf_handles.get_mut(&leaf) => {
                handles.retain(|id| *id != handle.id);
                if handles.is_empty() {
                    self.leaf_handles.remove(&leaf);
                }
            }
            _ => {}
        }
    }

    /// Forgets what no handle can reach, and weighs the rest.
    pub fn sweep(&mut self) -> Footprint {
        let footprint = self.store.sweep(std::mem::take(&mut self.statements_since_sweep) <= 1);
        self.size_after_sweep = self.store.len();
        footprint
    }

    /// Sweeps after each statement of a small program, and ever more rarely as it grows, so that
    /// the cost stays linear. A `repeat` gets fewer, unless streams need to know when each storage
    /// dies. Says whether it did.
    pub fn sweep_if_due(&mut self, site: StepLocation) -> bool {
        let small = if site.in_repeat && !self.store.order.has_streams() { 12 } else { 256 };
        let size = self.store.len();
        self.statements_since_sweep += 1;
        let is_due = self.statements_since_sweep >= (size / small).saturating_pow(2).min(size / 2)
            // Dead objects count in `size`, and could put the sweep off for ever.
            || size >= 2 * self.size_after_sweep + 64;
        if is_due {
            self.sweep();
        }
        is_due
    }

    pub fn storage_of(&self, handle: Handle) -> Option<StorageFacts> {
        let id = match &self.store.objects[handle.id] {
            Object::Tensor(tensor) => self.data(*tensor).storage,
            Object::Capsule(Some(data)) => data.storage,
            _ => return None,
        };
        let storage = &self.store.storages[id];
        let Storage { device, bytes, may_be_part, .. } = *storage;
        Some(StorageFacts { id, device, bytes, may_be_part })
    }

    /// A dead storage looks alive until the next sweep, and so does its weight.
    pub fn is_alive(&self, storage: StorageId) -> bool {
        self.store.storages.contains_key(storage)
    }

    pub fn footprint(&self) -> Footprint {
        self.store.footprint()
    }

    /// The most bytes that a subject may have in use on the devices that `counts` picks. `None`
    /// while a gradient's graph holds values whose sizes are up to the subject.
    pub fn bytes_allowed(&self, counts: impl Fn(Device) -> bool) -> Option<u64> {
        self.store.bytes_allowed(counts).filter(|_| self.dialect.can(Capability::ExactLifetimes))
    }

    /// How far the last step may have raised the bytes in use, if that is bounded.
    pub fn peak_allowed(&self) -> Option<PeakBound> {
        self.peak_allowed.filter(|_| self.dialect.can(Capability::ExactLifetimes))
    }

    /// Whether the program has used memory on two streams with nothing to order them.
    pub fn has_race(&self) -> bool {
        self.store.order.has_race
    }

    /// The right values of a tensor, if they are computed.
    pub fn values_of(&self, handle: Handle) -> Option<std::sync::Arc<[Approx]>> {
        self.values(self.data(self.tensor_if_any(&Value::Handle(handle))?))
    }

    pub fn dtype_of(&self, tensor: Handle) -> DType {
        self.data(self.tensor_of(&Value::Handle(tensor))).dtype
    }

    /// Takes a tensor's values from the subject, so that later bounds start from nothing.
    pub fn adopt(&mut self, handle: Handle, values: &[f64]) {
        let data = self.data(self.tensor_of(&Value::Handle(handle))).clone();
        self.set_values(&data, &Some(values.iter().copied().map(Approx::exactly).collect()));
    }

    /// Makes no more claims about a tensor's values.
    pub fn forget_values(&mut self, handle: Handle) {
        let data = self.data(self.tensor_of(&Value::Handle(handle))).clone();
        self.set_values(&data, &None);
    }

    pub fn handle_requires_grad(&self, tensor: Handle) -> bool {
        self.requires_grad(self.tensor_of(&Value::Handle(tensor)))
    }

    pub fn shape_of(&self, tensor: Handle) -> &[usize] {
        self.shape(self.tensor_of(&Value::Handle(tensor)))
    }

    /// The handles of the leaves that require a gradient.
    pub fn leaves(&self) -> Vec<Handle> {
        self.handles_of(self.leaf_handles.keys())
    }

    /// Those whose gradients are worth a look after a backward pass. Where there are many, the others
    /// wait for the end, so that the cost stays linear.
    pub fn leaves_to_check(&self) -> Vec<Handle> {
        const FEW: usize = 16;
        if self.leaf_handles.len() <= FEW {
            self.leaves()
        } else {
            self.handles_of(&self.leaves_reached)
        }
    }

    fn handles_of<'a>(&self, leaves: impl IntoIterator<Item = &'a TensorId>) -> Vec<Handle> {
        let ids = leaves.into_iter().filter_map(|leaf| self.leaf_handles.get(leaf)).flatten();
        let ids = BTreeSet::from_iter(ids.copied());
        ids.into_iter().map(|id| Handle { class: Class::Tensor, id }).collect()
    }

    pub fn work(&self) -> u64 {
        self.work
    }
}
