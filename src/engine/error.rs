//! The engine's errors. None holds a tensor, so keeping one keeps no memory.

use super::planted::Bug;
use super::{DType, Device, Tensor};
use crate::sim::DriverError;

/// The result of an engine operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Error {
    #[error("`{op}` cannot combine the shapes {left:?} and {right:?}")]
    Shapes { op: &'static str, left: Vec<usize>, right: Vec<usize> },
    #[error("`{op}` got tensors on {left} and {right}")]
    Devices { op: &'static str, left: Device, right: Device },
    #[error("`{op}` got tensors of {left} and {right}")]
    DTypes { op: &'static str, left: DType, right: DType },
    #[error("`{op}`: {reason}")]
    Invalid { op: &'static str, reason: String },
    #[error("there is no device {0}")]
    NoDevice(Device),
    #[error("{device} is out of memory: {bytes} bytes were asked for")]
    #[non_exhaustive]
    OutOfMemory {
        device: Device,
        bytes: usize,
        #[doc(hidden)]
        operands: Operands,
    },
    #[error("the driver failed with error {code} ({name})")]
    Driver { code: i32, name: String },
}

/// Empty, unless a bug is planted.
#[derive(Clone, Debug, Default)]
pub struct Operands(Vec<Tensor>);

impl PartialEq for Operands {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Error {
    pub(super) fn out_of_memory(device: Device, bytes: usize) -> Self {
        Self::OutOfMemory { device, bytes, operands: Operands::default() }
    }

    /// This error as it leaves an operation on `tensors`.
    pub(super) fn leaving<'a>(mut self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        if let Self::OutOfMemory { operands, .. } = &mut self {
            // A Python exception owns each frame that it leaves, and so that frame's locals.
            let is_kept =
                |tensor: &&Tensor| tensor.data().engine().has(Bug::ErrorValueHoldsTensors);
            operands.0.extend(tensors.into_iter().filter(is_kept).cloned());
        }
        self
    }

    pub(super) fn invalid(op: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { op, reason: reason.into() }
    }

    pub(super) fn shapes(op: &'static str, left: &[usize], right: &[usize]) -> Self {
        Self::Shapes { op, left: left.to_vec(), right: right.to_vec() }
    }

    pub(super) fn driver(error: DriverError) -> Self {
        let name =
            error.described().map_or("see `cuda.h`", |[_, meaning]| meaning.trim_end_matches('\0'));
        Self::Driver { code: error.0 as i32, name: name.into() }
    }

    pub(super) fn allocating(error: DriverError, device: Device, bytes: usize) -> Self {
        match error {
            DriverError::OUT_OF_MEMORY => Self::out_of_memory(device, bytes),
            other => Self::driver(other),
        }
    }
}
