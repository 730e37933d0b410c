//! Elements as Rust values and as bits.

use half::{bf16, f16};
pub use leakgate_core::terms::DType;

/// The bits of `value` as an element of `dtype`.
pub(super) fn bits_of(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::I64 => value as i64 as u64,
        DType::U8 => (value as u8).into(),
        DType::Bool => (value != 0.0).into(),
        other => unreachable!("the engine has no {other}"),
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
