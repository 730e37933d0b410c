//! The closures that a user of the engine would write: hooks, custom functions and segments.

use leakgate_engine::{self as engine, Device, Error, HookHandle, Operand, Result, Tensor, Unpack};
use leakgate_fuzzer::program::Op;

/// One of `Op::STAGES`.
pub(super) fn stage(op: Op, input: &Tensor, other: Option<&Tensor>) -> Result<Tensor> {
    match (op, other) {
        (Op::Exp, _) => input.exp(),
        (Op::Tanh, _) => input.tanh(),
        (Op::Relu, _) => input.relu(),
        (Op::Sum, _) => input.sum(),
        (Op::Mean, _) => input.mean(),
        (Op::Clone, _) => input.duplicate(),
        (Op::CustomExp, _) => custom_exp(input, |output| Ok(output.clone())),
        (Op::CustomView, _) => custom_exp(input, |output| output.reshape(output.shape())),
        (Op::Add, Some(other)) => input.add(other),
        (Op::Sub, Some(other)) => input.sub(other),
        (Op::Mul, Some(other)) => input.mul(other),
        (Op::Div, Some(other)) => input.div(other),
        (Op::Matmul, Some(other)) => input.matmul(other),
        (Op::CustomMul, Some(other)) => custom_mul(input, other),
        _ => unreachable!("`{}` is no stage", op.name()),
    }
}

fn custom_exp(input: &Tensor, to_save: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    engine::custom_function(
        std::slice::from_ref(input),
        |context, inputs| {
            let output = inputs[0].exp()?;
            context.save(&to_save(&output)?);
            Ok(output)
        },
        |gradient, saved| Ok(vec![Some(gradient.mul(&saved[0])?)]),
    )
}

fn custom_mul(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    if left.shape() != right.shape() {
        return Err(Error::shapes("custom_mul", left.shape(), right.shape()));
    }
    engine::custom_function(
        &[left.clone(), right.clone()],
        |context, inputs| {
            inputs.iter().for_each(|input| context.save(input));
            inputs[0].mul(&inputs[1])
        },
        |gradient, saved| Ok(vec![Some(gradient.mul(&saved[1])?), Some(gradient.mul(&saved[0])?)]),
    )
}

pub(super) fn checkpoint(inputs: &[Tensor], stages: Vec<Op>) -> Result<Vec<Tensor>> {
    engine::checkpoint(inputs, move |inputs| {
        let mut outputs = Vec::new();
        for (op, other) in Op::second_operands(&stages, inputs.len()) {
            let latest = outputs.last().unwrap_or(&inputs[0]);
            outputs.push(stage(op, latest, other.map(|index| &inputs[index]))?);
        }
        Ok(outputs)
    })
}

pub(super) fn register_hook(tensor: &Tensor, factor: Operand) -> Result<HookHandle> {
    let factor = match factor {
        Operand::Number(number) => {
            return tensor.register_hook(move |gradient| gradient.mul(number));
        }
        // With its history, the hook could own its own node.
        Operand::Tensor(factor) => factor.detach(),
        _ => unreachable!("a program has tensors and numbers"),
    };
    let (shape, sizes) = (tensor.shape(), factor.shape());
    let on_host = |tensor: &Tensor| !matches!(tensor.device(), Device::Cuda(_));
    let fits = sizes.len() <= shape.len()
        && sizes.iter().rev().zip(shape.iter().rev()).all(|(size, own)| size == own || *size == 1)
        && factor.dtype() == tensor.dtype()
        && (factor.device() == tensor.device() || on_host(&factor) && on_host(tensor));
    if !fits {
        return Err(Error::invalid("register_hook", "the factor does not fit"));
    }
    tensor.register_hook(move |gradient| gradient.mul(&factor))
}

pub(super) fn pack_on_cpu(tensor: Tensor) -> Result<Unpack> {
    let (device, copy) = match tensor.device() {
        Device::Cuda(_) => (tensor.device(), tensor.to(Device::Cpu)?),
        _ => (Device::Cpu, tensor.duplicate()?),
    };
    Ok(Box::new(move || copy.to(device)))
}
