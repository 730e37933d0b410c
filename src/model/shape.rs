//! Views, copies and moves between devices.

use super::layout::Layout;
use super::store::{Data, History, TensorId};
use super::{Invalid, Model, Result, refuse};
use crate::program::{Device, Dims, Value, limits};

impl Model {
    /// The tensor that `tensor` is a view of, or else itself.
    pub(super) fn base(&self, tensor: TensorId) -> TensorId {
        match self.store.tensors[tensor].history {
            History::ViewOf(base) => base,
            _ => tensor,
        }
    }

    pub(super) fn view(&mut self, tensor: TensorId, layout: Layout) -> TensorId {
        let history =
            if self.recording { History::ViewOf(self.base(tensor)) } else { History::Constant };
        let Data { storage, dtype, .. } = *self.data(tensor);
        self.store.new_tensor(Data { storage, layout, dtype }, history)
    }

    pub(super) fn narrow(
        &mut self,
        tensor: TensorId,
        dim: i64,
        start: usize,
        length: usize,
    ) -> Result<TensorId> {
        let mut layout = self.data(tensor).layout.clone();
        let dim = layout.dim(dim)?;
        let size = std::mem::replace(&mut layout.shape[dim], length);
        if start.saturating_add(length) > size {
            return refuse(format!("{length} positions from {start} do not fit in {size}"));
        }
        Ok(self.view(tensor, layout))
    }

    pub(super) fn transpose(&mut self, tensor: TensorId, a: i64, b: i64) -> Result<TensorId> {
        let mut layout = self.data(tensor).layout.clone();
        let (a, b) = (layout.dim(a)?, layout.dim(b)?);
        layout.shape.swap(a, b);
        layout.strides.swap(a, b);
        Ok(self.view(tensor, layout))
    }

    pub(super) fn reshape(&mut self, tensor: TensorId, sizes: &Value) -> Result<TensorId> {
        let Data { layout: old, dtype, .. } = self.data(tensor);
        let new = sizes.shape_for(old.elements()).map(|shape| Layout::dense(&shape, *dtype));
        let Some(new) = new.transpose()?.filter(|new| new.elements() == old.elements()) else {
            let sizes: Vec<_> = sizes.children().map(Value::int).collect();
            return refuse(format!("the shape {:?} cannot become {sizes:?}", old.shape));
        };
        if old.is_dense() {
            return Ok(self.view(tensor, new));
        }
        let data = self.new_result(tensor, &new.shape)?;
        Ok(self.derived(data, tensor))
    }

    pub(super) fn split(
        &mut self,
        tensor: TensorId,
        size: usize,
        dim: i64,
    ) -> Result<Vec<TensorId>> {
        let total = self.shape(tensor)[self.data(tensor).layout.dim(dim)?];
        if size == 0 {
            return refuse("the size of a piece must not be zero");
        }
        let pieces = total.div_ceil(size).max(1);
        if pieces > limits::ITEMS {
            let limit = limits::ITEMS;
            return Err(Invalid::Misuse(format!(
                "{pieces} pieces are over the limit of {limit} items"
            )));
        }
        let starts = (0..pieces).map(|piece| piece * size);
        starts.map(|start| self.narrow(tensor, dim, start, size.min(total - start))).collect()
    }

    pub(super) fn cat(&mut self, parts: &[TensorId], dim: i64) -> Result<TensorId> {
        let Some(&first) = parts.first() else { return refuse("there are no tensors") };
        let dim = self.data(first).layout.dim(dim)?;
        let mut shape = Dims::from_slice(self.shape(first));
        for &part in &parts[1..] {
            self.check_alike(first, part)?;
            let (a, b) = (self.shape(first), self.shape(part));
            if a.len() != b.len() || (0..a.len()).any(|other| other != dim && a[other] != b[other])
            {
                return refuse(format!(
                    "the shapes {a:?} and {b:?} differ outside dimension {dim}"
                ));
            }
            shape[dim] = shape[dim].saturating_add(b[dim]);
        }
        let data = self.new_result(first, &shape)?;
        let inputs: Vec<_> = parts.iter().map(|&part| self.term(part).edge).collect();
        let edge = self.linear(&inputs);
        Ok(self.computed(data, edge))
    }

    pub(super) fn duplicate(&mut self, tensor: TensorId) -> Result<TensorId> {
        let data = self.new_like(tensor)?;
        Ok(self.derived(data, tensor))
    }

    pub(super) fn transfer(&mut self, tensor: TensorId, device: Device) -> Result<TensorId> {
        if self.device(tensor) == device {
            return Ok(tensor);
        }
        let Data { layout, dtype, .. } = self.data(tensor).clone();
        let data = self.store.new_data(&layout.shape, device, dtype)?;
        Ok(self.derived(data, tensor))
    }
}
