//! Gradient hooks and saved-tensor hooks.

use std::sync::{Arc, Mutex};

use leakgate::engine::{
    BackwardOptions, Device, Engine, Result, Tensor, Unpack, no_grad, with_saved_tensor_hooks,
};

use crate::extensions::{GPU, assert_equivalent, blocks, gradient, leaf, refused, retaining};

#[test]
fn hooks_map_the_total_in_order_until_they_are_removed() -> Result<()> {
    let engine = Engine::new();
    for is_on_leaf in [true, false] {
        let x = leaf(&engine, GPU)?;
        let hooked = if is_on_leaf { x.clone() } else { x.add(0.0)? };
        let first = hooked.register_hook(|g| g.add(1.0))?;
        drop(hooked.register_hook(|g| g.mul(10.0))?);
        let y = hooked.add(&hooked)?.sum()?;
        drop(hooked);
        y.backward()?;
        assert_eq!(gradient(&x)?, [30.0; 4]);
        first.remove();
        first.remove();
        y.backward()?;
        assert_eq!(gradient(&x)?, [50.0; 4]);
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn a_hook_is_differentiated_under_create_graph() -> Result<()> {
    let hooked = |x: &Tensor| {
        let y = x.exp()?;
        y.register_hook(|g| g.transpose(0, 1)?.transpose(0, 1)?.mul(1.0))?;
        y.mul(&y)?.sum()?.tanh()
    };
    assert_equivalent(hooked, |x| x.exp()?.mul(&x.exp()?)?.sum()?.tanh())
}

#[test]
fn a_hook_records_exactly_under_create_graph_and_packs_nothing() -> Result<()> {
    let engine = Engine::new();
    let (x, weights) = (leaf(&engine, GPU)?, leaf(&engine, GPU)?);
    x.register_hook(move |g| g.mul(&weights))?;
    let y = x.sum()?;
    y.backward()?;
    assert!(!x.grad().unwrap().requires_grad());
    let with_graph = || no_grad(|| y.backward_with(BackwardOptions::default().create_graph(true)));
    with_saved_tensor_hooks(|_| panic!("backward packed a tensor"), with_graph)?;
    assert!(x.grad().unwrap().requires_grad());
    Ok(())
}

#[test]
fn a_hook_dies_with_its_owner_or_its_removal_whatever_the_handle_does() -> Result<()> {
    let (engine, token) = (Engine::new(), Arc::new(()));
    let register = |tensor: &Tensor| {
        let token = token.clone();
        tensor.register_hook(move |g| g.mul(Arc::strong_count(&token) as f64))
    };
    let x = leaf(&engine, GPU)?;
    let y = x.exp()?;
    let handles = [register(&x)?, register(&y)?, register(&y)?];
    handles[2].remove();
    assert_eq!(Arc::strong_count(&token), 3);
    drop(x);
    assert_eq!(Arc::strong_count(&token), 2);
    drop(y);
    assert_eq!((Arc::strong_count(&token), blocks(&engine)), (1, 0));
    Ok(())
}

#[test]
fn a_hook_may_return_a_gradient_that_is_about_to_change() -> Result<()> {
    let engine = Engine::new();
    let (a, b) = (leaf(&engine, GPU)?, leaf(&engine, GPU)?);
    let y = a.add(&b)?.sum()?;
    y.backward()?;
    let of_a = a.grad().unwrap();
    b.register_hook(move |_| Ok(of_a.clone()))?;
    y.backward()?;
    assert_eq!([gradient(&a)?, gradient(&b)?], [[2.0; 4]; 2]);
    Ok(())
}

#[test]
fn hooks_that_cannot_be_had() -> Result<()> {
    let engine = Engine::new();
    let (a, b) = (leaf(&engine, GPU)?, leaf(&engine, GPU)?);
    refused(a.narrow(0, 0, 1)?.register_hook(|g| Ok(g.clone())), "a view");
    refused(a.detach().register_hook(|g| Ok(g.clone())), "does not require a gradient");
    b.register_hook(Tensor::sum)?;
    refused(a.add(&b)?.sum()?.backward(), "gave [] of f64 on cuda:0, in place of [2, 2]");
    assert!(a.grad().is_none() && b.grad().is_none());
    Ok(())
}

fn offload(tensor: Tensor) -> Result<Unpack> {
    assert!(!tensor.requires_grad());
    let (device, kept) = (tensor.device(), tensor.to(Device::Cpu)?);
    Ok(Box::new(move || kept.to(device)))
}

#[test]
fn packed_tensors_give_the_same_derivatives() -> Result<()> {
    let function = |x: &Tensor| x.tanh()?.matmul(x)?.div(&x.exp()?);
    assert_equivalent(|x| with_saved_tensor_hooks(offload, || function(x)), function)
}

#[test]
fn a_packed_entry_keeps_only_what_the_hook_does_and_has_no_version() -> Result<()> {
    let engine = Engine::new();
    let x = leaf(&engine, GPU)?;
    let y = with_saved_tensor_hooks(offload, || x.mul(&x)?.relu()?.sum())?;
    assert_eq!(blocks(&engine), 2);
    no_grad(|| x.mul_(0.0))?;
    y.backward()?;
    assert_eq!(gradient(&x)?, [1.0, -2.0, 0.5, 4.0]);
    refused(y.backward(), "released");
    Ok(())
}

#[test]
fn the_innermost_hooks_win_and_do_not_see_their_own_work() -> Result<()> {
    let (engine, log) = (Engine::new(), Arc::new(Mutex::new(String::new())));
    let x = leaf(&engine, GPU)?;
    let logging = |letter| {
        let (log, x) = (log.clone(), x.clone());
        move |tensor| {
            log.lock().unwrap().push(letter);
            x.exp()?;
            offload(tensor)
        }
    };
    with_saved_tensor_hooks(logging('o'), || {
        with_saved_tensor_hooks(logging('i'), || x.exp())?.exp()
    })?
    .exp()?;
    assert_eq!(*log.lock().unwrap(), "io");
    Ok(())
}

#[test]
fn a_wrong_unpacked_tensor_is_refused() -> Result<()> {
    let x = leaf(&Engine::new(), GPU)?;
    let shrink = |tensor: Tensor| Ok(Box::new(move || tensor.narrow(0, 0, 1)) as Unpack);
    let y = with_saved_tensor_hooks(shrink, || x.matmul(&x)?.sum())?;
    refused(y.backward_with(retaining()), "unpacking gave [1, 2]");
    Ok(())
}
