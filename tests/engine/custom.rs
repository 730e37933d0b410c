//! Custom functions.

use std::slice;

use leakgate::engine::{
    Device, Engine, Result, Tensor, Unpack, custom_function, no_grad, with_saved_tensor_hooks,
};

use crate::extensions::{GPU, assert_equivalent, blocks, gradient, leaf, refused};

/// `x · exp(x)`, which saves its input and then its output.
pub fn times_exp(x: &Tensor) -> Result<Tensor> {
    custom_function(
        slice::from_ref(x),
        |context, inputs| {
            let output = inputs[0].exp()?.mul(&inputs[0])?;
            assert!(!output.requires_grad());
            context.save(&inputs[0]);
            context.save(&output);
            Ok(output)
        },
        |g, saved| Ok(vec![Some(saved[0].exp()?.add(&saved[1])?.mul(g)?)]),
    )
}

#[test]
fn a_custom_function_has_the_derivatives_of_its_plain_form() -> Result<()> {
    assert_equivalent(times_exp, |x| x.exp()?.mul(x))?;
    assert_equivalent(
        |x| times_exp(&x.tanh()?)?.mul(x),
        |x| x.tanh()?.exp()?.mul(&x.tanh()?)?.mul(x),
    )
}

#[test]
fn saved_tensors_live_until_backward_or_the_graph_ends() -> Result<()> {
    let engine = Engine::new();
    let x = leaf(&engine, GPU)?;
    let loss = || times_exp(&x.add(1.0)?)?.sum();
    drop(loss()?);
    assert_eq!(blocks(&engine), 1);
    let y = loss()?;
    assert_eq!(blocks(&engine), 4);
    y.backward()?;
    x.zero_grad();
    assert_eq!(blocks(&engine), 2);
    refused(y.backward(), "released");
    Ok(())
}

#[test]
fn nothing_is_saved_unless_an_input_needs_a_gradient() -> Result<()> {
    let x = leaf(&Engine::new(), GPU)?;
    let never = |_| -> Result<Unpack> { panic!("a tensor was saved") };
    for y in with_saved_tensor_hooks(never, || [times_exp(&x.detach()), no_grad(|| times_exp(&x))])
    {
        assert!(!y?.requires_grad());
    }
    Ok(())
}

#[test]
fn a_saved_tensor_that_has_changed_is_refused() -> Result<()> {
    let y = times_exp(&leaf(&Engine::new(), GPU)?)?;
    y.add_(1.0)?;
    refused(y.sum()?.backward(), "changed in place");
    Ok(())
}

#[test]
fn none_means_zeros_and_wrong_gradients_are_refused() -> Result<()> {
    let x = leaf(&Engine::new(), GPU)?;
    let through = |backward: fn(&Tensor) -> Result<Vec<Option<Tensor>>>| {
        let identity = |_: &_, inputs: &[Tensor]| Ok(inputs[0].clone());
        custom_function(slice::from_ref(&x), identity, move |g, _| backward(g))?.sum()?.backward()
    };
    refused(through(|_| Ok(vec![])), "0 gradients for 1 inputs");
    refused(through(|g| Ok(vec![Some(g.sum()?)])), "gave [] of f64");
    refused(through(|g| Ok(vec![Some(g.to(Device::Cpu)?)])), "of f64 on cpu");
    refused(through(|_| Ok(vec![Some(leaf(&Engine::new(), GPU)?)])), "another engine");
    assert!(x.grad().is_none());
    through(|_| Ok(vec![None]))?;
    assert_eq!(gradient(&x)?, [0.0; 4]);
    Ok(())
}
