//! Checkpoints.

use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use leakgate::engine::{Engine, Result, Tensor, checkpoint, no_grad, with_saved_tensor_hooks};

use crate::custom::times_exp;
use crate::extensions::{GPU, assert_equivalent, blocks, leaf, refused, retaining};

fn checkpointed(
    x: &Tensor,
    segment: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    Ok(checkpoint(slice::from_ref(x), move |inputs| Ok(vec![segment(&inputs[0])?]))?.remove(0))
}

fn layer(x: &Tensor) -> Result<Tensor> {
    let hidden = x.matmul(x)?.mul(0.25)?;
    hidden.narrow(0, 0, 1)?.exp_()?;
    times_exp(&hidden.tanh()?)
}

#[test]
fn a_checkpoint_has_the_derivatives_of_its_segment() -> Result<()> {
    assert_equivalent(|x| checkpointed(x, layer), layer)?;
    let twice = |x: &Tensor| layer(&layer(x)?);
    assert_equivalent(|x| checkpointed(&checkpointed(x, layer)?, layer), twice)?;
    assert_equivalent(|x| checkpointed(x, |x| layer(&checkpointed(x, layer)?)), twice)
}

#[test]
fn a_graph_keeps_only_the_inputs_and_backward_leaves_nothing_more() -> Result<()> {
    let engine = Engine::new();
    let x = leaf(&engine, GPU)?;
    let segment = || checkpointed(&x.add(1.0)?, layer);
    let y = with_saved_tensor_hooks(|_| panic!("outer hooks ran"), segment)?.sum()?;
    assert_eq!(blocks(&engine), 3);
    y.backward_with(retaining())?;
    x.zero_grad();
    assert_eq!(blocks(&engine), 3);
    y.backward()?;
    x.zero_grad();
    assert_eq!(blocks(&engine), 2);
    refused(y.backward(), "released");
    Ok(())
}

#[test]
fn the_second_run_stops_early_and_keeps_only_what_is_needed() -> Result<()> {
    let (engine, finished) = (Engine::new(), Arc::new(AtomicUsize::new(0)));
    let (x, counter) = (leaf(&engine, GPU)?, finished.clone());
    let outputs = checkpoint(slice::from_ref(&x), move |inputs| {
        let outputs = vec![inputs[0].exp()?, inputs[0].tanh()?, inputs[0].relu()?];
        counter.fetch_add(1, SeqCst);
        Ok(outputs)
    })?;
    let y = outputs[1].sum()?;
    y.backward()?;
    x.zero_grad();
    assert_eq!((finished.load(SeqCst), blocks(&engine)), (1, 5));
    drop((x, y, outputs));
    assert_eq!(blocks(&engine), 0);
    Ok(())
}

#[test]
fn backward_lets_go_of_each_checkpoint_before_the_next() -> Result<()> {
    let (engine, seen) = (Engine::new(), Arc::new(Mutex::new(Vec::new())));
    let x = leaf(&engine, GPU)?;
    let mut y = x.add(0.0)?;
    for _ in 0..3 {
        let (engine, seen) = (engine.clone(), seen.clone());
        y.register_hook(move |g| {
            seen.lock().unwrap().push(blocks(&engine));
            Ok(g.clone())
        })?;
        y = checkpointed(&y, |x| x.tanh()?.tanh()?.tanh())?;
    }
    y = y.sum()?;
    y.backward()?;
    // The leaf, the loss, the gradient, and the inputs of the checkpoints still to come.
    assert_eq!(*seen.lock().unwrap(), [5, 4, 3]);
    Ok(())
}

#[test]
fn a_changed_input_is_refused_before_anything_is_released() -> Result<()> {
    let engine = Engine::new();
    let x = leaf(&engine, GPU)?;
    let y = checkpointed(&x, layer)?.exp()?.sum()?;
    no_grad(|| x.add_(1.0))?;
    let before = blocks(&engine);
    refused(y.backward(), "changed in place");
    assert_eq!((blocks(&engine), x.grad().is_some()), (before, false));
    Ok(())
}

#[test]
fn a_segment_that_changes_its_mind_is_refused_and_leaves_nothing() -> Result<()> {
    type Segment = fn(&Tensor) -> Result<Tensor>;
    let second_runs: [(Segment, &str); 3] = [
        (|x| x.exp(), "saved fewer tensors"),
        (|x| x.exp()?.sum()?.exp(), "second run gave []"),
        (|x| x.exp()?.narrow(5, 0, 0), "no dimension 5"),
    ];
    for (second_run, words) in second_runs {
        let (engine, runs) = (Engine::new(), AtomicUsize::new(0));
        let x = leaf(&engine, GPU)?;
        let segment = move |x: &Tensor| match runs.fetch_add(1, SeqCst) {
            0 => x.exp()?.exp(),
            _ => second_run(x),
        };
        let y = checkpointed(&x, segment)?.sum()?;
        refused(y.backward_with(retaining()), words);
        assert_eq!(blocks(&engine), 2);
    }
    Ok(())
}

#[test]
fn under_no_grad_the_segment_is_only_called() -> Result<()> {
    let engine = Engine::new();
    let y = no_grad(|| checkpointed(&leaf(&engine, GPU)?, layer))?;
    assert_eq!((y.requires_grad(), blocks(&engine)), (false, 1));
    Ok(())
}
