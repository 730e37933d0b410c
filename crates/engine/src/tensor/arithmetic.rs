//! Arithmetic that makes new tensors.

use leakgate_cudasim::kernel::Function;

use super::{Layout, Second, Tensor};
use crate::autograd::Variable;
use crate::planted::Bug;
use crate::{Error, Result};

/// The other side of an operation: a `&Tensor`, which broadcasts, or an `f64`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// A tensor of the same type, on the same device.
    Tensor(&'a Tensor),
    /// One number for every element.
    Number(f64),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<f64> for Operand<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<'a> Operand<'a> {
    fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl Tensor {
    fn map(&self, op: &'static str, function: Function, other: Operand) -> Result<Self> {
        self.data().check_float(op)?;
        let result = match other {
            Operand::Number(number) => self.with_number(function, number),
            Operand::Tensor(other) => {
                self.data().check_alike(op, other.data())?;
                let shape = super::broadcast_shape(op, self.shape(), other.shape())?;
                let (first, second) = (self.variable().expand(&shape), other.variable());
                first.combine(function, second.expand(&shape)).map(Self::from_variable)
            }
        };
        let operands = [Some(self), other.tensor()].into_iter().flatten();
        let result = result.map_err(|error| error.leaving(operands))?;
        if self.data().engine().has(Bug::SavedOutputCycle) {
            result.edge().inspect(|edge| edge.save_whole(&result));
        }
        Ok(result)
    }

    /// [`Variable::with_number`] with no copy of the input's handle.
    fn with_number(&self, function: Function, number: f64) -> Result<Self> {
        let input = (self.data(), self.recorded_edge());
        let data = self.data().map(function, Second::Number(number))?;
        let edge = Variable::history_with_number(input, function, number, &data)?;
        Ok(Self::new(data, edge.into()))
    }

    /// `self + other`
    pub fn add<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
        self.map("add", Function::Add, other.into())
    }

    /// `self - other`
    pub fn sub<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
        self.map("sub", Function::Sub, other.into())
    }

    /// `self * other`, element by element.
    pub fn mul<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
        self.map("mul", Function::Mul, other.into())
    }

    /// `self / other`, element by element.
    pub fn div<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
        self.map("div", Function::Div, other.into())
    }

    /// `number - self`
    pub fn rsub(&self, number: f64) -> Result<Self> {
        self.map("sub", Function::SubFrom, number.into())
    }

    /// `number / self`
    pub fn rdiv(&self, number: f64) -> Result<Self> {
        self.map("div", Function::DivInto, number.into())
    }

    /// e to the power of each element.
    pub fn exp(&self) -> Result<Self> {
        self.map("exp", Function::Exp, 0.0.into())
    }

    /// The hyperbolic tangent of each element.
    pub fn tanh(&self) -> Result<Self> {
        self.map("tanh", Function::Tanh, 0.0.into())
    }

    /// Each element, or zero where it is negative.
    pub fn relu(&self) -> Result<Self> {
        self.map("relu", Function::Relu, 0.0.into())
    }

    /// The sum of all elements, with no dimensions.
    pub fn sum(&self) -> Result<Self> {
        self.data().check_float("sum")?;
        self.variable()
            .sum_to(&[], 1.0)
            .map(Self::from_variable)
            .map_err(|error| error.leaving([self]))
    }

    /// The mean of all elements, with no dimensions.
    pub fn mean(&self) -> Result<Self> {
        self.data().check_float("mean")?;
        let scale = 1.0 / self.data().layout.count() as f64;
        self.variable()
            .sum_to(&[], scale)
            .map(Self::from_variable)
            .map_err(|error| error.leaving([self]))
    }

    /// The product of two matrices. A vector counts as a row on the left and a column on the right.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.data().check_float("matmul")?;
        self.data().check_alike("matmul", other.data())?;
        let (left, right) = (self.shape(), other.shape());
        if !(1..=2).contains(&left.len())
            || !(1..=2).contains(&right.len())
            || left.last() != right.first()
        {
            return Err(Error::shapes("matmul", left, right));
        }
        let as_matrix = |tensor: &Self, new_dim| match tensor.shape() {
            [_] => tensor.view(tensor.data().layout.unsqueezed(new_dim)).variable(),
            _ => tensor.variable(),
        };
        let product = as_matrix(self, 0).matmul(as_matrix(other, 1));
        let product = product.map_err(|error| error.leaving([self, other]))?;
        let shape = [&left[..left.len() - 1], &right[1..]].concat();
        let product =
            if shape.len() == 2 { product } else { product.relabel(Layout::contiguous(&shape)) };
        Ok(Self::from_variable(product))
    }
}
