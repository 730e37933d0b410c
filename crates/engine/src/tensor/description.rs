//! What a tensor is like, with none of its memory.

use super::{DType, Data, Dims};
use crate::{Device, Engine, Error, Result};

/// What backward expects of a tensor that the user's code will give it.
pub(crate) struct Description {
    engine: Engine,
    device: Device,
    dtype: DType,
    shape: Dims,
}

impl Description {
    pub fn of(data: &Data) -> Self {
        let (engine, device) = (data.engine().clone(), data.device().compute());
        Self { engine, device, dtype: data.dtype, shape: data.layout.shape.clone() }
    }

    /// Checks that `data`, which `source` gave, is as described.
    pub fn check(&self, source: &str, data: &Data) -> Result<()> {
        let expected = (&self.shape[..], self.dtype, self.device);
        let given = (data.shape(), data.dtype, data.device().compute());
        let spelled = |(shape, dtype, device)| format!("{shape:?} of {dtype} on {device}");
        let reason = if !self.engine.is(data.engine()) {
            format!("{source} gave a tensor of another engine")
        } else if given != expected {
            format!("{source} gave {}, in place of {}", spelled(given), spelled(expected))
        } else {
            return Ok(());
        };
        Err(Error::invalid("backward", reason))
    }

    pub fn zeros(&self) -> Result<Data> {
        let zeros = Data::allocate(&self.engine, self.device, self.dtype, &self.shape)?;
        zeros.fill(0.0).map(|()| zeros)
    }
}
