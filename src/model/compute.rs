//! New tensors, arithmetic, and changes in place.

use super::autograd::{Rule, Term};
use super::layout::broadcast;
use super::store::{Data, Edge, History, TensorId};
use super::{Invalid, Model, Result, refuse};
use crate::program::{DType, Device, Op, limits};

/// Where the results of work on `device` go.
pub(super) fn computes_on(device: Device) -> Device {
    if device == Device::Pinned { Device::Cpu } else { device }
}

fn check_float(dtype: DType) -> Result<()> {
    if dtype.is_float() { Ok(()) } else { refuse(format!("it needs floats, and got {dtype}")) }
}

/// The rule of a function that saves its own output.
fn rule_of_function(op: Op) -> Rule {
    match op {
        Op::Exp | Op::ExpInPlace => Rule::Exp,
        Op::Tanh => Rule::Tanh,
        _ => Rule::Gate,
    }
}

impl Model {
    pub(super) fn data(&self, tensor: TensorId) -> &Data {
        &self.store.tensors[tensor].data
    }

    pub(super) fn shape(&self, tensor: TensorId) -> &[usize] {
        &self.data(tensor).layout.shape
    }

    pub(super) fn device(&self, tensor: TensorId) -> Device {
        self.store.storages[self.data(tensor).storage].device
    }

    /// Room for the result of work on `input`.
    pub(super) fn new_result(&mut self, input: TensorId, shape: &[usize]) -> Result<Data> {
        self.store.new_data(shape, computes_on(self.device(input)), self.data(input).dtype)
    }

    pub(super) fn new_like(&mut self, input: TensorId) -> Result<Data> {
        self.new_result(input, &self.data(input).layout.shape.clone())
    }

    pub(super) fn computed(&mut self, data: Data, edge: Option<Edge>) -> TensorId {
        self.store.new_tensor(data, edge.map_or(History::Constant, History::Computed))
    }

    /// `data` as a linear function of `input`.
    pub(super) fn derived(&mut self, data: Data, input: TensorId) -> TensorId {
        let input = self.term(input);
        let edge = self.linear(&[input.edge]);
        self.computed(data, edge)
    }

    pub(super) fn check_alike(&self, a: TensorId, b: TensorId) -> Result<()> {
        let (devices, dtypes) =
            ([a, b].map(|x| self.device(x)), [a, b].map(|x| self.data(x).dtype));
        if computes_on(devices[0]) != computes_on(devices[1]) {
            refuse(format!("the tensors are on {} and {}", devices[0], devices[1]))
        } else if dtypes[0] != dtypes[1] {
            refuse(format!("the tensors are of {} and {}", dtypes[0], dtypes[1]))
        } else {
            Ok(())
        }
    }

    pub(super) fn create(
        &mut self,
        op: Op,
        shape: &[usize],
        device: Device,
        dtype: DType,
        requires_grad: bool,
    ) -> Result<TensorId> {
        let data = self.store.new_data(shape, device, dtype)?;
        if op == Op::Randn || requires_grad {
            check_float(dtype)?;
        }
        let history = if requires_grad { History::Leaf(None) } else { History::Constant };
        Ok(self.store.new_tensor(data, history))
    }

    /// `None` stands for a number.
    pub(super) fn arithmetic(
        &mut self,
        op: Op,
        left: Option<TensorId>,
        right: Option<TensorId>,
    ) -> Result<TensorId> {
        let Some(input) = left.or(right) else {
            return Err(Invalid::Misuse("one side must be a tensor".into()));
        };
        check_float(self.data(input).dtype)?;
        let Some((left, right)) = left.zip(right) else {
            let data = self.new_like(input)?;
            if op != Op::Div || left.is_some() {
                return Ok(self.derived(data, input));
            }
            let Term { storage, edge } = self.term(input);
            let edge = self.store.new_node(Rule::Reciprocal, &[edge], [Some(storage), None]);
            return Ok(self.computed(data, edge));
        };
        self.check_alike(left, right)?;
        let data = self.new_result(left, &broadcast(self.shape(left), self.shape(right))?)?;
        let (left, right) = (self.term(left), self.term(right));
        let edge = match op {
            Op::Mul => self.product(left, right),
            Op::Div => self.quotient(left, right),
            _ => self.linear(&[left.edge, right.edge]),
        };
        Ok(self.computed(data, edge))
    }

