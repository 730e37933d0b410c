//! The first and second derivatives of each operation.

use leakgate::engine::{Nested, Result, Tensor, broadcast, gather, scatter};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::differences::check_derivatives;
use crate::inputs::{self, for_all, input, number, stretch};

const CASES: u32 = 64;

fn check_unary<S: Strategy>(
    rank_min: usize,
    arguments: S,
    op: impl Fn(&Tensor, &S::Value) -> Result<Tensor>,
) {
    for_all(CASES, (input(rank_min), arguments), |engine, device, (x, arguments)| {
        check_derivatives(engine, device, &[x], |x| Ok(vec![op(&x[0], &arguments)?]))
    });
}

fn check_binary(op: impl Fn(&Tensor, &Tensor) -> Result<Tensor>) {
    for_all(CASES, inputs::broadcasting_pair(), |engine, device, pair| {
        check_derivatives(engine, device, &pair, |x| Ok(vec![op(&x[0], &x[1])?]))
    });
    check_unary(0, Just(()), |x, ()| op(x, x));
}

#[test]
fn add() {
    check_binary(|a, b| a.add(b));
    check_unary(0, number(), |x, &number| x.add(number));
}

#[test]
fn sub() {
    check_binary(|a, b| a.sub(b));
    check_unary(0, number(), |x, &number| x.sub(number));
    check_unary(0, number(), |x, &number| x.rsub(number));
}

#[test]
fn mul() {
    check_binary(|a, b| a.mul(b));
    check_unary(0, number(), |x, &number| x.mul(number));
}

#[test]
fn div() {
    check_binary(|a, b| a.div(b));
    check_unary(0, number(), |x, &number| x.div(number));
    check_unary(0, number(), |x, &number| x.rdiv(number));
}

#[test]
fn matmul() {
    for_all(2 * CASES, inputs::factors(), |engine, device, pair| {
        check_derivatives(engine, device, &pair, |x| Ok(vec![x[0].matmul(&x[1])?]))
    });
}

#[test]
fn exp_tanh_and_relu() {
    for op in [Tensor::exp, Tensor::tanh, Tensor::relu] {
        check_unary(0, Just(()), |x, ()| op(x));
    }
}

#[test]
fn sum_and_mean() {
    check_unary(0, Just(()), |x, ()| x.sum());
    let not_empty = input(0).prop_filter("it has no mean", |x| !x.shape.contains(&0));
    for_all(CASES, not_empty, |engine, device, x| {
        check_derivatives(engine, device, &[x], |x| Ok(vec![x[0].mean()?]))
    });
}

#[test]
fn narrow_and_transpose() {
    check_unary(1, stretch(), |x, stretch| stretch.of(x));
    check_unary(2, (-2..2_isize, -2..2_isize), |x, &(first, second)| x.transpose(first, second));
}

#[test]
fn reshape_and_duplicate() {
    check_unary(0, Just(()), |x, ()| x.reshape(&[x.shape().iter().product()]));
    check_unary(1, stretch(), |x, stretch| {
        let part = stretch.of(x)?;
        part.reshape(&part.shape().iter().rev().copied().collect::<Vec<_>>())
    });
    check_unary(0, Just(()), |x, ()| x.duplicate());
}

#[test]
fn split() {
    for_all(CASES, (input(2), 1..4_usize, -2..2_isize), |engine, device, (x, size, dim)| {
        check_derivatives(engine, device, &[x], |x| Ok(x[0].split(size, dim)?))
    });
}

#[test]
fn cat() {
    for_all(CASES, inputs::parts(), |engine, device, (parts, dim)| {
        check_derivatives(engine, device, &parts, |x| Ok(vec![Tensor::cat(x, dim as isize)?]))
    });
    // The gradient that reaches this one is not contiguous.
    check_unary(2, Just(()), |x, ()| Tensor::cat(&[x.clone(), x.exp()?], 1)?.transpose(0, 1));
}

#[test]
fn to() {
    check_unary(0, vec(inputs::device(), 1..=3), |x, route| {
        route.iter().try_fold(x.clone(), |x, &device| x.to(device))
    });
}

#[test]
fn scatter_gather_and_broadcast() {
    let cases = (input(1), input(0), vec(inputs::device(), 1..=3), inputs::device());
    for_all(CASES, cases, |engine, device, (rows, shared, devices, home)| {
        check_derivatives(engine, device, &[rows, shared], |x| {
            let shards = scatter(&Nested::Tensor(x[0].clone()), &devices)?;
            let mut results = Vec::new();
            for (shard, copy) in shards.iter().zip(broadcast(&x[1], &devices)?) {
                let Nested::Tensor(shard) = shard else { panic!("{shard:?} is not a tensor") };
                results.push(Nested::Tensor(shard.mul(&copy.tanh()?.sum()?)?));
            }
            match gather(&results, home)? {
                Nested::Tensor(whole) => Ok(vec![whole]),
                other => panic!("{other:?} is not a tensor"),
            }
        })
    });
}

/// Changes a whole tensor, then a view of one, which is also seen through an older view.
fn check_in_place(change: impl Fn(&Tensor, &Tensor) -> Result<()>) {
    let pair = inputs::shape(0)
        .prop_flat_map(|shape| (inputs::shaped(shape.clone()), inputs::broadcasting_to(shape)));
    for_all(CASES, pair, |engine, device, (x, other)| {
        check_derivatives(engine, device, &[x, other], |x| {
            let changed = x[0].duplicate()?;
            change(&changed, &x[1])?;
            Ok(vec![changed])
        })
    });
    let pair = inputs::shape(1)
        .prop_flat_map(|shape| [inputs::shaped(shape.clone()), inputs::shaped(shape)]);
    for_all(CASES, (pair, stretch(), stretch()), |engine, device, (pair, written, watched)| {
        check_derivatives(engine, device, &pair, |x| {
            let base = x[0].duplicate()?;
            let (older, view) = (watched.of(&base)?, written.of(&base.transpose(0, -1)?)?);
            change(&view, &written.of(&x[1].transpose(0, -1)?)?)?;
            Ok(vec![base, older, view])
        })
    });
}

#[test]
fn add_in_place() {
    check_in_place(|x, other| x.add_(other));
    check_in_place(|x, _| x.add_(0.75));
    check_in_place(|x, _| x.add_(x));
}

#[test]
fn mul_in_place() {
    check_in_place(|x, other| x.mul_(other));
    check_in_place(|x, _| x.mul_(-0.75));
    check_in_place(|x, _| x.mul_(x));
}

#[test]
fn exp_and_relu_in_place() {
    check_in_place(|x, _| x.exp_());
    check_in_place(|x, _| x.relu_());
}

#[test]
fn in_place_on_a_base_with_gaps() {
    let pair = inputs::shape(1)
        .prop_flat_map(|shape| [inputs::shaped(shape.clone()), inputs::shaped(shape)]);
    for_all(CASES, (pair, stretch()), |engine, device, ([base, other], written)| {
        check_derivatives(engine, device, &[other], |x| {
            let base = base.tensor(engine, device)?;
            written.of(&base)?.mul_(&written.of(&x[0])?)?;
            base.exp_()?;
            Ok(vec![base])
        })
    });
}
