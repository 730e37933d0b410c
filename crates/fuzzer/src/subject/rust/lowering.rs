//! From a step of a program to the calls of a library.

use super::RustAdapter;
use super::slots::{FROM_GRADIENT, Facts, GRADIENT, SlotId};
use crate::program::{Dims, Op, Promise, Step, Value};
use crate::subject::{Blank, Call, Dim, Error, Result, Subject};

type Term<S> = (<S as Subject>::Tensor, Facts);

enum Side<S: Subject> {
    Tensor(Term<S>),
    Number(f64),
}

/// Near a standard normal, in sixteenths. The same state gives the same ones, so a reproducer can
/// have them in a loop.
fn random_numbers(count: usize, seed: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut number = || f64::from((0..4).map(|_| random.i32(-14..=14)).sum::<i32>()) / 16.0;
    (0..count).map(|_| number()).collect()
}

/// Of shapes that do not fit it gives some shape, since the library is to refuse them.
fn broadcast(a: &[usize], b: &[usize]) -> Dims {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from_slice(long);
    let pairs = shape.iter_mut().rev().zip(short.iter().rev());
    pairs.filter(|(size, _)| **size == 1).for_each(|(size, other)| *size = *other);
    shape
}

impl<S: Subject> RustAdapter<'_, S> {
    pub(super) fn step(&mut self, Step { op, arguments, context }: &Step) -> Result<Value> {
        let no_grad = context.no_grad;
        let first = || self.slot_of(&arguments[0]);
        let slot = match (*op, &arguments[..]) {
            (Op::Zeros | Op::Ones | Op::Randn, _) => self.create(*op, arguments)?,
            (Op::Settle, _) => return Ok(Value::None),
            (Op::EmptyCache, _) => return self.subject.empty_cache().map(|()| Value::None),
            (Op::Backward, _) => return self.backward(first()).map(|()| Value::None),
            (Op::ZeroGrad, _) => {
                self.set_gradient(first(), None);
                return Ok(Value::None);
            }
            (Op::Grad, _) => match self.slots[first()].gradient {
                Some(gradient) => gradient,
                None => return Ok(Value::None),
            },
            (Op::To, [_, device, _]) if device.device() == self.slots[first()].facts.device => {
                first()
            }
            (Op::Split, [whole, size, dim]) => return self.split(whole, size.size(), dim, no_grad),
            _ if op.changes_in_place() => self.change(*op, first(), arguments.get(1), no_grad)?,
            _ => {
                let (tensor, facts) = self.compute(*op, arguments, no_grad)?;
                self.keep(tensor, facts)
            }
        };
        Ok(self.new_handle_for(slot))
    }

    fn create(&mut self, op: Op, arguments: &[Value]) -> Result<SlotId> {
        let facts =
            Facts::constant(arguments[0].shape(), arguments[2].dtype(), arguments[1].device());
        let blank = Blank { shape: &facts.shape, dtype: facts.dtype, device: facts.device };
        let tensor = match op {
            Op::Zeros => self.subject.apply(Call::Zeros(blank))?,
            Op::Ones => self.subject.apply(Call::Ones(blank))?,
            _ => {
                let numbers = random_numbers(facts.shape.iter().product(), self.slots.len());
                self.subject.apply(Call::Values(blank, &numbers))?
            }
        };
        if !arguments[3].flag() {
            return Ok(self.keep(tensor, facts));
        }
        if !self.dialect.has(Op::Backward) {
            return Err(Error::unsupported("the subject has no gradients"));
        }
        let leaf = self.subject.apply(Call::Leaf(tensor))?;
        let slot = self.keep(leaf, Facts { has_history: true, ..facts });
        self.slots[slot].facts.leaves.push(slot);
        Ok(slot)
    }

    /// Few libraries have a mode with no graph, and all can detach.
    fn operand(&self, value: &Value, no_grad: bool) -> Result<Term<S>> {
        let slot = &self.slots[self.slot_of(value)];
        if no_grad && slot.facts.has_history {
            Ok((self.subject.apply(Call::Detach(slot.tensor().clone()))?, slot.facts.detached()))
        } else {
            let source = slot.facts.source.and(Some(FROM_GRADIENT));
            Ok((slot.tensor().clone(), Facts { source, ..slot.facts.clone() }))
        }
    }

    /// Gives `facts` the history of `other` too.
    fn join(&self, facts: &mut Facts, other: &Facts) {
        facts.has_history |= other.has_history;
        facts.source = facts.source.or(other.source);
        facts.leaves.retain(|leaf| self.slots.contains_key(*leaf) && !other.leaves.contains(leaf));
        facts
            .leaves
            .extend(other.leaves.iter().copied().filter(|&leaf| self.slots.contains_key(leaf)));
    }

    fn compute(&self, op: Op, arguments: &[Value], no_grad: bool) -> Result<Term<S>> {
        let apply = |call| self.subject.apply(call);
        match (op, arguments) {
            (Op::Cat, [parts, dim]) => self.cat(parts, dim, no_grad),
            (_, [number @ (Value::Int(_) | Value::Float(_)), other]) => {
                let (tensor, facts) = self.operand(other, no_grad)?;
                let (op, tensor) = match op {
                    Op::Sub => (Op::Add, apply(Call::MulNumber(tensor, -1.0))?),
                    Op::Div => (Op::Mul, apply(Call::Recip(tensor))?),
                    _ => (op, tensor),
                };
                self.combine(op, (tensor, facts), self.side(number, no_grad)?)
            }
            (Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Matmul, [input, other]) => {
                self.combine(op, self.operand(input, no_grad)?, self.side(other, no_grad)?)
            }
            _ => self.transform(op, self.operand(&arguments[0], no_grad)?, &arguments[1..]),
        }
    }

    fn side(&self, value: &Value, no_grad: bool) -> Result<Side<S>> {
        match value.number() {
            Some(number) => Ok(Side::Number(number)),
            None => self.operand(value, no_grad).map(Side::Tensor),
        }
    }

    fn combine(&self, op: Op, (a, mut facts): Term<S>, other: Side<S>) -> Result<Term<S>> {
        let call = match other {
            Side::Number(number) => match op {
                Op::Add | Op::AddInPlace => Call::AddNumber(a, number),
                Op::Sub => Call::AddNumber(a, -number),
                Op::Div => Call::DivNumber(a, number),
                _ => Call::MulNumber(a, number),
            },
            Side::Tensor((b, other)) => {
                self.join(&mut facts, &other);
                if op == Op::Matmul {
                    return self.matmul((a, facts), b, &other.shape);
                }
                facts.shape = broadcast(&facts.shape, &other.shape);
                match op {
                    Op::Add | Op::AddInPlace => Call::Add(a, b),
                    Op::Sub => Call::Sub(a, b),
                    Op::Div => Call::Div(a, b),
                    _ => Call::Mul(a, b),
                }
            }
        };
        Ok((self.subject.apply(call)?, facts))
    }

    fn matmul(&self, (a, facts): Term<S>, b: S::Tensor, right: &[usize]) -> Result<Term<S>> {
        let reshaped = |tensor, is_needed: bool, shape: &[usize]| match is_needed {
            true => self.subject.apply(Call::Reshape(tensor, shape)),
            false => Ok(tensor),
        };
        let left = &facts.shape;
        let a = reshaped(a, left.len() == 1, &[1, left[0]])?;
        let b = reshaped(b, right.len() == 1, &[right[0], 1])?;
        let shape: Dims = left[..left.len() - 1].iter().chain(&right[1..]).copied().collect();
        let product = reshaped(self.subject.apply(Call::Matmul(a, b))?, shape.len() < 2, &shape)?;
        Ok((product, Facts { shape, ..facts }))
    }

    /// An operation on one tensor.
    fn transform(
        &self,
        op: Op,
        (tensor, mut facts): Term<S>,
        options: &[Value],
    ) -> Result<Term<S>> {
        let rank = facts.shape.len();
        let dim = |number: &Value| Dim::new(number.int(), rank);
        let call = match (op, options) {
            (Op::Exp | Op::ExpInPlace, _) => Call::Exp(tensor),
            (Op::Tanh, _) => Call::Tanh(tensor),
            (Op::Relu | Op::ReluInPlace, _) => Call::Relu(tensor),
            (Op::Clone, _) => Call::Copy(tensor),
            (Op::Sum | Op::Mean, _) => {
                facts.shape.clear();
                if op == Op::Sum { Call::Sum(tensor) } else { Call::Mean(tensor) }
            }
            (Op::Detach, _) => {
                facts = facts.detached();
                Call::Detach(tensor)
            }
            (Op::To, [device, _]) => {
                facts.device = device.device();
                Call::To(tensor, facts.device)
            }
            (Op::Narrow, [along, start, length]) => {
                facts.shape[dim(along).index()] = length.size();
                Call::Narrow(tensor, dim(along), start.size(), length.size())
            }
            (Op::Transpose, [a, b]) => {
                facts.shape.swap(dim(a).index(), dim(b).index());
                Call::Transpose(tensor, dim(a), dim(b))
            }
            (Op::Reshape, [sizes]) => {
                let shape = sizes.shape_for(facts.shape.iter().product());
                facts.shape = shape.expect("the model has found the open size");
                Call::Reshape(tensor, &facts.shape)
            }
            _ => unreachable!("a description cannot list `{}`", op.name()),
        };
        Ok((self.subject.apply(call)?, facts))
    }

    fn cat(&self, parts: &Value, dim: &Value, no_grad: bool) -> Result<Term<S>> {
        let terms = parts.children().map(|part| self.operand(part, no_grad));
        let (mut tensors, all): (Vec<_>, Vec<_>) = terms.collect::<Result<_>>()?;
        let mut facts = all[0].clone();
        let dim = Dim::new(dim.int(), facts.shape.len());
        for other in &all[1..] {
            self.join(&mut facts, other);
            facts.shape[dim.index()] += other.shape[dim.index()];
        }
        let call =
            if all.len() == 1 { Call::Copy(tensors.remove(0)) } else { Call::Cat(tensors, dim) };
        Ok((self.subject.apply(call)?, facts))
    }

    fn split(&mut self, whole: &Value, size: usize, dim: &Value, no_grad: bool) -> Result<Value> {
        let shape = &self.slots[self.slot_of(whole)].facts.shape;
        let total = shape[Dim::new(dim.int(), shape.len()).index()];
        let pieces = (0..total.max(1)).step_by(size).map(|start| {
            let [start, length] = [start, size.min(total - start)].map(|it| Value::Int(it as i64));
            self.transform(Op::Narrow, self.operand(whole, no_grad)?, &[dim.clone(), start, length])
        });
        let pieces = pieces.collect::<Result<Vec<_>>>()?.into_iter().map(|(tensor, facts)| {
            let slot = self.keep(tensor, facts);
            self.new_handle_for(slot)
        });
        Ok(Value::List(pieces.collect()))
    }

    /// The model allows it only where it makes no history.
    fn change(
        &mut self,
        op: Op,
        target: SlotId,
        other: Option<&Value>,
        no_grad: bool,
    ) -> Result<SlotId> {
        let other = other.map(|other| self.side(other, no_grad)).transpose()?;
        let (is_leaf, facts) = (self.is_leaf(target), self.slots[target].facts.detached());
        let old = self.slots[target].tensor.take().expect("it is not being changed");
        let shared = self.dialect.promises(Promise::ViewsShareMemory).then(|| old.clone());
        let input = (if is_leaf { self.subject.apply(Call::Detach(old))? } else { old }, facts);
        let (value, facts) = match other {
            Some(other) => self.combine(op, input, other)?,
            None => self.transform(op, input, &[])?,
        };
        let slot = &mut self.slots[target];
        slot.tensor = Some(match shared {
            Some(target) => self.subject.apply(Call::Assign { target, value, is_leaf })?,
            None if is_leaf => self.subject.apply(Call::Leaf(value))?,
            None => {
                slot.facts.source = slot.facts.source.or(facts.source);
                value
            }
        });
        Ok(target)
    }

    fn backward(&mut self, root: SlotId) -> Result<()> {
        let mut leaves = self.slots[root].facts.leaves.clone();
        leaves.retain(|leaf| self.slots.contains_key(*leaf));
        let tensors = Vec::from_iter(leaves.iter().map(|&leaf| self.slots[leaf].tensor().clone()));
        let gradients = self.subject.gradients(self.slots[root].tensor(), &tensors)?;
        if gradients.len() != leaves.len() {
            return Err(Error::new("the adapter's `gradients` must give one item for each leaf"));
        }
        for (leaf, gradient) in leaves.into_iter().zip(gradients) {
            let facts = Facts { source: Some(GRADIENT), ..self.slots[leaf].facts.detached() };
            let blank = Blank { shape: &facts.shape, dtype: facts.dtype, device: facts.device };
            let mut total = gradient.map_or_else(|| self.subject.apply(Call::Zeros(blank)), Ok)?;
            if let Some(old) = self.slots[leaf].gradient {
                total = self.subject.apply(Call::Add(self.slots[old].tensor().clone(), total))?;
            }
            let total = self.keep(total, facts);
            self.set_gradient(leaf, Some(total));
        }
        Ok(())
    }
}
