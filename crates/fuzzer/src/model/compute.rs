//! New tensors, arithmetic, and changes in place.

use super::graph::{GradientNeeds, Keeping, Room, Term};
use super::layout::{Layout, broadcast};
use super::memory::computes_on;
use super::peak::{Restored, matmul_workspace};
use super::store::{History, TensorId};
use super::values::Map;
use super::{Invalid, Model, Result, misfit, refuse};
use crate::program::{DType, Device, Op, limits};

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Tensor(TensorId),
    Number(f64),
}

pub(super) fn check_float(dtype: DType) -> Result<()> {
    if dtype.is_float() { Ok(()) } else { refuse(format!("it needs floats, and got {dtype}")) }
}

/// The rule of a function that saves its own output.
fn rule_of_function(op: Op) -> GradientNeeds {
    match op {
        Op::Exp | Op::ExpInPlace | Op::CustomExp => GradientNeeds::Exp,
        Op::CustomView => GradientNeeds::ExpOnce,
        Op::Tanh => GradientNeeds::Tanh,
        _ => GradientNeeds::Gate,
    }
}

impl Model {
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

    /// Checks that `other` can be combined with `target` and leave its shape as it is.
    pub(super) fn check_fits_into(&self, target: TensorId, other: TensorId) -> Result<()> {
        self.check_alike(target, other)?;
        let (a, b) = (self.shape(target), self.shape(other));
        match *broadcast(a, b)? == *a {
            true => Ok(()),
            false => refuse(format!("the shape {b:?} does not broadcast to {a:?}")),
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
        let data = self.new_data(shape, device, dtype)?;
        if op == Op::Randn || requires_grad {
            check_float(dtype)?;
        }
        if op != Op::Randn {
            self.set_values(&data, &self.filled(data.layout.elements(), f64::from(op == Op::Ones)));
        }
        let history = if requires_grad { History::Leaf(None) } else { History::Constant };
        Ok(self.store.new_tensor(data, history))
    }

    /// `term`, which has the shape `from`, repeated to fill `to`.
    pub(super) fn expand(&mut self, term: Term, from: &[usize], to: &[usize]) -> Term {
        if from == to {
            return term;
        }
        let elements = to.iter().product();
        let map = self.map_of(Map::Gather, elements, || Layout::broadcast_places(from, to));
        Term { storage: term.storage, ..self.linear(&[(&term, map)], elements) }
    }

    fn read_as(&mut self, tensor: TensorId, shape: &[usize]) -> Term {
        let (term, own) = (self.read(tensor), self.data(tensor).layout.shape.clone());
        self.expand(term, &own, shape)
    }

    /// An operation that takes one or two tensors and gives a new one.
    pub(super) fn compute(
        &mut self,
        op: Op,
        input: TensorId,
        other: Option<TensorId>,
    ) -> Result<TensorId> {
        if op != Op::Clone {
            check_float(self.data(input).dtype)?;
        }
        match (op, other) {
            (Op::Matmul, Some(other)) => self.matmul(input, other),
            (_, Some(other)) => self.combine(op, input, other),
            (Op::Clone, _) => {
                let (data, source) = (self.new_like(input)?, self.read(input));
                Ok(self.copied(data, &source))
            }
            (Op::Sum | Op::Mean, _) => {
                let (data, term) = (self.new_result(input, &[])?, self.read(input));
                let map = self.map_of(Map::Scatter, term.elements, || vec![0; term.elements]);
                let sum = self.linear(&[(&term, map)], 1);
                let result =
                    if op == Op::Mean { self.scale(&sum, 1.0 / term.elements as f64) } else { sum };
                Ok(self.computed(data, &result))
            }
            _ => {
                let (data, term) = (self.new_like(input)?, self.read(input));
                let result = self.function(rule_of_function(op), &term, data.storage);
                Ok(self.computed(data, &result))
            }
        }
    }

    pub(super) fn arithmetic(&mut self, op: Op, left: Operand, right: Operand) -> Result<TensorId> {
        let (input, number, is_left) = match (left, right) {
            (Operand::Tensor(left), Operand::Tensor(right)) => {
                return self.compute(op, left, Some(right));
            }
            (Operand::Tensor(input), Operand::Number(number)) => (input, number, true),
            (Operand::Number(number), Operand::Tensor(input)) => (input, number, false),
            _ => return Err(Invalid::Misuse("one side must be a tensor".into())),
        };
        check_float(self.data(input).dtype)?;
        let (data, term) = (self.new_like(input)?, self.read(input));
        let result = match (op, is_left) {
            (Op::Add, _) => self.affine(&term, 1.0, number),
            (Op::Sub, true) => self.affine(&term, 1.0, -number),
            (Op::Sub, false) => self.affine(&term, -1.0, number),
            (Op::Mul, _) => self.scale(&term, number),
            (_, true) => self.scale(&term, 1.0 / number),
            (_, false) => self.reciprocal(number, &term),
        };
        Ok(self.computed(data, &result))
    }

    fn combine(&mut self, op: Op, left: TensorId, right: TensorId) -> Result<TensorId> {
        self.check_alike(left, right)?;
        let (a, b) = (self.shape(left), self.shape(right));
        if op == Op::CustomMul && a != b {
            return refuse(format!("the shapes {a:?} and {b:?} differ"));
        }
        let shape = broadcast(a, b)?;
        let data = self.new_result(left, &shape)?;
        let (a, b) = (self.read_as(left, &shape), self.read_as(right, &shape));
        let result = match op {
            Op::Mul => self.product(&a, &b),
            Op::CustomMul => self.custom_product(&a, &b),
            Op::Div => self.quotient(&a, &b),
            Op::Sub => self.linear(&[(&a, Map::Same), (&b, Map::Scale(-1.0))], a.elements),
            _ => self.linear(&[(&a, Map::Same), (&b, Map::Same)], a.elements),
        };
        Ok(self.computed(data, &result))
    }

    fn matmul(&mut self, left: TensorId, right: TensorId) -> Result<TensorId> {
        self.check_alike(left, right)?;
        let (a, b) = (self.shape(left), self.shape(right));
        let has_ranks = matches!((a.len(), b.len()), (1..=2, 1..=2));
        if !has_ranks || a.last() != b.first() {
            let reason = format!("the shapes {a:?} and {b:?} are not matrices or vectors that fit");
            return if has_ranks { misfit(reason) } else { refuse(reason) };
        }
        let (rows, columns) = (&a[..a.len() - 1], &b[1..]);
        let all @ [m, k, n] = [rows.iter().product(), b[0], columns.iter().product()];
        let data = self.new_result(left, &[rows, columns].concat())?;
        let terms = (m * n) as u64 * k as u64;
        if terms > limits::MATMUL_TERMS {
            let limit = limits::MATMUL_TERMS.ilog2();
            return Err(Invalid::OverLimit(format!(
                "it is over the limit of 2^{limit} multiplications"
            )));
        }
        self.work += terms;
        // Each product of an element of one with an element of the other, and then their sums.
        let (a, b) = (self.read(left), self.read(right));
        let (a, b) = (self.expand(a, &[1, m, k, 1], &all), self.expand(b, &[k, n], &all));
        let workspace = match a.room.device {
            Device::Cpu => matmul_workspace(all, data.dtype.bytes()),
            _ => 0,
        };
        self.note_recomputed(workspace);
        let products = self.product(&Term { room: Room { workspace, ..a.room }, ..a }, &b);
        let map = self
            .map_of(Map::Scatter, products.elements, || Layout::broadcast_places(&[m, 1, n], &all));
        let result = self.linear(&[(&products, map)], m * n);
        Ok(self.computed(data, &result))
    }

    /// The output of each stage. What their gradients need is computed again from `inputs`.
    pub(super) fn checkpoint(
        &mut self,
        inputs: &[TensorId],
        stages: &[Op],
    ) -> Result<Vec<TensorId>> {
        let (Some(&first), false) = (inputs.first(), stages.is_empty()) else {
            return Err(Invalid::Misuse("it needs an input and a stage".into()));
        };
        let storages = inputs.iter().map(|&input| self.data(input).storage).collect();
        // Each stage has an output, and may save an operand that it had to copy.
        let restored = Restored { blocks: 2 * stages.len() as u64, largest: 0 };
        self.keeping = Keeping::Recomputed(storages, restored);
        let mut latest = first;
        let outputs = Op::second_operands(stages, inputs.len()).map(|(op, other)| {
            latest = self.compute(op, latest, other.map(|index| inputs[index]))?;
            Ok(latest)
        });
        outputs.collect()
    }

    /// An operation in place.
    pub(super) fn change(
        &mut self,
        op: Op,
        target: TensorId,
        other: Option<Operand>,
    ) -> Result<TensorId> {
        self.check_writable(target)?;
        if let Some(Operand::Tensor(other)) = other {
            self.check_fits_into(target, other)?;
        }
        let (data, mut before) = (self.data(target).clone(), self.read(target));
        let operand = match other {
            Some(Operand::Tensor(other)) => {
                let mut operand = self.read_as(other, &data.layout.shape);
                // The gradients need the values as they were, so what is overwritten is copied.
                if operand.storage == before.storage {
                    operand.storage = Some(self.new_like(other)?.storage);
                }
                before.storage = Some(self.new_like(target)?.storage);
                Some(operand)
            }
            _ => None,
        };
        self.touch(data.storage, true);
        self.store.storages[data.storage].version += 1;
        let after = match (op, other, operand) {
            (Op::MulInPlace, _, Some(operand)) => self.product(&before, &operand),
            (_, _, Some(operand)) => {
                self.linear(&[(&before, Map::Same), (&operand, Map::Same)], before.elements)
            }
            (Op::MulInPlace, Some(Operand::Number(number)), _) => self.scale(&before, number),
            (_, Some(Operand::Number(number)), _) => self.affine(&before, 1.0, number),
            _ => self.function(rule_of_function(op), &before, data.storage),
        };
        self.set_values(&data, &after.values);
        self.rewrite_history(target, &after);
        Ok(target)
    }

    fn rewrite_history(&mut self, target: TensorId, after: &Term) {
        let (base, Some(mut edge)) = (self.base(target), after.edge) else { return };
        if base != target {
            let rest = Term { edge: self.edge(base), ..self.look(self.data(base)) };
            let parts = [
                (&rest, self.window(Map::Erase, target)),
                (after, self.window(Map::Scatter, target)),
            ];
            edge = self.linear(&parts, rest.elements).edge.expect("an input wants a gradient");
        }
        self.note_output(edge, self.data(base).storage);
        self.store.tensors[base].history = History::Computed(edge);
    }

    fn check_writable(&self, target: TensorId) -> Result<()> {
        check_float(self.data(target).dtype)?;
        if self.store.storages[self.data(target).storage].is_read_only {
            refuse("the tensor was imported as read-only")
        } else if self.recording
            && matches!(self.store.tensors[self.base(target)].history, History::Leaf(_))
        {
            refuse("a leaf that requires a gradient can change only under `no_grad`")
        } else {
            Ok(())
        }
    }
}
