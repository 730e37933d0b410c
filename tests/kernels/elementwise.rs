//! `leakgate_map` and `leakgate_copy`.

use leakgate_cudasim::kernel::{Function, Launch, Plan};

use crate::float::Float;
use crate::gpu::{Gpu, plan};
use crate::trial::{Expected, GRIDS, Trial, length_of, offsets, run_on_bytes};

type Formula = fn(f64, f64) -> f64;

const FORMULAS: [(Function, Formula); 10] = [
    (Function::Add, |a, b| a + b),
    (Function::Sub, |a, b| a - b),
    (Function::Mul, |a, b| a * b),
    (Function::Div, |a, b| a / b),
    (Function::SubFrom, |a, b| b - a),
    (Function::DivInto, |a, b| b / a),
    (Function::Exp, |a, _| a.exp()),
    (Function::Tanh, |a, _| a.tanh()),
    (Function::Relu, |a, _| a.max(0.0)),
    (Function::Gate, |a, b| if b > 0.0 { a } else { 0.0 }),
];

/// The bytes of each `Element` in `kernels/launch.cuh`, in its order.
const ELEMENT_BYTES: [usize; 7] = [4, 8, 2, 2, 8, 1, 1];

/// Contiguous; with gaps, a transpose and a broadcast; and of the highest rank.
fn layouts() -> [Plan; 3] {
    let (falling, rising) = ([128, 64, 32, 16, 8, 4, 2, 1], [1, 2, 4, 8, 16, 32, 64, 128]);
    [
        plan(&[1031], [&[1], &[1], &[1]]),
        plan(&[37, 19], [&[40, 2], &[1, 37], &[0, 1]]),
        plan(&[2; 8], [&falling, &rising, &falling]),
    ]
}

fn check_map(input_count: usize) {
    let gpu = Gpu::open();
    for (float, (function, formula)) in Float::ALL.iter().flat_map(|&f| FORMULAS.map(|g| (f, g))) {
        for plan in layouts() {
            let launch = Launch { function, number: 1.375, plan, ..Launch::default() };
            let trial = Trial::with_random_inputs(float, launch, input_count);
            let [a, b] = &trial.inputs;
            let mut reference = trial.unwritten();
            for at in offsets(&plan) {
                let value = formula(a[at[1]], if b.is_empty() { launch.number } else { b[at[2]] });
                // Both CUDA's and the host's `exp` and `tanh` may be two units out.
                let error_max = 4.0 * float.computing_epsilon() * value.abs();
                reference[at[0]] = Some(Expected { value, error_max });
            }
            trial.check(&gpu, "map", &reference);
        }
    }
}

#[test]
fn map_applies_each_function_to_two_inputs() {
    check_map(2);
}

#[test]
fn map_takes_the_number_for_an_absent_input() {
    check_map(1);
}

#[test]
fn map_rounds_every_16_bit_value_to_nearest_even() {
    let gpu = Gpu::open();
    let every_pattern: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    let plan = plan(&[1 << 16], [&[1], &[1], &[]]);
    // Products with it are exact in `f32`, and include ties, subnormal numbers and overflows.
    let number = 1.375;
    for float in [Float::F16, Float::Bf16] {
        let element = float as u32;
        let launch = Launch { function: Function::Mul, number, element, plan, ..Launch::default() };
        let trial = Trial { float, launch, inputs: [float.decode(&every_pattern), Vec::new()] };
        let result = trial.run(&gpu, "map", 40);
        for (index, input) in trial.inputs[0].iter().enumerate() {
            let (actual, expected) =
                (result[index], float.decode(&float.encode(&[input * number])));
            assert!(
                actual.to_bits() == expected[0].to_bits() || (actual.is_nan() && input.is_nan()),
                "{input} times {number} in {float:?} is {actual}, not {}",
                expected[0],
            );
        }
    }
}

fn check_copy(has_input: bool) {
    let gpu = Gpu::open();
    let mut rng = fastrand::Rng::with_seed(1);
    for (element, size) in (0..).zip(ELEMENT_BYTES) {
        for plan in layouts() {
            let launch = Launch { seed: rng.u64(..), element, plan, ..Launch::default() };
            let [before, a] = [0, 1].map(|operand| {
                (0..length_of(&plan, operand) * size).map(|_| rng.u8(..)).collect::<Vec<_>>()
            });
            let (mut expected, filler) = (before.clone(), launch.seed.to_le_bytes());
            for at in offsets(&plan) {
                let source = if has_input { &a[at[1] * size..] } else { &filler };
                expected[at[0] * size..][..size].copy_from_slice(&source[..size]);
            }
            for blocks in GRIDS {
                let inputs = [has_input.then_some(&a[..]), None];
                // SAFETY: the lengths come from the plan.
                let actual = unsafe { run_on_bytes(&gpu, "copy", blocks, launch, &before, inputs) };
                assert!(actual == expected, "wrong bytes on {blocks} blocks\n{launch:?}");
            }
        }
    }
}

#[test]
fn copy_keeps_every_bit_between_layouts() {
    check_copy(true);
}

#[test]
fn copy_fills_with_the_low_bits_of_the_seed() {
    check_copy(false);
}
