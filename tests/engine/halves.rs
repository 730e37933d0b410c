//! The kernels' 16-bit floats, against the `half` crate, for every bit pattern.

use half::{bf16, f16};
use leakgate::engine::{Device, Element, Engine, Result, Tensor};

trait Half: Element {
    fn from_bits(bits: u16) -> Self;
    fn narrowed(value: f32) -> Self;
    fn widened(self) -> f32;
}

macro_rules! halves {
    ($($half:ty),*) => {$(
        impl Half for $half {
            fn from_bits(bits: u16) -> Self {
                Self::from_bits(bits)
            }
            fn narrowed(value: f32) -> Self {
                Self::from_f32(value)
            }
            fn widened(self) -> f32 {
                self.to_f32()
            }
        }
    )*};
}
halves!(f16, bf16);

/// Bit for bit, except that any NaN stands for any other.
fn assert_rounds<T: Half>(op: &str, actual: Tensor, exact: impl Fn(usize) -> f32) -> Result<()> {
    for (index, actual) in actual.to_vec::<T>()?.into_iter().map(T::widened).enumerate() {
        let expected = T::narrowed(exact(index)).widened();
        let is_same =
            actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan();
        assert!(is_same, "{op} of {} at {index:#x} is {actual:e}, not {expected:e}", T::DTYPE);
    }
    Ok(())
}

fn check_every_value<T: Half>() -> Result<()> {
    let engine = Engine::new();
    let all: Vec<T> = (0..=u16::MAX).map(T::from_bits).collect();
    let mut shuffled = all.clone();
    fastrand::Rng::with_seed(0).shuffle(&mut shuffled);
    let (a, b) = (|at: usize| all[at].widened(), |at: usize| shuffled[at].widened());
    for device in [Device::Cpu, Device::Cuda(0)] {
        let x = engine.tensor(&all, &[all.len()], device)?;
        let y = engine.tensor(&shuffled, &[all.len()], device)?;
        assert_rounds::<T>("add", x.add(&y)?, |at| a(at) + b(at))?;
        assert_rounds::<T>("sub", x.sub(&y)?, |at| a(at) - b(at))?;
        assert_rounds::<T>("mul", x.mul(&y)?, |at| a(at) * b(at))?;
        assert_rounds::<T>("div", x.div(&y)?, |at| a(at) / b(at))?;
        assert_rounds::<T>("exp", x.exp()?, |at| a(at).exp())?;
        assert_rounds::<T>("tanh", x.tanh()?, |at| a(at).tanh())?;
        // These give the value itself, ties among subnormals, ties elsewhere, and near-overflows.
        for factor in [1.0, 0.5, 1.5, 1.0002, 1.0003] {
            assert_rounds::<T>("scaling", x.mul(f64::from(factor))?, |at| a(at) * factor)?;
        }
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn f16_rounds_as_the_half_crate_does() -> Result<()> {
    check_every_value::<f16>()
}

#[test]
fn bf16_rounds_as_the_half_crate_does() -> Result<()> {
    check_every_value::<bf16>()
}

#[test]
fn sums_are_rounded_once() -> Result<()> {
    fn check<T: Half>(device: Device) -> Result<()> {
        // A sum kept in 16 bits would stop growing at 2,048, or at 256.
        let ones = Engine::new().ones(&[5000], (device, T::DTYPE))?;
        assert_rounds::<T>("sum", ones.sum()?, |_| 5000.0)?;
        assert_rounds::<T>("mean", ones.mean()?, |_| 1.0)?;
        assert_rounds::<T>("matmul", ones.matmul(&ones)?, |_| 5000.0)
    }
    for device in [Device::Cpu, Device::Cuda(0)] {
        check::<f16>(device)?;
        check::<bf16>(device)?;
    }
    Ok(())
}