    pub(super) fn matmul(&mut self, left: TensorId, right: TensorId) -> Result<TensorId> {
        check_float(self.data(left).dtype)?;
        self.check_alike(left, right)?;
        let (a, b) = (self.shape(left), self.shape(right));
        if !matches!((a.len(), b.len()), (1..=2, 1..=2)) || a.last() != b.first() {
            return refuse(format!(
                "the shapes {a:?} and {b:?} are not matrices or vectors that fit"
            ));
        }
        let (shape, inner) = ([&a[..a.len() - 1], &b[1..]].concat(), b[0] as u64);
        let data = self.new_result(left, &shape)?;
        let terms = data.layout.elements() as u64 * inner;
        if terms > limits::MATMUL_TERMS {
            let limit = limits::MATMUL_TERMS.ilog2();
            return Err(Invalid::Misuse(format!(
                "it is over the limit of 2^{limit} multiplications"
            )));
        }
        self.work += terms;
        let (left, right) = (self.term(left), self.term(right));
        let edge = self.product(left, right);
        Ok(self.computed(data, edge))
    }

    pub(super) fn function(&mut self, op: Op, input: TensorId) -> Result<TensorId> {
        check_float(self.data(input).dtype)?;
        let (data, input) = (self.new_like(input)?, self.term(input));
        let edge =
            self.store.new_node(rule_of_function(op), &[input.edge], [Some(data.storage), None]);
        Ok(self.computed(data, edge))
    }

    pub(super) fn reduce(&mut self, input: TensorId) -> Result<TensorId> {
        check_float(self.data(input).dtype)?;
        let data = self.new_result(input, &[])?;
        Ok(self.derived(data, input))
    }

    /// An operation in place. `other` is `None` for a number, or for no operand.
    pub(super) fn change(
        &mut self,
        op: Op,
        target: TensorId,
        other: Option<TensorId>,
    ) -> Result<TensorId> {
        self.check_change(target, other)?;
        let mut before = self.term(target);
        let changed = before.storage;
        let mut operand = other.map(|other| self.term(other));
        if let (Op::MulInPlace, Some(other), Some(operand)) = (op, other, &mut operand) {
            // The gradients need the values as they were, so what the change overwrites is copied.
            if operand.storage == changed {
                operand.storage = self.new_like(other)?.storage;
            }
            before.storage = self.new_like(target)?.storage;
        }
        self.store.storages[changed].version += 1;
        let edge = match (op, operand) {
            (Op::MulInPlace, Some(operand)) => self.product(before, operand),
            (Op::AddInPlace | Op::MulInPlace, _) => {
                self.linear(&[before.edge, operand.and_then(|operand| operand.edge)])
            }
            _ => self.store.new_node(rule_of_function(op), &[before.edge], [Some(changed), None]),
        };
        if let Some(edge) = edge {
            let base = self.base(target);
            let rest = if base == target { None } else { self.edge(base) };
            let edge = self.linear(&[rest, Some(edge)]).expect("an input wants a gradient");
            self.store.tensors[base].history = History::Computed(edge);
        }
        Ok(target)
    }

    fn check_change(&self, target: TensorId, other: Option<TensorId>) -> Result<()> {
        check_float(self.data(target).dtype)?;
        if self.recording
            && matches!(self.store.tensors[self.base(target)].history, History::Leaf(_))
        {
            return refuse("a leaf that requires a gradient can change only under `no_grad`");
        }
        let Some(other) = other else { return Ok(()) };
        self.check_alike(target, other)?;
        let (a, b) = (self.shape(target), self.shape(other));
        match *broadcast(a, b)? == *a {
            true => Ok(()),
            false => refuse(format!("the shape {b:?} does not broadcast to {a:?}")),
        }
    }
}
