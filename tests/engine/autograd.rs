//! What backward keeps, releases and adds up.

use leakgate::engine::{BackwardOptions, Device, Engine, Result, Tensor, no_grad};

fn leaf(engine: &Engine) -> Result<Tensor> {
    engine.tensor(&[1.0_f32, 2.0], &[2], Device::Cuda(0))?.requiring_grad()
}

fn gradient(leaf: &Tensor) -> Result<Vec<f32>> {
    leaf.grad().expect("backward reached the leaf").to_vec()
}

fn blocks(engine: &Engine) -> Result<usize> {
    Ok(engine.memory_stats(0)?.all.allocation.current)
}

#[test]
fn gradients_add_up_until_they_are_cleared() -> Result<()> {
    let x = leaf(&Engine::new())?;
    let y = x.mul(&x)?.sum()?;
    y.backward_with(BackwardOptions::default().retain_graph(true))?;
    y.backward()?;
    assert_eq!(gradient(&x)?, [4.0, 8.0]);
    x.zero_grad();
    assert!(x.grad().is_none());
    x.sum()?.backward()?;
    assert_eq!(gradient(&x)?, [1.0, 1.0]);
    Ok(())
}

#[test]
fn two_leaves_never_share_the_memory_of_a_gradient() -> Result<()> {
    let engine = Engine::new();
    let (a, b) = (leaf(&engine)?, leaf(&engine)?);
    a.add(&b)?.mul(3.0)?.sum()?.backward()?;
    a.sum()?.backward()?;
    assert_eq!((gradient(&a)?, gradient(&b)?), (vec![4.0; 2], vec![3.0; 2]));
    Ok(())
}

#[test]
fn derivatives_go_past_the_second_order() -> Result<()> {
    let x = leaf(&Engine::new())?;
    let mut y = x.mul(&x)?.mul(&x)?.mul(&x)?;
    for expected in [[4.0, 32.0], [12.0, 48.0], [24.0, 48.0], [24.0, 24.0]] {
        x.zero_grad();
        y.sum()?.backward_with(BackwardOptions::default().create_graph(true))?;
        assert_eq!(gradient(&x)?, expected);
        y = x.grad().unwrap();
    }
    Ok(())
}

#[test]
fn backward_releases_what_was_saved_unless_the_graph_is_retained() -> Result<()> {
    let engine = Engine::new();
    let x = leaf(&engine)?;
    let y = x.exp()?.tanh()?.sum()?;
    assert_eq!(blocks(&engine)?, 4, "x, y, and the outputs of exp and tanh");
    y.backward_with(BackwardOptions::default().retain_graph(true))?;
    assert_eq!(blocks(&engine)?, 5, "those, and the gradient");
    y.backward()?;
    assert_eq!(blocks(&engine)?, 3, "x, y and the gradient");
    Ok(())
}

#[test]
fn an_operand_that_no_gradient_needs_is_not_saved() -> Result<()> {
    let engine = Engine::new();
    let (x, mask) = (leaf(&engine)?, engine.ones(&[2], Device::Cuda(0))?);
    let _y = x.add(1.0)?.mul(&mask)?;
    assert_eq!(blocks(&engine)?, 3, "x, the mask and y");
    Ok(())
}

#[test]
fn the_peak_of_backward_does_not_depend_on_the_length_of_the_chain() -> Result<()> {
    let peak = |length| {
        let engine = Engine::new();
        let x = leaf(&engine)?;
        (0..length).try_fold(x.clone(), |y, _| y.mul(0.5))?.sum()?.backward()?;
        engine.memory_stats(0).map(|stats| stats.all.allocation.peak)
    };
    assert_eq!(peak(100)?, peak(4)?);
    Ok(())
}

#[test]
fn a_backward_that_is_refused_changes_nothing() -> Result<()> {
    let engine = Engine::new();
    let (a, b) = (leaf(&engine)?, leaf(&engine)?);
    let (stale, sound) = (a.exp()?, b.mul(&b)?);
    let both = stale.add(&sound)?.sum()?;
    no_grad(|| stale.add_(1.0))?;
    assert!(both.backward().unwrap_err().to_string().ends_with("changed in place"));
    assert!(a.grad().is_none() && b.grad().is_none());
    sound.sum()?.backward()?;
    assert_eq!(gradient(&b)?, [2.0, 4.0]);
    Ok(())
}

#[test]
fn no_grad_nests_and_ends_with_a_panic() -> Result<()> {
    let x = leaf(&Engine::new())?;
    let inside = no_grad(|| no_grad(|| x.exp()).and(x.exp()))?;
    assert!(!inside.requires_grad());
    assert!(std::panic::catch_unwind(|| no_grad(|| panic!("on purpose"))).is_err());
    assert!(x.exp()?.requires_grad());
    Ok(())
}

#[test]
fn threads_add_to_one_leaf() -> Result<()> {
    let engine = Engine::new();
    for device in [Device::Cpu, Device::Cuda(0)] {
        let x = engine.tensor(&[1.0_f32, 2.0], &[2], device)?.requiring_grad()?;
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..250).try_for_each(|_| x.mul(&x)?.sum()?.backward()).unwrap());
            }
        });
        assert_eq!(gradient(&x)?, [2000.0, 4000.0], "on {device}");
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
