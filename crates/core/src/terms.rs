//! Devices and element types, which programs and the engine have in common.

use std::fmt;

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Ordinary host memory.
    Cpu,
    /// Page-locked host memory, which copies to and from a GPU without blocking. It computes on
    /// the CPU, and the results are on [`Self::Cpu`].
    Pinned,
    /// The GPU with this number.
    Cuda(usize),
}

impl Device {
    /// Where operations on this memory run and put their results.
    #[doc(hidden)]
    #[inline]
    pub fn compute(self) -> Self {
        if self == Self::Pinned { Self::Cpu } else { self }
    }

    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "cpu" => Some(Self::Cpu),
            "pinned" => Some(Self::Pinned),
            "cuda" => Some(Self::Cuda(0)),
            _ => name.strip_prefix("cuda:")?.parse::<u16>().ok().map(|gpu| Self::Cuda(gpu.into())),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Pinned => f.write_str("pinned"),
            Self::Cuda(gpu) => write!(f, "cuda:{gpu}"),
        }
    }
}

/// The type of a tensor's elements. All can be stored and exchanged; the floats have arithmetic.
// In the order of `Element` in `kernels/launch.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// A float of 32 bits.
    F32,
    /// A float of 64 bits.
    F64,
    /// IEEE's float of 16 bits.
    F16,
    /// The high 16 bits of an `f32`.
    BF16,
    /// A signed integer of 64 bits.
    I64,
    /// An unsigned byte.
    U8,
    /// A byte that is 0 or 1.
    Bool,
}

impl DType {
    /// Each with its own name and then PyTorch's.
    #[doc(hidden)]
    pub const NAMES: [(Self, &[&str]); 7] = [
        (Self::F32, &["f32", "float32", "float"]),
        (Self::F64, &["f64", "float64", "double"]),
        (Self::F16, &["f16", "float16", "half"]),
        (Self::BF16, &["bf16", "bfloat16"]),
        (Self::I64, &["i64", "int64", "long"]),
        (Self::U8, &["u8", "uint8"]),
        (Self::Bool, &["bool"]),
    ];

    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("torch.").unwrap_or(name);
        Self::NAMES.iter().find(|(_, names)| names.contains(&name)).map(|&(dtype, _)| dtype)
    }

    /// The bytes of one element.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    #[doc(hidden)]
    pub fn bytes(self) -> u64 {
        self.size() as u64
    }

    #[doc(hidden)]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1[0])
    }
}
