//! `randn`. The seed is fixed, and each bound is one that true normal numbers break about once in
//! a million samples.

use half::{bf16, f16};
use leakgate::engine::{DType, Device, Element, Engine, EngineOptions, Result};

const COUNT: usize = 1 << 20;

fn sample(engine: &Engine, count: usize, device: Device) -> Result<Vec<f64>> {
    engine.randn(&[count], (device, DType::F64))?.to_vec()
}

/// The mean of `terms` is within five standard errors of `expected`.
#[track_caller]
fn assert_mean(what: &str, terms: impl Iterator<Item = f64>, expected: f64, variance: f64) {
    let (sum, count) = terms.fold((0.0, 0.0), |(sum, count), term| (sum + term, count + 1.0));
    let errors = (sum / count - expected) / (variance / count).sqrt();
    assert!(errors.abs() < 5.0, "{what} is {}, {errors:.1} standard errors off", sum / count);
}

#[test]
fn the_moments_and_quantiles_are_normal() -> Result<()> {
    let values = sample(&Engine::new(), COUNT, Device::Cuda(0))?;
    // The two numbers of a pair come from different formulas.
    for first in [0, 1] {
        let half = || values[first..].iter().step_by(2);
        for (power, mean, variance) in [(1, 0., 1.), (2, 1., 2.), (3, 0., 15.), (4, 3., 96.)] {
            assert_mean(&format!("moment {power}"), half().map(|x| x.powi(power)), mean, variance);
        }
        let tails =
            [(0.0, 0.5), (0.5, 0.308_538), (1.0, 0.158_655), (2.0, 0.022_750), (3.5, 0.000_233)];
        for (bound, share) in tails {
            for sign in [-1.0, 1.0] {
                let beyond = half().map(|x| f64::from(x * sign > bound));
                assert_mean(
                    &format!("the tail at {}", bound * sign),
                    beyond,
                    share,
                    share * (1.0 - share),
                );
            }
        }
    }
    Ok(())
}

#[test]
fn neighbours_and_successive_tensors_are_independent() -> Result<()> {
    let engine = Engine::new();
    let (a, b) = (sample(&engine, COUNT, Device::Cpu)?, sample(&engine, COUNT, Device::Cpu)?);
    for (what, others) in [("lag 1", &a[1..]), ("lag 2", &a[2..]), ("lag 3", &a[3..]), ("next", &b)]
    {
        let pairs = || a.iter().zip(others);
        assert_mean(what, pairs().map(|(x, y)| x * y), 0.0, 1.0);
        // A shared radius would show only in the squares.
        assert_mean(what, pairs().map(|(x, y)| (x * x - 1.0) * (y * y - 1.0)), 0.0, 4.0);
    }
    Ok(())
}

#[test]
fn the_seed_alone_decides_the_numbers() -> Result<()> {
    let seeded = |seed, count, device| {
        sample(&Engine::with_options(&EngineOptions::default().seed(seed)), count, device)
    };
    let numbers = seeded(7, 10, Device::Cpu)?;
    assert_eq!(seeded(7, 10, Device::Cuda(1))?, numbers);
    assert_eq!(seeded(7, 9, Device::Pinned)?, numbers[..9], "an odd count fills its last element");
    assert_ne!(seeded(8, 10, Device::Cpu)?, numbers);
    Ok(())
}

#[test]
fn narrower_types_get_the_same_numbers_rounded() -> Result<()> {
    fn first<T: Element>() -> Result<Vec<T>> {
        Engine::new().randn(&[101], (Device::Cuda(0), T::DTYPE))?.to_vec()
    }
    let wide = first::<f32>()?;
    assert_eq!(first::<f64>()?, wide.iter().map(|&x| f64::from(x)).collect::<Vec<_>>());
    assert_eq!(first::<f16>()?, wide.iter().map(|&x| f16::from_f32(x)).collect::<Vec<_>>());
    assert_eq!(first::<bf16>()?, wide.iter().map(|&x| bf16::from_f32(x)).collect::<Vec<_>>());
    Ok(())
}
