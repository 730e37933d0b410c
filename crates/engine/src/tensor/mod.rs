//! Tensors: a cheap handle over shared storage, a layout, and a place in the autograd graph.

mod arithmetic;
mod create;
mod data;
mod description;
mod dtype;
mod in_place;
mod launch;
mod layout;
mod shape;
mod siblings;
mod storage;
mod transfer;

use std::fmt;
use std::sync::Arc;

pub use arithmetic::Operand;
pub use create::TensorOptions;
pub(super) use data::Data;
pub(super) use description::Description;
pub use dtype::{DType, Element};
pub(super) use launch::Second;
pub(super) use layout::{Dims, Layout, broadcast_shape, check_shape};
use siblings::Sibling;
pub(super) use storage::Storage;

use super::autograd::{self, BackwardOptions, Edge, GradientRule, History, Leaf, Variable, Window};
use super::planted::Bug;
use super::sync::Mutex;
use super::{Device, Error, Result, Stream, lock};

/// A handle to an n-dimensional array. Cloning it shares the tensor; [`Self::duplicate`] copies.
pub struct Tensor(Arc<Inner>);

impl Clone for Tensor {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        if let Some(Inner { origin: Origin::ViewOf(_, Some(sibling)), .. }) =
            Arc::get_mut(&mut self.0)
        {
            sibling.skips_destructor = true;
        }
        self.0 = source.0.clone();
    }
}

struct Inner {
    data: Data,
    origin: Origin,
}

enum Origin {
    Own(Mutex<History>),
    /// A view takes its history from its base whenever it is used, so a change in place to either
    /// is seen by both. A base is never itself a view, so views form no chain.
    ViewOf(Tensor, Option<Box<Sibling>>),
}

impl Tensor {
    #[inline]
    fn new(data: Data, history: History) -> Self {
        Self(Arc::new(Inner { data, origin: Origin::Own(Mutex::new(history)) }))
    }

    pub(super) fn from_variable(Variable { data, edge }: Variable) -> Self {
        Self::new(data, History::from(edge))
    }

    pub(super) fn data(&self) -> &Data {
        &self.0.data
    }

    /// Whether both are handles to one tensor.
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn is_view(&self) -> bool {
        matches!(self.0.origin, Origin::ViewOf(..))
    }

    /// Where this collects its gradient, if it is a leaf and not a view of one.
    pub(super) fn leaf(&self) -> Option<Arc<Leaf>> {
        let Origin::Own(history) = &self.0.origin else { return None };
        let History::Leaf(leaf) = &*lock(history) else { return None };
        Some(leaf.clone())
    }

    /// The tensor that this is a view of, or else this one, with its history.
    fn base(&self) -> (&Self, &Mutex<History>) {
        match &self.0.origin {
            Origin::Own(history) => (self, history),
            Origin::ViewOf(base, _) => base.base(),
        }
    }

    /// Where this lies in its base, if it is a view.
    fn window(&self) -> Option<Window> {
        let Origin::ViewOf(base, _) = &self.0.origin else { return None };
        Some(Window::new(&base.data().layout, &self.data().layout))
    }

    /// Where this tensor's gradient goes, whatever the grad mode.
    pub(super) fn edge(&self) -> Option<Edge> {
        let base = lock(self.base().1).edge();
        if !self.is_view() {
            return base;
        }
        match self.window() {
            Some(window) if base.is_some() => {
                Edge::to_new_node(self.data(), GradientRule::restride(window), [base])
            }
            _ => base,
        }
    }

    fn recorded_edge(&self) -> Option<Edge> {
        if autograd::is_recording() { self.edge() } else { None }
    }

    /// This tensor as the input of an operation.
    pub(super) fn variable(&self) -> Variable {
        Variable { edge: self.recorded_edge(), data: self.data().clone() }
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.data().shape()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.data().dtype
    }

    /// Where the memory is.
    pub fn device(&self) -> Device {
        self.data().device()
    }

    /// The address of the block behind this tensor, if the engine allocated one.
    #[doc(hidden)]
    pub fn block_address(&self) -> Option<u64> {
        let storage = &self.data().storage;
        (storage.address != 0 && storage.foreign.is_none()).then_some(storage.address)
    }

    /// The elements in row-major order. It waits for the current stream.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            let reason = format!("the tensor holds {}, not {}", self.dtype(), T::DTYPE);
            return Err(Error::invalid("to_vec", reason));
        }
        let copy = self.data().transfer(Device::Cpu, false)?.storage;
        if copy.bytes == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: the copy is contiguous, written, and not shared.
        let bytes = unsafe { std::slice::from_raw_parts(copy.address as *const u8, copy.bytes) };
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).collect())
    }

    /// Keeps this tensor's memory from reuse until `stream` has done the work that it has when the
    /// memory is freed.
    pub fn record_stream(&self, stream: &Stream) -> Result<()> {
        let (data, stream) = (self.data(), stream.id_in(self.data().engine())?);
        if data.engine().has(Bug::RecordStreamOffsetView) {
            return data.storage.record_stream_at(data.addresses().start, stream);
        }
        data.storage.record_stream(stream)
    }

    /// The same memory with no history.
    pub fn detach(&self) -> Self {
        Self::new(self.data().clone(), History::Constant)
    }

    /// The same memory as a new leaf, which collects a gradient.
    pub fn requiring_grad(&self) -> Result<Self> {
        self.data().check_float("requires_grad")?;
        if self.data().layout.may_overlap() {
            return Err(Error::invalid("requires_grad", "the tensor's elements overlap"));
        }
        Ok(Self::new(self.data().clone(), History::Leaf(Leaf::new(self.data().engine()))))
    }

    /// Whether a gradient can flow back through this tensor.
    pub fn requires_grad(&self) -> bool {
        !matches!(*lock(self.base().1), History::Constant)
    }

    /// The gradient that this leaf has collected, if any.
    pub fn grad(&self) -> Option<Tensor> {
        lock(&self.leaf()?.gradient).clone()
    }

    /// Lets go of this leaf's gradient.
    pub fn zero_grad(&self) {
        drop(self.leaf().and_then(|leaf| lock(&leaf.gradient).take()));
    }

    /// Adds the gradient of this one-element tensor to every leaf that it depends on, and releases
    /// what the graph saved.
    pub fn backward(&self) -> Result<()> {
        self.backward_with(BackwardOptions::default())
    }

    /// [`Self::backward`] with options.
    pub fn backward_with(&self, options: BackwardOptions) -> Result<()> {
        autograd::backward(self, options)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {}", self.shape(), self.dtype(), self.device())?;
        f.write_str(if self.requires_grad() { ", requires_grad)" } else { ")" })
    }
}
