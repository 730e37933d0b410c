//! Shapes and strides. The strides decide whether a reshape shares its storage.

use super::{Invalid, Result, refuse};
use crate::program::{DType, Dims, limits};

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub shape: Dims,
    pub strides: Dims,
}

impl Layout {
    /// A row-major layout, if the shape is within the limits.
    pub fn dense(shape: &[usize], dtype: DType) -> Result<Self> {
        if shape.len() > limits::RANK {
            let limit = limits::RANK;
            return Err(Invalid::Misuse(format!(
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
            return Err(Invalid::Misuse(format!(
                "{shape:?} of {dtype} is over the limit of {} GiB for a tensor",
                limits::TENSOR_BYTES >> 30
            )));
        }
        Ok(Self { shape: shape.into(), strides })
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
        _ => refuse(format!("the shapes {a:?} and {b:?} do not broadcast")),
    };
    (0..a.len().max(b.len())).rev().map(joint).collect()
}
