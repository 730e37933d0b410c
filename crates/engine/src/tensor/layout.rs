//! Where a tensor's elements lie in its storage.

use std::array;

use leakgate_cudasim::kernel::RANK_MAX;
use smallvec::SmallVec;

use crate::{Error, Result};

pub(crate) type Dims = SmallVec<[usize; 4]>;

/// Strides and the offset count elements.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

/// A copy of fixed size. `SmallVec`'s own calls `memcpy`, or goes through an iterator.
#[inline]
fn copied(dims: &[usize]) -> Dims {
    match dims.len() {
        rank @ ..=4 => {
            Dims::from_buf_and_len(array::from_fn(|dim| *dims.get(dim).unwrap_or(&0)), rank)
        }
        _ => Dims::from_slice(dims),
    }
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

/// Refuses a shape whose strides or bytes could overflow, so that no later sum needs a check.
pub(crate) fn check_shape(op: &'static str, shape: &[usize]) -> Result<()> {
    if shape.len() > RANK_MAX {
        return Err(Error::invalid(op, format!("a tensor has at most {RANK_MAX} dimensions")));
    }
    let bytes = shape.iter().try_fold(8_usize, |bytes, &size| bytes.checked_mul(size.max(1)));
    match bytes {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(()),
        _ => Err(Error::invalid(op, format!("the shape {shape:?} is too large"))),
    }
}

pub(crate) fn broadcast_shape(op: &'static str, a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return Err(Error::shapes(op, a, b));
        }
    }
    check_shape(op, &shape)?;
    Ok(shape)
}

impl Layout {
    #[inline(always)]
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut strides = copied(shape);
        let mut stride = 1;
        for size in strides.iter_mut().rev() {
            stride *= std::mem::replace(size, stride).max(1);
        }
        Self { shape: copied(shape), strides, offset: 0 }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// How many elements lie from the first to the last, gaps included.
    pub fn span(&self) -> usize {
        match self.count() {
            0 => 0,
            _ => 1 + self.dims().map(|(size, stride)| (size - 1) * stride).sum::<usize>(),
        }
    }

    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        let mut steps = self.dims().rev().filter(|&(size, _)| size != 1);
        self.count() == 0
            || steps.all(|(size, stride)| stride == std::mem::replace(&mut expected, stride * size))
    }

    /// Whether two indices may name one element. An import or an expanded gradient can be like that.
    pub fn may_overlap(&self) -> bool {
        let mut dims: SmallVec<[_; 4]> = self.dims().filter(|&(size, _)| size > 1).collect();
        dims.sort_unstable_by_key(|&(_, stride)| stride);
        let mut reach = 0;
        self.count() > 0
            && dims.into_iter().any(|(size, stride)| {
                let overlaps = stride <= reach;
                reach += (size - 1) * stride;
                overlaps
            })
    }

    pub fn at(&self, offset: usize) -> Self {
        Self { offset, ..self.clone() }
    }

    /// Repeats elements, with strides of zero. `shape` is one that this broadcasts to.
    pub fn expanded(&self, shape: &[usize]) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        for (stride, (size, own)) in strides.iter_mut().rev().zip(self.dims().rev()) {
            *stride = if size == 1 { 0 } else { own };
        }
        Self { shape: Dims::from_slice(shape), strides, offset: self.offset }
    }

    pub fn narrowed(&self, dim: usize, start: usize, length: usize) -> Self {
        let mut layout = self.at(self.offset + start * self.strides[dim]);
        layout.shape[dim] = length;
        layout
    }

    pub fn transposed(&self, first: usize, second: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(first, second);
        layout.strides.swap(first, second);
        layout
    }

    /// With a new dimension of size one at `dim`.
    pub fn unsqueezed(&self, dim: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.insert(dim, 1);
        layout.strides.insert(dim, 1);
        layout
    }
}
