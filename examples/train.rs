//! Trains a small MLP across two simulated GPUs, from a loader that prefetches into pinned memory,
//! and checks that it does so in constant memory.
//!
//! It fails unless the loss falls, the memory is steady and the devices saw no fault.

use std::error::Error;
use std::process::ExitCode;

use leakgate::Check;
use leakgate::engine::{
    self, Batches, Device, Engine, Loader, LoaderOptions, Nested, Tensor, broadcast, gather,
    no_grad, scatter,
};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const GPUS: [Device; 2] = [Device::Cuda(0), Device::Cuda(1)];
const ROWS: usize = 32;
const FEATURES: usize = 4;
const HIDDEN: usize = 16;
const BATCHES: usize = 16;
const LEARNING_RATE: f64 = 0.05;

/// Random rows, and a target that no linear model can fit.
fn loader(engine: &Engine) -> engine::Result<Loader> {
    // Drawn here, since the order in which workers would draw differs from run to run.
    let inputs = engine.randn(&[BATCHES * ROWS, FEATURES], Device::Cpu)?;
    let options = LoaderOptions::default().workers(2).prefetch(2).pin_memory(true).persistent(true);
    Ok(Loader::new(engine, BATCHES, options, move |index| {
        let x = inputs.narrow(0, index * ROWS, ROWS)?;
        let y = x.narrow(1, 0, 1)?.mul(&x.narrow(1, 1, 1)?)?.tanh()?;
        Ok(vec![x, y])
    }))
}

struct Trainer {
    /// The weights and the bias of each of two layers, on the first GPU.
    parameters: [Tensor; 4],
    loader: Loader,
    epoch: Batches,
}

impl Trainer {
    fn new(engine: &Engine) -> engine::Result<Self> {
        let weights = |inputs: usize, outputs| {
            engine.randn(&[inputs, outputs], GPUS[0])?.div((inputs as f64).sqrt())?.requiring_grad()
        };
        let bias = |outputs| engine.zeros(&[outputs], GPUS[0])?.requiring_grad();
        let parameters = [weights(FEATURES, HIDDEN)?, bias(HIDDEN)?, weights(HIDDEN, 1)?, bias(1)?];
        let loader = loader(engine)?;
        Ok(Self { parameters, epoch: loader.iter()?, loader })
    }

    fn next_batch(&mut self) -> engine::Result<Vec<Tensor>> {
        self.epoch.next().unwrap_or_else(|| {
            self.epoch = self.loader.iter()?;
            self.epoch.next().expect("an epoch has batches")
        })
    }

    /// Each GPU takes half the rows, with its own copy of the parameters.
    fn predict(&self, x: Tensor) -> engine::Result<Tensor> {
        let copies = self.parameters.iter().map(|parameter| broadcast(parameter, &GPUS));
        let copies = copies.collect::<engine::Result<Vec<_>>>()?;
        let mut outputs = Vec::new();
        for (gpu, rows) in scatter(&Nested::Tensor(x), &GPUS)?.into_iter().enumerate() {
            let [w1, b1, w2, b2] = [0, 1, 2, 3].map(|parameter| &copies[parameter][gpu]);
            let hidden = tensor(rows).matmul(w1)?.add(b1)?.relu()?;
            outputs.push(Nested::Tensor(hidden.matmul(w2)?.add(b2)?));
        }
        gather(&outputs, GPUS[0]).map(tensor)
    }

    /// One step of gradient descent. Returns the loss before it.
    fn step(&mut self) -> engine::Result<f32> {
        let [x, y] = self.next_batch()?.try_into().expect("a batch is inputs and targets");
        // SAFETY: nothing changes a batch.
        let y = unsafe { y.to_non_blocking(GPUS[0]) }?;
        let error = self.predict(x)?.sub(&y)?;
        let loss = error.mul(&error)?.mean()?;
        loss.backward()?;
        for parameter in &self.parameters {
            let gradient = parameter.grad().expect("the loss depends on every parameter");
            no_grad(|| parameter.add_(&gradient.mul(-LEARNING_RATE)?))?;
            parameter.zero_grad();
        }
        Ok(loss.to_vec()?[0])
    }

    fn mean_loss_of_an_epoch(&mut self) -> engine::Result<f32> {
        (0..BATCHES).map(|_| self.step().map(|loss| loss / BATCHES as f32)).sum()
    }
}

fn tensor(value: Nested) -> Tensor {
    match value {
        Nested::Tensor(tensor) => tensor,
        other => unreachable!("a tensor was scattered or gathered, and came back as {other:?}"),
    }
}

fn train() -> Result<(), Box<dyn Error>> {
    let engine = Engine::new();
    let mut trainer = Trainer::new(&engine)?;

    let first = trainer.mean_loss_of_an_epoch()?;
    let report = Check::new().settle(|| engine.settle().expect("the devices settle")).run(|_| {
        trainer.step().expect("a step succeeds");
    });
    let last = trainer.mean_loss_of_an_epoch()?;
    println!("the loss went from {first:.4} to {last:.4}\n{report}");

    // The output layer alone would make the loss fall a little.
    let has_learned = last < first / 10.0;
    match engine.device_fault() {
        Some(fault) => Err(format!("a device saw a fault: {fault}").into()),
        None if !report.is_clean() => Err("the memory is not steady".into()),
        None if !has_learned => Err("the loss did not fall to a tenth".into()),
        None => Ok(()),
    }
}

fn main() -> ExitCode {
    match train() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[leakgate::test]
fn the_loss_falls_in_constant_memory() {
    assert_eq!(main(), ExitCode::SUCCESS);
}
