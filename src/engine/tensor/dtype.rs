//! Element types.

use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements. All can be stored and exchanged; the floats have arithmetic.
// In the order of `Element` in `kernels/launch.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its Rust type")]
pub enum DType {
    F32,
    F64,
    F16,
    BF16,
    I64,
    U8,
    Bool,
}

impl DType {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    pub(in crate::engine) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// The bits of `value` as this type.
    pub(super) fn bits_of(self, value: f64) -> u64 {
        match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::BF16 => bf16::from_f64(value).to_bits().into(),
            Self::I64 => value as i64 as u64,
            Self::U8 => (value as u8).into(),
            Self::Bool => (value != 0.0).into(),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that tensors can be made from and read as: `f32`, `f64`, `half::f16`,
/// `half::bf16`, `i64`, `u8` or `bool`.
pub trait Element: sealed::Bytes {
    /// The element type of such tensors.
    const DTYPE: DType;
}

mod sealed {
    /// Only for types with no padding.
    pub trait Bytes: Copy {
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! numbers {
    ($($number:ty => $dtype:ident),*) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $number {
            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().expect("one element's bytes"))
            }
        }
    )*};
}
numbers!(f32 => F32, f64 => F64, f16 => F16, bf16 => BF16, i64 => I64, u8 => U8);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn from_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}
