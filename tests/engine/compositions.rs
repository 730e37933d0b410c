//! The first and second derivatives of random programs.

use leakgate::engine::{Device, Error, Nested, Result, Tensor, broadcast, gather, scatter};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::differences::{Outcome, check_derivatives};
use crate::inputs::{self, Stretch, for_all};

#[derive(Clone, Copy, Debug)]
enum Op {
    Add,
    Sub,
    Mul,
    Div,
    Affine,
    Reciprocal,
    Matmul,
    Exp,
    Tanh,
    Relu,
    Sum,
    Mean,
    AddInPlace,
    MulInPlace,
    ExpInPlace,
    ReluInPlace,
    Narrow,
    Transpose,
    Reshape,
    Split,
    Cat,
    Duplicate,
    To,
    ScatterGather,
    Broadcast,
}
use Op::*;

#[rustfmt::skip]
const OPS: &[Op] = &[
    Add, Sub, Mul, Div, Affine, Reciprocal, Matmul, Exp, Tanh, Relu, Sum, Mean,
    AddInPlace, MulInPlace, ExpInPlace, ReluInPlace,
    Narrow, Transpose, Reshape, Split, Cat, Duplicate, To, ScatterGather, Broadcast,
];
/// These meet too rarely among all the others.
const ALIASING_OPS: &[Op] =
    &[AddInPlace, AddInPlace, MulInPlace, ReluInPlace, Narrow, Narrow, Transpose, Reshape, Add];

/// An operation on earlier values, with the arguments that any operation may need.
#[derive(Clone, Debug)]
struct Step {
    op: Op,
    operands: [Index; 2],
    number: f64,
    stretch: Stretch,
    devices: [Device; 2],
}

fn step(ops: &'static [Op]) -> impl Strategy<Value = Step> {
    let devices = [inputs::device(), inputs::device()];
    (select(ops), any::<[Index; 2]>(), inputs::number(), inputs::stretch(), devices).prop_map(
        |(op, operands, number, stretch, devices)| Step { op, operands, number, stretch, devices },
    )
}

impl Step {
    fn apply(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let b = &b.to(a.device())?;
        let count = a.shape().iter().product();
        let rows = if a.shape().is_empty() { a.reshape(&[1])? } else { a.clone() };
        let in_place = |changed: Result<()>| changed.map(|()| a.clone());
        match self.op {
            Add => fitted(b, |b| a.add(b)),
            Sub => fitted(b, |b| a.sub(b)),
            Mul => fitted(b, |b| a.mul(b)),
            Div => fitted(b, |b| a.div(&b.mul(b)?.add(1.0)?)),
            Affine => a.mul(self.number)?.rsub(self.number),
            Reciprocal => a.mul(a)?.add(1.0)?.rdiv(self.number),
            Matmul => match a.matmul(b) {
                Err(Error::Shapes { .. }) => a.reshape(&[1, count])?.matmul(&a.reshape(&[count])?),
                product => product,
            },
            Exp => a.exp(),
            Tanh => a.tanh(),
            Relu => a.relu(),
            Mean if count > 0 => a.mean(),
            Sum | Mean => a.sum(),
            AddInPlace => in_place(fitted(b, |b| a.add_(b))),
            MulInPlace => in_place(fitted(b, |b| a.mul_(b))),
            ExpInPlace => in_place(a.exp_()),
            ReluInPlace => in_place(a.relu_()),
            Narrow => self.stretch.of(&rows),
            Transpose => rows.transpose(0, -1),
            Reshape => a.reshape(&[count]),
            Split => Ok(rows.split(2, -1)?.pop().expect("there is always a piece")),
            Cat => {
                let (dim, ..) = self.stretch.within(rows.shape());
                Tensor::cat(&[self.stretch.of(&rows)?, rows], dim as isize)
            }
            Duplicate => a.duplicate(),
            To => a.to(self.devices[0]),
            ScatterGather => {
                let mut parts = scatter(&Nested::Tensor(rows), &self.devices)?;
                parts.reverse();
                match gather(&parts, a.device())? {
                    Nested::Tensor(whole) => Ok(whole),
                    other => panic!("{other:?} is not a tensor"),
                }
            }
            Broadcast => {
                let copies = broadcast(a, &self.devices)?;
                copies[0].mul(&copies[1].to(self.devices[0])?)
            }
        }
    }
}

/// `op` with `operand`, or with its sum if its shape does not suit.
fn fitted<T>(operand: &Tensor, op: impl Fn(&Tensor) -> Result<T>) -> Result<T> {
    match op(operand) {
        Err(Error::Shapes { .. }) => op(&operand.sum()?.mul(0.25)?),
        result => result,
    }
}

/// Every value that the program makes. It rejects the points where differences say nothing.
fn run(steps: &[Step], leaves: &[Tensor]) -> Outcome<Vec<Tensor>> {
    // Copies, so that any value may be changed in place.
    let mut values = leaves.iter().map(Tensor::duplicate).collect::<Result<Vec<_>>>()?;
    for step in steps {
        let [a, b] = step.operands.map(|index| index.get(&values));
        if matches!(step.op, Relu | ReluInPlace) {
            // An exact zero comes from an earlier `relu` or from `x - x`, and stays zero nearby.
            let is_near_kink = a.to_vec::<f64>()?.iter().any(|&x| x != 0.0 && x.abs() < 1e-3);
            prop_assume!(!is_near_kink, "an element is at the kink of `relu`");
        }
        let value = step.apply(a, b)?;
        let is_steep = value.to_vec::<f64>()?.iter().any(|x| x.abs() > 20.0);
        prop_assume!(!is_steep, "rounding would swamp the differences");
        values.push(value);
    }
    Ok(values)
}

fn check_programs(cases: u32, ops: &'static [Op]) {
    let leaves = inputs::shape(1).prop_flat_map(|shape| {
        (inputs::shaped(shape.clone()), inputs::broadcasting_to(shape)).prop_map(<[_; 2]>::from)
    });
    for_all(cases, (leaves, vec(step(ops), 2..=10)), |engine, device, (leaves, steps)| {
        match check_derivatives(engine, device, &leaves, |leaves| run(&steps, leaves)) {
            // A program may overwrite what a gradient needs. It must then be refused, never wrong.
            Err(TestCaseError::Fail(reason)) if reason.message().ends_with("changed in place") => {
                Err(TestCaseError::Reject(reason))
            }
            outcome => outcome,
        }
    });
}

#[test]
fn programs_of_every_operation() {
    check_programs(512, OPS);
}

#[test]
fn programs_of_views_and_changes_in_place() {
    check_programs(256, ALIASING_OPS);
}
