//! The four float types, as bytes and as `f64`.

use half::{bf16, f16};

/// The numbers are those of `Element` in `kernels/launch.cuh`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Float {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    Bf16 = 3,
}

impl Float {
    pub const ALL: [Self; 4] = [Self::F32, Self::F64, Self::F16, Self::Bf16];

    pub fn encode(self, values: &[f64]) -> Vec<u8> {
        let values = values.iter().copied();
        match self {
            Self::F32 => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
            Self::F64 => values.flat_map(f64::to_le_bytes).collect(),
            Self::F16 => values.flat_map(|value| f16::from_f64(value).to_le_bytes()).collect(),
            Self::Bf16 => values.flat_map(|value| bf16::from_f64(value).to_le_bytes()).collect(),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        fn each<const N: usize, T: Into<f64>>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<f64> {
            bytes.as_chunks().0.iter().map(|&element| read(element).into()).collect()
        }
        match self {
            Self::F32 => each(bytes, f32::from_le_bytes),
            Self::F64 => each(bytes, f64::from_le_bytes),
            Self::F16 => each(bytes, f16::from_le_bytes),
            Self::Bf16 => each(bytes, bf16::from_le_bytes),
        }
    }

    /// Values that this type holds exactly. They keep away from zero, so that they can divide.
    pub fn random(self, count: usize, seed: u64) -> Vec<f64> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let draw = |_| (0.25 + 2.0 * rng.f64()) * if rng.bool() { 1.0 } else { -1.0 };
        self.decode(&self.encode(&(0..count).map(draw).collect::<Vec<_>>()))
    }

    /// The epsilon of the type in which the kernels compute.
    pub fn computing_epsilon(self) -> f64 {
        if self == Self::F64 { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// A bound on the error of storing `value`.
    pub fn storing_error(self, value: f64) -> f64 {
        match self {
            Self::F32 | Self::F64 => value.abs() * self.computing_epsilon(),
            // Only this type's subnormal numbers are within reach of the tests' values.
            Self::F16 => value.abs().max(f16::MIN_POSITIVE.into()) * f64::from(f16::EPSILON),
            Self::Bf16 => value.abs() * f64::from(bf16::EPSILON),
        }
    }
}
