//! The arguments of `foreign`.

use leakgate_core::dlpack_abi::{self as abi, DLPackVersion};

use super::{DType, Dims, Value};

/// From this minor version on, DLPack asks for strides.
pub const STRIDES_REQUIRED_FROM: u32 = 2;

pub struct Foreign {
    pub shape: Dims,
    pub dtype: DType,
    pub is_versioned: bool,
    pub is_read_only: bool,
    /// In elements.
    pub offset: usize,
    pub has_deleter: bool,
    pub has_strides: bool,
    pub version: DLPackVersion,
    pub names_version: bool,
}

impl Foreign {
    pub fn of(arguments: &[Value]) -> Self {
        let [shape, dtype, versioned, read_only, offset, deleter, strides, major, minor] =
            arguments
        else {
            unreachable!("`foreign` got other arguments than the table gives it");
        };
        let given = |number: &Value| number.number().map(|number| number as u32);
        let usual_minor =
            if strides.flag() { abi::VERSION.minor } else { STRIDES_REQUIRED_FROM - 1 };
        Self {
            shape: shape.shape(),
            dtype: dtype.dtype(),
            is_versioned: versioned.flag(),
            is_read_only: read_only.flag(),
            offset: offset.size(),
            has_deleter: deleter.flag(),
            has_strides: strides.flag(),
            version: DLPackVersion {
                major: given(major).unwrap_or(abi::VERSION.major),
                minor: given(minor).unwrap_or(usual_minor),
            },
            names_version: given(major).or(given(minor)).is_some(),
        }
    }
}
