//! `leakgate_random`.

use std::f64::consts::PI;

use leakgate_cudasim::kernel::Launch;

use crate::float::Float;
use crate::gpu::{Gpu, plan};
use crate::trial::{Expected, Trial};

/// The kernel's series are good to about 1e-6, and the radius that scales them stays under 6.
const SERIES_ERROR_MAX: f64 = 1e-5;

fn murmur_finaliser(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

/// The Box-Muller transform of the kernel's bits, with the library's logarithm and sine.
fn normal_at(seed: u64, index: u32) -> f64 {
    let counter = (index / 2).wrapping_mul(0x9e37_79b9).wrapping_add(seed as u32);
    let radius_bits = murmur_finaliser(counter);
    let angle_bits = murmur_finaliser(radius_bits ^ (seed >> 32) as u32);
    let uniform = (f64::from(radius_bits >> 9) + 0.5) / f64::from(1 << 23);
    let angle = f64::from((angle_bits & !1).cast_signed()) * PI / 2f64.powi(32);
    let angle = if angle_bits & 1 == 1 { PI - angle } else { angle };
    (-2.0 * uniform.ln()).sqrt() * if index.is_multiple_of(2) { angle.sin() } else { angle.cos() }
}

fn draw(float: Float, seed: u64, count: u32) -> Trial {
    let plan = plan(&[count.into()], [&[1], &[], &[]]);
    Trial::with_random_inputs(float, Launch { seed, plan, ..Launch::default() }, 0)
}

#[test]
fn random_is_the_box_muller_transform_of_the_seed_and_the_index() {
    let gpu = Gpu::open();
    for float in Float::ALL {
        for (seed, count) in [(0, 1), (7, 1030), (0xfedc_ba98_7654_3210, 4099)] {
            let trial = draw(float, seed, count);
            let mut reference = trial.unwritten();
            for (index, expected) in (0..count).zip(&mut reference) {
                let value = normal_at(seed, index);
                *expected = Some(Expected { value, error_max: SERIES_ERROR_MAX });
            }
            trial.check(&gpu, "random", &reference);
        }
    }
}

#[test]
fn random_has_the_moments_of_a_standard_normal() {
    const COUNT: u32 = 1 << 18;
    let values = draw(Float::F32, 0x0123_4567_89ab_cdef, COUNT).run(&Gpu::open(), "random", 40);
    // Each power of a standard normal number, with its mean and its variance.
    for (power, mean, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
        let total: f64 = values[..COUNT as usize].iter().map(|value| value.powi(power)).sum();
        let (actual, count) = (total / f64::from(COUNT), f64::from(COUNT));
        let standard_error = f64::sqrt(variance / count);
        assert!((actual - mean).abs() < 5.0 * standard_error, "moment {power} is {actual}");
    }
}
