//! A training loop on candle's CUDA back end, which `ci/outside-cuda` runs under `leakgate exec`.
//!
//! The simulator skips candle's kernels, so nothing here may depend on a value.

use std::process::ExitCode;

use candle_core::{DType, Device, Result, Tensor, Var};

const STEPS: usize = 300;
const BATCH: usize = 32;
const FEATURES: usize = 64;
const HIDDEN: usize = 128;
const OUTPUTS: usize = 8;
const LEARNING_RATE: f64 = 0.05;

/// What the loop does with each step's loss.
struct Habits {
    /// Reading is the loop's only synchronisation.
    reads_loss: bool,
    /// A loss holds its graph, and so every activation of its step.
    keeps_loss: bool,
}

struct Linear {
    weights: Var,
    bias: Var,
}

impl Linear {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weights: Var::randn(0_f32, 0.1, (inputs, outputs), device)?,
            bias: Var::zeros(outputs, DType::F32, device)?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.matmul(&self.weights)?.broadcast_add(&self.bias)
    }
}

/// Fits a two-layer MLP to a fixed teacher by SGD.
struct Trainer {
    teacher: Tensor,
    hidden: Linear,
    output: Linear,
}

impl Trainer {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            teacher: Tensor::randn(0_f32, 0.2, (FEATURES, OUTPUTS), device)?,
            hidden: Linear::new(FEATURES, HIDDEN, device)?,
            output: Linear::new(HIDDEN, OUTPUTS, device)?,
        })
    }

    /// Returns the loss, with its graph.
    fn step(&self) -> Result<Tensor> {
        let input = Tensor::randn(0_f32, 1.0, (BATCH, FEATURES), self.teacher.device())?;
        let target = input.matmul(&self.teacher)?.tanh()?;
        let prediction = self.output.forward(&self.hidden.forward(&input)?.relu()?)?;
        let loss = (prediction - target)?.sqr()?.mean_all()?;
        let gradients = loss.backward()?;
        for layer in [&self.hidden, &self.output] {
            for parameter in [&layer.weights, &layer.bias] {
                let gradient = gradients.get(parameter).expect("the loss uses every parameter");
                parameter.set(&parameter.sub(&(gradient * LEARNING_RATE)?)?)?;
            }
        }
        Ok(loss)
    }
}

fn train(habits: Habits) -> Result<()> {
    let trainer = Trainer::new(&Device::new_cuda(0)?)?;
    let mut kept_losses = Vec::new();
    for _ in 0..STEPS {
        let loss = trainer.step()?;
        if habits.reads_loss {
            loss.to_scalar::<f32>()?;
        }
        if habits.keeps_loss {
            kept_losses.push(loss);
        }
    }
    println!("trained for {STEPS} steps and kept {} losses", kept_losses.len());
    Ok(())
}

fn main() -> ExitCode {
    let habits = match std::env::args().nth(1).as_deref() {
        Some("steady") => Habits { reads_loss: true, keeps_loss: false },
        Some("keeps-loss") => Habits { reads_loss: true, keeps_loss: true },
        Some("keeps-loss-unread") => Habits { reads_loss: false, keeps_loss: true },
        _ => {
            eprintln!("error: expected `steady`, `keeps-loss` or `keeps-loss-unread`");
            return ExitCode::from(2);
        }
    };
    match train(habits) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            // Not 1, which is what `leakgate exec` gives for a finding.
            ExitCode::from(3)
        }
    }
}
