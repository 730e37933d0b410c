//! What the tests of hooks, custom functions and checkpoints share.

use std::fmt::Debug;

use leakgate::engine::{BackwardOptions, Device, Engine, Result, Tensor};

pub const GPU: Device = Device::Cuda(0);

pub fn leaf(engine: &Engine, device: Device) -> Result<Tensor> {
    engine.tensor(&[0.5, -1.0, 0.25, 2.0], &[2, 2], device)?.requiring_grad()
}

pub fn gradient(leaf: &Tensor) -> Result<Vec<f64>> {
    leaf.grad().expect("backward reached the leaf").to_vec()
}

/// The blocks that tensors hold on the first GPU.
pub fn blocks(engine: &Engine) -> usize {
    engine.memory_stats(0).unwrap().all.allocation.current
}

pub fn retaining() -> BackwardOptions {
    BackwardOptions::default().retain_graph(true)
}

#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "{message}");
}

/// Holds two functions of a leaf to the same values, and first and second derivatives.
pub fn assert_equivalent(
    tested: impl Fn(&Tensor) -> Result<Tensor>,
    plain: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    for device in [Device::Cpu, GPU] {
        let (got, expected) = (derivatives(device, &tested)?, derivatives(device, &plain)?);
        assert_eq!(got.len(), expected.len());
        let are_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-11 * b.abs().max(1.0);
        assert!(got.iter().zip(&expected).all(are_close), "{got:?} is not {expected:?}");
    }
    Ok(())
}

fn derivatives(device: Device, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<f64>> {
    let engine = Engine::new();
    let x = leaf(&engine, device)?;
    function(&x)?.sum()?.backward()?;
    let without_graph = gradient(&x)?;
    x.zero_grad();
    let y = function(&x)?;
    y.sum()?.backward_with(BackwardOptions::default().create_graph(true))?;
    let first = x.grad().unwrap();
    x.zero_grad();
    first.mul(&first)?.sum()?.backward()?;
    let all = [y.to_vec()?, without_graph, first.to_vec()?, gradient(&x)?].concat();
    drop((x, y, first));
    assert_eq!((blocks(&engine), engine.device_fault()), (0, None));
    Ok(all)
}
