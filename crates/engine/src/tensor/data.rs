//! Elements with no history.

use std::ops::Range;
use std::sync::Arc;

use super::{DType, Layout, Storage, check_shape};
use crate::{Device, Engine, Error, Result};

/// The layout lies within the storage.
#[derive(Clone)]
pub(crate) struct Data {
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub dtype: DType,
}

impl Data {
    /// Contiguous, with its contents not set.
    #[inline(always)]
    pub fn allocate(
        engine: &Engine,
        device: Device,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        check_shape("allocate", shape)?;
        let layout = Layout::contiguous(shape);
        let storage = Storage::allocate(engine, device, layout.count() * dtype.size())?;
        Ok(Self { storage, layout, dtype })
    }

    /// Room for the result of an operation on this.
    #[inline(always)]
    pub fn allocate_result(&self, shape: &[usize]) -> Result<Self> {
        Self::allocate(self.engine(), self.device().compute(), self.dtype, shape)
    }

    pub fn engine(&self) -> &Engine {
        &self.storage.engine
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn view(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), layout, dtype: self.dtype }
    }

    /// The address of the first element, or zero if there is none.
    #[inline]
    pub fn start(&self) -> u64 {
        match self.layout.count() {
            0 => 0,
            _ => self.storage.address + (self.layout.offset * self.dtype.size()) as u64,
        }
    }

    /// The addresses from the first element to the end of the last.
    pub fn addresses(&self) -> Range<u64> {
        let start = self.start();
        start..start + (self.layout.span() * self.dtype.size()) as u64
    }

    pub fn check_float(&self, op: &'static str) -> Result<()> {
        match self.dtype.is_float() {
            true => Ok(()),
            false => Err(Error::invalid(op, format!("it needs floats, and got {}", self.dtype))),
        }
    }

    /// Checks that one kernel can read both.
    pub fn check_alike(&self, op: &'static str, other: &Self) -> Result<()> {
        if !self.engine().is(other.engine()) {
            Err(Error::invalid(op, "the tensors belong to different engines"))
        } else if self.device().compute() != other.device().compute() {
            Err(Error::Devices { op, left: self.device(), right: other.device() })
        } else if self.dtype != other.dtype {
            Err(Error::DTypes { op, left: self.dtype, right: other.dtype })
        } else {
            Ok(())
        }
    }
}
