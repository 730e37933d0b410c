//! Holds a function's first and second derivatives to central differences.

use leakgate::engine::{BackwardOptions, Device, Engine, Tensor};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::inputs::{Input, numbers};

const STEP: f64 = 1e-6;
/// Rounding costs a difference about `f64::EPSILON / STEP` of the loss, and truncation far less.
/// A wrong rule is off by about the size of the gradient.
const ERROR_MAX: f64 = 1e-6;

pub type Outcome<T> = Result<T, TestCaseError>;

/// The elements of each input.
type Point = Vec<Vec<f64>>;

struct Problem<'a> {
    engine: &'a Engine,
    device: Device,
    inputs: &'a [Input],
    function: &'a dyn Fn(&[Tensor]) -> Outcome<Vec<Tensor>>,
}

pub fn check_derivatives(
    engine: &Engine,
    device: Device,
    inputs: &[Input],
    function: impl Fn(&[Tensor]) -> Outcome<Vec<Tensor>>,
) -> TestCaseResult {
    let problem = Problem { engine, device, inputs, function: &function };
    let point: Point = inputs.iter().map(Input::values).collect();
    problem.check_gradient(&point)?;
    problem.check_curvature(&point)
}

impl Problem<'_> {
    fn check_gradient(&self, point: &Point) -> TestCaseResult {
        let gradient = self.gradient(point)?;
        let mut expected = zeros_like(point);
        for input in (0..point.len()).filter(|&input| self.inputs[input].wants_gradient) {
            for (element, slope) in expected[input].iter_mut().enumerate() {
                let mut axis = zeros_like(point);
                axis[input][element] = 1.0;
                let loss = |step| -> Outcome<f64> {
                    Ok(self.loss(&moved(point, &axis, step))?.1.to_vec()?[0])
                };
                *slope = (loss(STEP)? - loss(-STEP)?) / (2.0 * STEP);
            }
        }
        agree("the gradient", &gradient, &expected.concat())
    }

    /// The Hessian times a direction is the change of the gradient along it.
    fn check_curvature(&self, point: &Point) -> TestCaseResult {
        let mut direction = zeros_like(point);
        let (leaves, loss) = self.loss(point)?;
        backward(&loss, BackwardOptions::default().create_graph(true))?;
        agree("the gradient with a graph", &collected(&leaves)?, &self.gradient(point)?)?;

        let mut slope = self.engine.tensor(&[0.0_f64], &[], Device::Cpu)?;
        for (index, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.requires_grad()) {
            direction[index] = numbers(index as u64, point[index].len());
            if let Some(gradient) = leaf.grad() {
                slope = slope.add(&self.weighted(&gradient, &direction[index])?)?;
            }
            leaf.zero_grad();
        }
        backward(&slope, BackwardOptions::default())?;

        let ahead = self.gradient(&moved(point, &direction, STEP))?;
        let behind = self.gradient(&moved(point, &direction, -STEP))?;
        let expected: Vec<_> = ahead
            .iter()
            .zip(behind)
            .map(|(ahead, behind)| (ahead - behind) / (2.0 * STEP))
            .collect();
        agree("the second derivative", &collected(&leaves)?, &expected)
    }

    fn gradient(&self, point: &Point) -> Outcome<Vec<f64>> {
        let (leaves, loss) = self.loss(point)?;
        backward(&loss, BackwardOptions::default())?;
        collected(&leaves)
    }

    /// Each element has a weight of its own, so that a gradient in the wrong place shows. The loss
    /// is quadratic, so that the backward of a linear operation is differentiated too.
    fn loss(&self, point: &Point) -> Outcome<(Vec<Tensor>, Tensor)> {
        let mut leaves = Vec::new();
        for (input, values) in self.inputs.iter().zip(point) {
            let tensor = input.holding(values, self.engine, self.device)?;
            leaves.push(if input.wants_gradient { tensor.requiring_grad()? } else { tensor });
        }
        let mut loss = self.engine.tensor(&[0.0_f64], &[], Device::Cpu)?;
        for (index, output) in (self.function)(&leaves)?.iter().enumerate() {
            let weights = numbers(100 + index as u64, output.shape().iter().product());
            loss = loss.add(&self.weighted(&output.add(1.0)?.mul(output)?, &weights)?)?;
        }
        Ok((leaves, loss))
    }

    fn weighted(&self, tensor: &Tensor, weights: &[f64]) -> Outcome<Tensor> {
        let weights = self.engine.tensor(weights, tensor.shape(), tensor.device())?;
        Ok(tensor.mul(&weights)?.sum()?.to(Device::Cpu)?)
    }
}

/// A root with no history leaves every gradient zero, and the differences must then say so too.
fn backward(root: &Tensor, options: BackwardOptions) -> TestCaseResult {
    if root.requires_grad() {
        root.backward_with(options)?;
    }
    Ok(())
}

fn collected(leaves: &[Tensor]) -> Outcome<Vec<f64>> {
    let mut all = Vec::new();
    for leaf in leaves {
        let Some(gradient) = leaf.grad() else {
            all.resize(all.len() + leaf.shape().iter().product::<usize>(), 0.0);
            continue;
        };
        prop_assert_eq!((gradient.shape(), gradient.device()), (leaf.shape(), leaf.device()));
        all.extend(gradient.to_vec::<f64>()?);
    }
    Ok(all)
}

fn zeros_like(point: &Point) -> Point {
    point.iter().map(|values| vec![0.0; values.len()]).collect()
}

fn moved(point: &Point, direction: &Point, step: f64) -> Point {
    let pairs = point.iter().zip(direction);
    pairs.map(|(from, by)| from.iter().zip(by).map(|(x, v)| x + step * v).collect()).collect()
}

fn agree(what: &str, actual: &[f64], expected: &[f64]) -> TestCaseResult {
    let scale = expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
    let is_close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= ERROR_MAX * scale);
    prop_assert!(is_close, "{what} is {actual:?}, and should be {expected:?}");
    Ok(())
}

#[test]
#[should_panic(expected = "the gradient is")]
fn a_wrong_gradient_is_caught() {
    crate::inputs::for_all(32, crate::inputs::input(0), |engine, device, x| {
        check_derivatives(engine, device, &[x], |x| Ok(vec![x[0].mul(&x[0].detach())?]))
    });
}

#[test]
#[should_panic(expected = "the second derivative is")]
fn a_right_gradient_with_a_wrong_derivative_is_caught() {
    crate::inputs::for_all(32, crate::inputs::input(0), |engine, device, x| {
        // The tangent of x² has its value and its slope, and no curvature.
        check_derivatives(engine, device, &[x], |x| {
            let at = x[0].detach();
            Ok(vec![x[0].mul(2.0)?.sub(&at)?.mul(&at)?])
        })
    });
}
