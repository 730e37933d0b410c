//! Shapes and strides. The strides decide whether a reshape shares its storage.

use super::{Invalid, Result, misfit, refuse};
use crate::program::{DType, Dims, limits};

#[derive(Debug)]
pub(super) struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

/// A derived one copies size by size, and is several times slower.
impl Clone for Layout {
    fn clone(&self) -> Self {
        Self {
            shape: Dims::from_slice(&self.shape),
            strides: Dims::from_slice(&self.strides),
            offset: self.offset,
        }
    }
}

impl Layout {
    /// A row-major layout, if the shape is within the limits.
    pub fn dense(shape: &[usize], dtype: DType) -> Result<Self> {
        if shape.len() > limits::RANK {
            let limit = limits::RANK;
            return Err(Invalid::OverLimit(format!(
                "the shape is over the limit of {limit} dimensions"
            )));
        }
        let mut strides = Dims::from_elem(0, shape.len());
        let mut stride = 1_usize;
        for (own, &size) in strides.iter_mut().zip(shape).rev() {
            *own = stride;
            stride = stride.saturating_mul(size.max(1));
        }
        if (stride as u64).saturating_mul(dtype.bytes()) > limits::TENSOR_BYTES {
            return Err(Invalid::OverLimit(format!(
                "{shape:?} of {dtype} is over the limit of {} GiB for a tensor",
                limits::TENSOR_BYTES >> 30
            )));
        }
        Ok(Self { shape: Dims::from_slice(shape), strides, offset: 0 })
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product::<usize>()
    }

    pub fn is_dense(&self) -> bool {
        let is_in_step = |dim: usize| {
            self.shape[dim] == 1
                || self.strides[dim] == self.shape[dim + 1..].iter().product::<usize>()
        };
        self.elements() == 0 || (0..self.shape.len()).all(is_in_step)
    }

    /// Where each element lies in the storage, in row-major order.
    pub fn places(&self) -> Vec<usize> {
        let place = |mut index: usize| {
            self.shape.iter().zip(&self.strides).rev().fold(self.offset, |place, (size, stride)| {
                let position = index % size;
                index /= size;
                place + position * stride
            })
        };
        (0..self.elements()).map(place).collect()
    }

    /// For each element of `whole`, the index of the element of `part` that is broadcast to it.
    pub fn broadcast_places(part: &[usize], whole: &[usize]) -> Vec<usize> {
        let (mut strides, mut stride) = (Dims::from_elem(0, whole.len()), 1);
        for (own, &size) in strides.iter_mut().rev().zip(part.iter().rev()) {
            *own = if size == 1 { 0 } else { stride };
            stride *= size;
        }
        Self { shape: whole.into(), strides, offset: 0 }.places()
    }

    /// For each element of this view, its index in `base`.
    pub fn places_in(&self, base: &Self) -> Vec<usize> {
        let own = base.places();
        let index =
            |place| own.iter().position(|&other| other == place).expect("a view is in its base");
        self.places().into_iter().map(index).collect()
    }

    pub fn narrowed(&self, dim: usize, start: usize, length: usize) -> Self {
        let mut layout = Self { offset: self.offset + start * self.strides[dim], ..self.clone() };
        layout.shape[dim] = length;
        layout
    }

    /// The index of a dimension that may be counted from the end.
    pub fn dim(&self, dim: i64) -> Result<usize> {
        let rank = self.shape.len() as i64;
        match (-rank..rank).contains(&dim) {
            true => Ok(dim.rem_euclid(rank) as usize),
            false => refuse(format!("the shape {:?} has no dimension {dim}", self.shape)),
        }
    }
}

pub(super) fn broadcast(a: &[usize], b: &[usize]) -> Result<Dims> {
    let size = |shape: &[usize], from_end| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let joint = |from_end| match (size(a, from_end), size(b, from_end)) {
        (1, size) | (size, 1) => Ok(size),
        (left, right) if left == right => Ok(left),
        _ => misfit(format!("the shapes {a:?} and {b:?} do not broadcast")),
    };
    (0..a.len().max(b.len())).rev().map(joint).collect()
}
