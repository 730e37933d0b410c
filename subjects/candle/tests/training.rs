//! A training loop on candle, as its users write one.

use candle_core::{DType, Device, Result, Tensor, Var};
use leakgate::{Kind, Resource};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const BATCH: usize = 8;
const FEATURES: usize = 16;

/// Fits `tanh(x · weights)` to a fixed teacher by SGD.
struct Trainer {
    teacher: Tensor,
    weights: Var,
}

impl Trainer {
    fn new() -> Result<Self> {
        Ok(Self {
            teacher: Tensor::randn(0_f32, 0.2, (FEATURES, 4), &Device::Cpu)?,
            weights: Var::zeros((FEATURES, 4), DType::F32, &Device::Cpu)?,
        })
    }

    /// Returns the loss, with its graph.
    fn step(&self) -> Result<Tensor> {
        let x = Tensor::randn(0_f32, 1.0, (BATCH, FEATURES), &Device::Cpu)?;
        let target = x.matmul(&self.teacher)?.tanh()?;
        let loss = (x.matmul(&self.weights)?.tanh()? - target)?.sqr()?.mean_all()?;
        let gradients = loss.backward()?;
        let gradient = gradients.get(&self.weights).expect("the loss depends on the weights");
        self.weights.set(&self.weights.sub(&(gradient * 0.1)?)?)?;
        Ok(loss)
    }
}

#[leakgate::test]
fn an_sgd_loop_is_steady() -> Result<()> {
    let trainer = Trainer::new()?;
    let first_loss: f32 = trainer.step()?.to_scalar()?;
    leakgate::assert_steady(|| drop(trainer.step().unwrap()));
    assert!(trainer.step()?.to_scalar::<f32>()? < first_loss / 10.0);
    Ok(())
}

#[leakgate::test]
fn a_running_total_of_detached_losses_is_steady() -> Result<()> {
    let trainer = Trainer::new()?;
    let mut total = Tensor::zeros((), DType::F32, &Device::Cpu)?;
    leakgate::assert_steady(|| total = (&total + trainer.step().unwrap().detach()).unwrap());
    Ok(())
}

#[leakgate::test]
fn a_running_total_with_no_detach_is_growth() -> Result<()> {
    let trainer = Trainer::new()?;
    let mut total = Tensor::zeros((), DType::F32, &Device::Cpu)?;
    // Growth takes all 16,384 passes, and on a busy machine those take over a minute.
    let check = leakgate::Check::new().max_time(std::time::Duration::from_secs(600));
    let line_of_total = line!() + 1;
    let report = check.run(|_| total = (&total + trainer.step().unwrap()).unwrap());
    // candle drops a graph by recursion, and this one is too deep for the stack.
    std::mem::forget(total);
    println!("{report}");

    let [finding] = report.findings() else { panic!("expected one finding") };
    assert_eq!((finding.kind, &finding.resource), (Kind::Growth, &Resource::RustHeap));
    let input_bytes = (BATCH * FEATURES * size_of::<f32>()) as f64;
    assert!(finding.bytes_per_pass.is_some_and(|bytes| bytes > input_bytes));
    let holder = finding.holder.as_deref().unwrap_or("");
    assert!(holder.ends_with("a_running_total_with_no_detach_is_growth"));
    let text = report.to_string();
    let first_hop = text.lines().skip_while(|line| !line.contains("held by:")).nth(1).unwrap();
    assert!(first_hop.contains(&format!("tests/training.rs:{line_of_total}, through")));
    Ok(())
}
