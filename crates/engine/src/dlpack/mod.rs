//! DLPack: sharing tensors with other libraries, with no copy.

mod capsule;
mod export;
mod import;

pub use capsule::{Capsule, Managed};
pub(super) use import::ForeignOwner;
use leakgate_core::dlpack_abi::{self as abi, DLDataType};

use super::DType;

const TYPE_CODES: [(DType, u8); 7] = [
    (DType::F32, abi::TYPE_FLOAT),
    (DType::F64, abi::TYPE_FLOAT),
    (DType::F16, abi::TYPE_FLOAT),
    (DType::BF16, abi::TYPE_BFLOAT),
    (DType::I64, abi::TYPE_INT),
    (DType::U8, abi::TYPE_UINT),
    (DType::Bool, abi::TYPE_BOOL),
];

/// Each element type, with its name in DLPack.
fn data_types() -> impl Iterator<Item = (DType, DLDataType)> {
    let describe = |dtype: DType, code| DLDataType { code, bits: dtype.size() as u8 * 8, lanes: 1 };
    TYPE_CODES.into_iter().map(move |(dtype, code)| (dtype, describe(dtype, code)))
}
