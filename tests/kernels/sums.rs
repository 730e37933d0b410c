//! Both forms of the matrix product and of the reduction.
//!
//! The simulator runs the plain form in place of a tuned one. `kernels/tests/run` tests the tuned
//! code without a GPU.

use leakgate_cudasim::kernel::{Launch, Plan};

use crate::float::Float;
use crate::gpu::{Gpu, plan, product_plan};
use crate::trial::{Expected, Trial, offsets};

type Cases = Vec<(Trial, Vec<Option<Expected>>)>;

/// The sum of `term` at each output, where each addition may err by `epsilon` of its result.
fn sums_of(trial: &Trial, epsilon: f64, term: impl Fn([usize; 3]) -> f64) -> Vec<Option<Expected>> {
    let plan = trial.launch.plan;
    // A sum with no terms is still written.
    let mut outputs = plan;
    let mut term_count = 1;
    for dim in (0..plan.rank as usize).filter(|&dim| plan.strides[0][dim] == 0) {
        term_count *= std::mem::replace(&mut outputs.shape[dim], 1);
    }
    let mut reference = trial.unwritten();
    for at in offsets(&outputs) {
        reference[at[0]] = Some(Expected::default());
    }
    for at in offsets(&plan) {
        let (sum, term) = (reference[at[0]].as_mut().unwrap(), term(at));
        sum.value += term;
        // This bound holds for any order of the additions.
        sum.error_max += term.abs() * epsilon * (term_count + 1) as f64;
    }
    reference
}

fn in_every_type(plans: &[Plan]) -> impl Iterator<Item = (Float, Plan)> {
    plans.iter().flat_map(|&plan| Float::ALL.map(|float| (float, plan)))
}

/// The tiled form has tiles of 64 by 64, and takes 16 terms at a time.
fn products() -> Cases {
    let plans = [
        product_plan([1, 1, 1], [1, 1], [1, 1]),
        product_plan([64, 64, 16], [16, 1], [64, 1]),
        product_plan([65, 129, 17], [17, 1], [129, 1]),
        product_plan([3, 259, 301], [301, 1], [259, 1]),
        product_plan([67, 63, 33], [1, 67], [1, 33]),
        product_plan([5, 66, 19], [60, 3], [140, 2]),
        product_plan([66, 5, 18], [0, 1], [1, 0]),
        product_plan([5, 6, 18], [1, 0], [0, 1]),
        product_plan([65, 3, 0], [0, 1], [3, 1]),
    ];
    let case = |(float, plan)| {
        let trial = Trial::with_random_inputs(float, Launch { plan, ..Launch::default() }, 2);
        let [a, b] = &trial.inputs;
        let reference = sums_of(&trial, float.computing_epsilon(), |at| a[at[1]] * b[at[2]]);
        (trial, reference)
    };
    in_every_type(&plans).map(case).collect()
}

fn reductions() -> Cases {
    let plans = [
        plan(&[1], [&[0], &[1], &[]]),
        plan(&[100_003], [&[0], &[1], &[]]),
        plan(&[5, 257], [&[1, 0], &[257, 1], &[]]),
        plan(&[255, 3], [&[0, 1], &[3, 1], &[]]),
        plan(&[1031, 3], [&[1, 0], &[3, 1], &[]]),
        plan(&[2, 23, 2, 29], [&[1, 0, 4, 0], &[1, 2, 1400, 47], &[]]),
        plan(&[2, 300, 3], [&[1, 0, 0], &[3, 0, 1], &[]]),
        plan(&[3], [&[1], &[2], &[]]),
        plan(&[3, 0], [&[1, 0], &[0, 1], &[]]),
    ];
    let case = |(float, plan)| {
        let launch = Launch { number: 0.3, plan, ..Launch::default() };
        let trial = Trial::with_random_inputs(float, launch, 1);
        // Every type is summed in `f64`.
        let reference = sums_of(&trial, f64::EPSILON, |at| launch.number * trial.inputs[0][at[1]]);
        (trial, reference)
    };
    in_every_type(&plans).map(case).collect()
}

fn check_against_reference(kernel: &str, cases: Cases) {
    let gpu = Gpu::open();
    for (trial, reference) in cases {
        trial.check(&gpu, kernel, &reference);
    }
}

fn check_against_plain(tuned: &str, plain: &str, cases: Cases) {
    let gpu = Gpu::open();
    for (trial, mut reference) in cases {
        for (expected, value) in reference.iter_mut().zip(trial.run(&gpu, plain, 1)) {
            // Each form may err, in opposite directions.
            *expected = expected.map(|exact| Expected { value, error_max: 2.0 * exact.error_max });
        }
        trial.check(&gpu, tuned, &reference);
    }
}

#[test]
fn matmul_matches_the_reference() {
    check_against_reference("matmul", products());
}

#[test]
fn matmul_tiled_matches_the_reference() {
    check_against_reference("matmul_tiled", products());
}

#[test]
fn matmul_tiled_matches_the_plain_form() {
    check_against_plain("matmul_tiled", "matmul", products());
}

#[test]
fn reduce_matches_the_reference() {
    check_against_reference("reduce", reductions());
}

#[test]
fn reduce_wide_matches_the_reference() {
    check_against_reference("reduce_wide", reductions());
}

#[test]
fn reduce_wide_matches_the_plain_form() {
    check_against_plain("reduce_wide", "reduce", reductions());
}
