//! New tensors.

use super::{DType, Data, Element, Tensor, check_shape};
use crate::autograd::History;
use crate::{Device, Engine, Error, Result};

/// Where a new tensor goes and what it holds: a [`Device`] for `f32`, or a `(Device, DType)`.
#[derive(Clone, Copy, Debug)]
pub struct TensorOptions(Device, DType);

impl From<Device> for TensorOptions {
    fn from(device: Device) -> Self {
        Self(device, DType::F32)
    }
}

impl From<(Device, DType)> for TensorOptions {
    fn from((device, dtype): (Device, DType)) -> Self {
        Self(device, dtype)
    }
}

impl Engine {
    fn create(
        &self,
        op: &'static str,
        shape: &[usize],
        TensorOptions(device, dtype): TensorOptions,
        fill: impl FnOnce(&Data) -> Result<()>,
    ) -> Result<Tensor> {
        check_shape(op, shape)?;
        let data = Data::allocate(self, device, dtype, shape)?;
        fill(&data)?;
        Ok(Tensor::new(data, History::Constant))
    }

    /// A tensor of zeros.
    pub fn zeros(&self, shape: &[usize], options: impl Into<TensorOptions>) -> Result<Tensor> {
        self.create("zeros", shape, options.into(), |data| data.fill(0.0))
    }

    /// A tensor of ones.
    pub fn ones(&self, shape: &[usize], options: impl Into<TensorOptions>) -> Result<Tensor> {
        self.create("ones", shape, options.into(), |data| data.fill(1.0))
    }

    /// A tensor of standard normal numbers.
    pub fn randn(&self, shape: &[usize], options: impl Into<TensorOptions>) -> Result<Tensor> {
        self.create("randn", shape, options.into(), |data| {
            data.check_float("randn")?;
            data.fill_normal()
        })
    }

    /// A tensor of `values`, in row-major order.
    pub fn tensor<T: Element>(
        &self,
        values: &[T],
        shape: &[usize],
        device: Device,
    ) -> Result<Tensor> {
        let on_cpu = self.create("tensor", shape, (Device::Cpu, T::DTYPE).into(), |data| {
            let (count, given) = (data.layout.count(), values.len());
            if count != given {
                let reason = format!("the shape {shape:?} takes {count} values, and got {given}");
                return Err(Error::invalid("tensor", reason));
            }
            if !values.is_empty() {
                // SAFETY: the new block has room for exactly these values, and is aligned for them.
                unsafe {
                    (data.storage.address as *mut T).copy_from(values.as_ptr(), values.len())
                };
            }
            Ok(())
        })?;
        on_cpu.to(device)
    }
}
