//! Views, copies and moves between devices. Dimensions may be negative, to count from the end.

use std::sync::Arc;

use super::{Dims, Inner, Layout, Origin, Tensor, check_shape, siblings};
use crate::autograd::{self, History, Variable};
use crate::planted::Bug;
use crate::{Device, Error, Result};

impl Tensor {
    /// The same storage under another layout. Under `no_grad` the view is detached.
    pub(super) fn view(&self, layout: Layout) -> Self {
        let data = self.data().view(layout);
        if !autograd::is_recording() {
            return Self::new(data, History::Constant);
        }
        Self(Arc::new(Inner { data, origin: Origin::ViewOf(self.base().0.clone(), None) }))
    }

    fn dim(&self, op: &'static str, dim: isize) -> Result<usize> {
        let rank = self.shape().len();
        let index = if dim < 0 { rank.checked_add_signed(dim) } else { Some(dim as usize) };
        index.filter(|&index| index < rank).ok_or_else(|| {
            Error::invalid(op, format!("the shape {:?} has no dimension {dim}", self.shape()))
        })
    }

    /// A view of `length` positions of one dimension, from `start`.
    pub fn narrow(&self, dim: isize, start: usize, length: usize) -> Result<Self> {
        let dim = self.dim("narrow", dim)?;
        let size = self.shape()[dim];
        if start > size || length > size - start {
            let reason = format!("{length} positions from {start} do not fit in {size}");
            return Err(Error::invalid("narrow", reason));
        }
        Ok(self.view(self.data().layout.narrowed(dim, start, length)))
    }

    /// A view with two dimensions swapped.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let (first, second) = (self.dim("transpose", first)?, self.dim("transpose", second)?);
        Ok(self.view(self.data().layout.transposed(first, second)))
    }

    /// The same elements in another shape: a view if this is contiguous, and otherwise a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        check_shape("reshape", shape)?;
        let (old, new) = (&self.data().layout, Layout::contiguous(shape));
        if new.count() != old.count() {
            Err(Error::shapes("reshape", self.shape(), shape))
        } else if old.is_contiguous() {
            Ok(self.view(new.at(old.offset)))
        } else {
            Ok(Self::from_variable(self.variable().duplicate()?.relabel(new)))
        }
    }

    /// Views of `size` positions each along `dim`. The last may be shorter.
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Self>> {
        let total = self.shape()[self.dim("split", dim)?];
        if size == 0 {
            return Err(Error::invalid("split", "the size of a piece must not be zero"));
        }
        let starts = (0..total.max(1)).step_by(size);
        let pieces = starts.map(|start| self.narrow(dim, start, size.min(total - start)));
        let mut pieces = pieces.collect::<Result<Vec<_>>>()?;
        if self.data().engine().has(Bug::AssignKeepsSiblings) {
            siblings::join(&mut pieces);
        }
        Ok(pieces)
    }

    /// Joins tensors that differ only in the size of `dim`.
    pub fn cat(parts: &[Self], dim: isize) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::invalid("cat", "there are no tensors"))?;
        let dim = first.dim("cat", dim)?;
        let mut shape = Dims::from_slice(first.shape());
        shape[dim] = 0;
        for part in parts {
            first.data().check_alike("cat", part.data())?;
            let mut sizes = part.shape().iter().zip(first.shape()).enumerate();
            if part.shape().len() != shape.len() || sizes.any(|(at, (a, b))| at != dim && a != b) {
                return Err(Error::shapes("cat", first.shape(), part.shape()));
            }
            shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
        }
        Variable::cat(parts.iter().map(Self::variable).collect(), dim, &shape)
            .map(Self::from_variable)
            .map_err(|error| error.leaving(parts))
    }

    /// A contiguous copy, through which gradients flow: PyTorch's `clone`.
    pub fn duplicate(&self) -> Result<Self> {
        self.variable().duplicate().map(Self::from_variable).map_err(|error| error.leaving([self]))
    }

    /// A copy on `device`, or this tensor if it is there.
    pub fn to(&self, device: Device) -> Result<Self> {
        self.transfer(device, false)
    }

    /// [`Self::to`] that does not wait for the stream.
    ///
    /// # Safety
    /// Until the stream has made the copy, the CPU neither changes a pinned source nor uses a pinned
    /// result. Dropping either is safe.
    pub unsafe fn to_non_blocking(&self, device: Device) -> Result<Self> {
        self.transfer(device, true)
    }

    fn transfer(&self, device: Device, non_blocking: bool) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let moved = self.variable().transfer(device, non_blocking);
        moved.map(Self::from_variable).map_err(|error| error.leaving([self]))
    }
}
