//! Views, copies and moves between devices.

use super::layout::Layout;
use super::order::Lane;
use super::store::{Data, History, TensorId};
use super::values::Map;
use super::{Invalid, Model, Result, misfit, refuse};
use crate::program::{Device, Dims, Value, limits};

impl Model {
    pub(super) fn view(&mut self, tensor: TensorId, layout: Layout) -> TensorId {
        let history = if !self.recording {
            History::Constant
        } else if self.dialect.follows_torch() {
            History::ViewOf(self.base(tensor))
        } else {
            // Elsewhere a view is a node like any other.
            let (whole, outer) = (self.with_history(tensor), &self.data(tensor).layout);
            let window = self.map_of(Map::Gather, outer.elements(), || layout.places_in(outer));
            let edge = self.linear(&[(&whole, window)], layout.elements()).edge;
            edge.map_or(History::Constant, History::Computed)
        };
        self.store.new_tensor(Data { layout, ..*self.data(tensor) }, history)
    }

    pub(super) fn narrow(
        &mut self,
        tensor: TensorId,
        dim: i64,
        start: usize,
        length: usize,
    ) -> Result<TensorId> {
        let layout = &self.data(tensor).layout;
        let dim = layout.dim(dim)?;
        if start.saturating_add(length) > layout.shape[dim] {
            return misfit(format!(
                "{length} positions from {start} do not fit in {}",
                layout.shape[dim]
            ));
        }
        Ok(self.view(tensor, layout.narrowed(dim, start, length)))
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
            let reason = format!("the shape {:?} cannot become {sizes:?}", old.shape);
            return if sizes.contains(&-1) { refuse(reason) } else { misfit(reason) };
        };
        if old.is_dense() {
            return Ok(self.view(tensor, Layout { offset: old.offset, ..new }));
        }
        let (data, source) = (self.new_result(tensor, &new.shape)?, self.read(tensor));
        Ok(self.copied(data, &source))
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
            return Err(Invalid::OverLimit(format!(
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
                let reason = format!("the shapes {a:?} and {b:?} differ outside dimension {dim}");
                // NumPy and PyTorch used to skip empty parts, and some libraries still do.
                let mut shapes = parts.iter().map(|&part| self.shape(part));
                let is_plain = shapes.all(|shape| shape.len() == a.len() && !shape.contains(&0));
                return if is_plain { misfit(reason) } else { refuse(reason) };
            }
            shape[dim] = shape[dim].saturating_add(b[dim]);
        }
        let data = self.new_result(first, &shape)?;
        let terms: Vec<_> = parts.iter().map(|&part| self.read(part)).collect();
        let (elements, mut end) = (data.layout.elements(), 0);
        let placed = parts.iter().zip(&terms).map(|(&part, term)| {
            let size = self.shape(part)[dim];
            end += size;
            let places = || data.layout.narrowed(dim, end - size, size).places();
            (term, self.map_of(Map::Scatter, elements, places))
        });
        let placed: Vec<_> = placed.collect();
        let result = self.linear(&placed, elements);
        Ok(self.computed(data, &result))
    }

    pub(super) fn transfer(
        &mut self,
        tensor: TensorId,
        device: Device,
        non_blocking: bool,
    ) -> Result<TensorId> {
        let (from, source) = (self.device(tensor), self.data(tensor).clone());
        if from == device {
            return Ok(tensor);
        }
        let data = self.new_data(&source.layout.shape, device, source.dtype)?;
        let (from_lane, to_lane) = (self.lane(from), self.lane(device));
        // The host does not wait for these, and the pinned allocator does.
        let pinned_end = match (from, device) {
            (Device::Pinned, Device::Cuda(_)) if source.layout.is_dense() => {
                Some((source.storage, to_lane))
            }
            (Device::Cuda(_), Device::Pinned) => Some((data.storage, from_lane)),
            _ => None,
        };
        let pinned_end = pinned_end.filter(|_| non_blocking);
        if let Some((pinned, lane)) = pinned_end {
            self.touch_on(lane, pinned, pinned == data.storage);
            self.store.storages[pinned].uses.record(lane);
        }
        if pinned_end.is_none() || from != Device::Pinned {
            self.touch(source.storage, false);
        }
        if let (Device::Cuda(gpu), Device::Cuda(_)) = (from, device) {
            for (stalled, other) in
                [(from_lane, to_lane), (to_lane, from_lane), (to_lane, Lane::Side(gpu))]
            {
                self.store.order.spread_stall(stalled, other);
            }
        }
        let source = self.with_history(tensor);
        Ok(self.copied(data, &source))
    }
}
