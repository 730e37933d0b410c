//! The engine's errors. None holds a tensor, so keeping one keeps no memory.

use leakgate_cudasim::DriverError;

use super::planted::Bug;
use super::{DType, Device, Tensor};

/// The result of an engine operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The shapes do not fit together.
    #[error("`{op}` cannot combine the shapes {left:?} and {right:?}")]
    #[non_exhaustive]
    Shapes {
        /// The operation.
        op: &'static str,
        /// The first operand's.
        left: Vec<usize>,
        /// The second operand's.
        right: Vec<usize>,
    },
    /// The operands are on different devices.
    #[error("`{op}` got tensors on {left} and {right}")]
    #[non_exhaustive]
    Devices {
        /// The operation.
        op: &'static str,
        /// Where the first is.
        left: Device,
        /// Where the second is.
        right: Device,
    },
    /// The operands hold different types.
    #[error("`{op}` got tensors of {left} and {right}")]
    #[non_exhaustive]
    DTypes {
        /// The operation.
        op: &'static str,
        /// What the first holds.
        left: DType,
        /// What the second holds.
        right: DType,
    },
    /// Any other misuse.
    #[error("`{op}`: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The operation.
        op: &'static str,
        /// In words, which may change.
        reason: String,
    },
    /// The engine has fewer GPUs.
    #[error("there is no device {device}")]
    #[non_exhaustive]
    NoDevice {
        /// The one that was asked for.
        device: Device,
    },
    /// There was no room, even with the cache emptied.
    #[error("{device} is out of memory: {bytes} bytes were asked for")]
    #[non_exhaustive]
    OutOfMemory {
        /// The one that is full.
        device: Device,
        /// What was asked for. A pool has rounded it up.
        bytes: usize,
        #[doc(hidden)]
        __operands: Operands,
    },
    /// A call of the GPU's driver failed.
    #[error("the driver failed with error {code} ({name})")]
    #[non_exhaustive]
    Driver {
        /// Its `CUresult`.
        code: u32,
        /// The name of that.
        name: String,
    },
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
        Self::OutOfMemory { device, bytes, __operands: Operands::default() }
    }

    /// This error as it leaves an operation on `tensors`.
    pub(super) fn leaving<'a>(mut self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        if let Self::OutOfMemory { __operands: operands, .. } = &mut self {
            // A Python exception owns each frame that it leaves, and so that frame's locals.
            let is_kept =
                |tensor: &&Tensor| tensor.data().engine().has(Bug::ErrorValueHoldsTensors);
            operands.0.extend(tensors.into_iter().filter(is_kept).cloned());
        }
        self
    }

    /// A misuse of `op`. A hook, a custom function or a loader's `make` can fail with it.
    pub fn invalid(op: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { op, reason: reason.into() }
    }

    #[doc(hidden)]
    pub fn shapes(op: &'static str, left: &[usize], right: &[usize]) -> Self {
        Self::Shapes { op, left: left.to_vec(), right: right.to_vec() }
    }

    pub(super) fn driver(error: DriverError) -> Self {
        let name =
            error.described().map_or("see `cuda.h`", |[name, _]| name.trim_end_matches('\0'));
        Self::Driver { code: error.0, name: name.into() }
    }

    pub(super) fn allocating(error: DriverError, device: Device, bytes: usize) -> Self {
        match error {
            DriverError::OUT_OF_MEMORY => Self::out_of_memory(device, bytes),
            other => Self::driver(other),
        }
    }
}
