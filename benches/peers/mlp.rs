//! One step of SGD on an MLP, beside candle and burn. `RAYON_NUM_THREADS=1` gives each one thread.

use criterion::{Criterion, criterion_group, criterion_main};

const BATCH: usize = 64;
const WIDTHS: [usize; 4] = [256, 256, 256, 10];
const RATE: f64 = 0.01;

struct Matrix {
    shape: [usize; 2],
    values: Vec<f32>,
}

impl Matrix {
    /// The same small numbers for each library.
    fn new(rows: usize, columns: usize) -> Self {
        let value = |index: usize| (index as f32 * 0.37 + (index % 7) as f32).sin() / 16.0;
        Self { shape: [rows, columns], values: (0..rows * columns).map(value).collect() }
    }
}

struct Problem {
    inputs: Matrix,
    targets: Matrix,
    /// The weights and the bias of each layer.
    layers: Vec<[Matrix; 2]>,
}

impl Problem {
    fn new() -> Self {
        let layer = |sizes: &[usize]| [Matrix::new(sizes[0], sizes[1]), Matrix::new(1, sizes[1])];
        Self {
            inputs: Matrix::new(BATCH, WIDTHS[0]),
            targets: Matrix::new(BATCH, WIDTHS[3]),
            layers: WIDTHS.windows(2).map(layer).collect(),
        }
    }

    fn load<T, P>(
        &self,
        tensor: impl Fn(&Matrix) -> T,
        parameter: impl Fn(T) -> P,
    ) -> (T, T, Vec<[P; 2]>) {
        let layer = |layer: &[Matrix; 2]| layer.each_ref().map(|it| parameter(tensor(it)));
        (tensor(&self.inputs), tensor(&self.targets), self.layers.iter().map(layer).collect())
    }
}

/// Takes a step and gives its loss.
type Step = Box<dyn FnMut() -> f32>;

fn on_leakgate(problem: &Problem) -> Step {
    use leakgate::engine::{Device, Engine, Result, no_grad};
    let engine = Engine::new();
    let (inputs, targets, layers) = problem.load(
        |it| engine.tensor(&it.values, &it.shape, Device::Cpu).unwrap(),
        |it| it.requiring_grad().unwrap(),
    );
    let step = move || -> Result<f32> {
        let mut x = inputs.clone();
        for (depth, [weights, bias]) in layers.iter().enumerate() {
            x = if depth == 0 { x } else { x.relu()? }.matmul(weights)?.add(bias)?;
        }
        let error = x.sub(&targets)?;
        let loss = error.mul(&error)?.mean()?;
        loss.backward()?;
        for parameter in layers.iter().flatten() {
            no_grad(|| parameter.add_(&parameter.grad().unwrap().mul(-RATE)?))?;
            parameter.zero_grad();
        }
        Ok(loss.to_vec()?[0])
    };
    Box::new(move || step().unwrap())
}

fn on_candle(problem: &Problem) -> Step {
    use candle_core::{Device, Result, Tensor, Var};
    let (inputs, targets, layers) = problem.load(
        |it| Tensor::from_slice(&it.values, &it.shape[..], &Device::Cpu).unwrap(),
        |it| Var::from_tensor(&it).unwrap(),
    );
    let step = move || -> Result<f32> {
        let mut x = inputs.clone();
        for (depth, [weights, bias]) in layers.iter().enumerate() {
            x = if depth == 0 { x } else { x.relu()? }.matmul(weights)?.broadcast_add(bias)?;
        }
        let error = (x - &targets)?;
        let loss = (&error * &error)?.mean_all()?;
        let gradients = loss.backward()?;
        for parameter in layers.iter().flatten() {
            parameter.set(&parameter.sub(&(gradients.get(parameter).unwrap() * RATE)?)?)?;
        }
        loss.to_scalar()
    };
    Box::new(move || step().unwrap())
}

fn on_burn(problem: &Problem) -> Step {
    use burn_tensor::{Device, Tensor, TensorData, activation::relu};
    let (inputs, targets, mut layers) = problem.load(
        |it| Tensor::<2>::from_data(TensorData::new(it.values.clone(), it.shape), &Device::flex()),
        |it| it,
    );
    let (inputs, targets) = (inputs.autodiff(), targets.autodiff());
    Box::new(move || {
        let leaves = layers.drain(..).map(|layer| layer.map(|it| it.autodiff().require_grad()));
        let (leaves, mut x) = (Vec::from_iter(leaves), inputs.clone());
        for (depth, [weights, bias]) in leaves.iter().cloned().enumerate() {
            x = if depth == 0 { x } else { relu(x) }.matmul(weights).add(bias);
        }
        let error = x.sub(targets.clone());
        let loss = error.clone().mul(error).mean();
        let mut gradients = loss.backward();
        layers.extend(leaves.into_iter().map(|layer| {
            layer.map(|leaf| {
                let gradient = leaf.grad_remove(&mut gradients).unwrap();
                leaf.inner().sub(gradient.mul_scalar(RATE))
            })
        }));
        loss.to_data().iter().next().unwrap()
    })
}

fn mlp(criterion: &mut Criterion) {
    let problem = Problem::new();
    let mut sides = [
        ("candle", on_candle(&problem)),
        ("leakgate", on_leakgate(&problem)),
        ("burn", on_burn(&problem)),
    ];
    // They must be doing the same work.
    let falls = sides.each_mut().map(|(_, step)| step() - (0..20).fold(0.0, |_, _| step()));
    assert!(falls.iter().all(|fall| *fall > 0.0 && (fall / falls[0] - 1.0).abs() < 0.01));
    let mut group = criterion.benchmark_group("mlp");
    for (side, step) in &mut sides {
        group.bench_function(*side, |timer| timer.iter(&mut *step));
    }
}

criterion_group!(benches, mlp);
criterion_main!(benches);
