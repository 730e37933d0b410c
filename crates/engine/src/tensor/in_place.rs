//! Arithmetic that changes a tensor, and with it every view of its memory.

use std::sync::Arc;

use leakgate_cudasim::kernel::Function;

use super::{Operand, Second, Tensor, broadcast_shape};
use crate::autograd::{self, Edge, GradientRule, History, Variable};
use crate::planted::Bug;
use crate::{Error, Result, lock};

impl Tensor {
    /// Adds `other` in place.
    pub fn add_<'a>(&self, other: impl Into<Operand<'a>>) -> Result<()> {
        self.map_in_place("add_", Function::Add, other.into())
    }

    /// Multiplies by `other` in place.
    pub fn mul_<'a>(&self, other: impl Into<Operand<'a>>) -> Result<()> {
        self.map_in_place("mul_", Function::Mul, other.into())
    }

    /// [`Self::exp`] in place.
    pub fn exp_(&self) -> Result<()> {
        self.map_in_place("exp_", Function::Exp, 0.0.into())
    }

    /// [`Self::relu`] in place.
    pub fn relu_(&self) -> Result<()> {
        self.map_in_place("relu_", Function::Relu, 0.0.into())
    }

    fn map_in_place(&self, op: &'static str, function: Function, other: Operand) -> Result<()> {
        self.check_writable(op)?;
        let (data, mut before) = (self.data(), self.variable());
        let edge = match other {
            Operand::Number(number) => {
                data.map_from(function, data, Second::Number(number))?;
                data.storage.bump_version();
                Variable::history_with_number((data, before.edge), function, number, data)?
            }
            Operand::Tensor(other) => {
                let other = self.operand_for_change(op, other)?;
                if function == Function::Mul && other.edge.is_some() {
                    // The other's gradient needs the values that are about to be overwritten.
                    before.data = data.duplicate()?;
                }
                data.map_from(function, data, Second::Data(&other.data))?;
                data.storage.bump_version();
                before.history_of_combining(function, other)?
            }
        };
        if let Some(edge) = edge {
            let cycle = if self.is_view() { Bug::InplaceViewCycle } else { Bug::SavedOutputCycle };
            if data.engine().has(cycle) {
                edge.save_whole(self);
            }
            self.rewrite_history(Some(edge));
        }
        Ok(())
    }

    fn check_writable(&self, op: &'static str) -> Result<()> {
        self.data().check_float(op)?;
        let (base, history) = self.base();
        let reason = if self.data().storage.is_read_only() {
            "the tensor was imported as read-only"
        } else if base.data().layout.may_overlap() {
            "the tensor's elements overlap"
        } else if autograd::is_recording() && matches!(*lock(history), History::Leaf(_)) {
            "a leaf that requires a gradient can change only under `no_grad`"
        } else {
            return Ok(());
        };
        Err(Error::invalid(op, reason))
    }

    /// `other` in this tensor's shape, and in memory that the change will not touch.
    fn operand_for_change(&self, op: &'static str, other: &Self) -> Result<Variable> {
        self.data().check_alike(op, other.data())?;
        if *broadcast_shape(op, self.shape(), other.shape())? != *self.shape() {
            return Err(Error::shapes(op, self.shape(), other.shape()));
        }
        let mut other = other.variable();
        if Arc::ptr_eq(&other.data.storage, &self.data().storage) {
            other.data = other.data.duplicate()?;
        }
        Ok(other.expand(self.shape()))
    }

    /// Makes `edge` the history of this tensor's elements.
    fn rewrite_history(&self, edge: Option<Edge>) {
        let mut history = lock(self.base().1);
        *history = History::from(match self.window() {
            Some(window) => Edge::to_new_node(
                self.data(),
                GradientRule::overwrite(window),
                [history.edge(), edge],
            ),
            None => edge,
        });
    }
}
