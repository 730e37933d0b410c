//! The differentiable operations. Gradients are computed with them too, which gives higher orders.
//!
//! Callers have checked the shapes, types and devices.

use leakgate_cudasim::kernel::Function;

use super::{Edge, GradientRule, Window};
use crate::planted::Bug;
use crate::tensor::{Data, Dims, Layout, Second};
use crate::{Device, Result, Tensor};

/// Data, and where its gradient goes.
#[derive(Clone)]
pub(crate) struct Variable {
    pub data: Data,
    pub edge: Option<Edge>,
}

impl Variable {
    /// `data` as a linear function of this alone. `rule` is only built if a gradient is wanted.
    pub fn derive(self, data: Data, rule: impl FnOnce(&Data) -> GradientRule) -> Self {
        let edge =
            self.edge.and_then(|edge| Edge::to_new_node(&data, rule(&self.data), [Some(edge)]));
        Self { data, edge }
    }

    /// This, for the user's code. Views of it can be differentiated only if no elements overlap,
    /// as those of an expanded gradient do.
    pub fn into_user_tensor(self) -> Result<Tensor> {
        let needs_copy = self.edge.is_some() && self.data.layout.may_overlap();
        Ok(Tensor::from_variable(if needs_copy { self.duplicate()? } else { self }))
    }

    pub fn with_number(self, function: Function, number: f64) -> Result<Self> {
        let data = self.data.map(function, Second::Number(number))?;
        Ok(Self {
            edge: Self::history_with_number((&self.data, self.edge), function, number, &data)?,
            data,
        })
    }

    #[inline]
    pub fn history_with_number(
        (input, edge): (&Data, Option<Edge>),
        function: Function,
        number: f64,
        output: &Data,
    ) -> Result<Option<Edge>> {
        let (rule, needed) = match function {
            Function::Add | Function::Sub => (GradientRule::Scale(1.0), None),
            Function::SubFrom => (GradientRule::Scale(-1.0), None),
            Function::Mul => (GradientRule::Scale(number), None),
            Function::Div => (GradientRule::Scale(1.0 / number), None),
            Function::DivInto => (GradientRule::DivInto(number), Some(input)),
            Function::Exp => (GradientRule::Exp, Some(output)),
            Function::Tanh => (GradientRule::Tanh, Some(output)),
            Function::Relu => (GradientRule::Gate, Some(output)),
            Function::Gate => unreachable!("a gate takes a tensor"),
        };
        Edge::to_saving_node(output, rule, [edge], [needed, None])
    }

    /// `other` has the same shape.
    pub fn combine(self, function: Function, other: Self) -> Result<Self> {
        let data = self.data.map(function, Second::Data(&other.data))?;
        Ok(Self { data, edge: self.history_of_combining(function, other)? })
    }

    pub fn history_of_combining(self, function: Function, other: Self) -> Result<Option<Edge>> {
        let saves_both = self.data.engine().has(Bug::SavesUnneededOperand);
        let for_other = (other.edge.is_some() || saves_both).then_some(&self.data);
        let for_self = (self.edge.is_some() || saves_both).then_some(&other.data);
        let (rule, needed) = match function {
            Function::Add => (GradientRule::Add, [None, None]),
            Function::Sub => (GradientRule::Sub, [None, None]),
            Function::Mul => (GradientRule::Mul, [for_other, for_self]),
            Function::Div => (GradientRule::Div, [for_other, Some(&other.data)]),
            Function::Gate => {
                return Edge::to_saving_node(
                    &self.data,
                    GradientRule::Gate,
                    [self.edge],
                    [for_self, None],
                );
            }
            _ => unreachable!("{function:?} takes a number"),
        };
        Edge::to_saving_node(&self.data, rule, [self.edge, other.edge], needed)
    }

    #[inline]
    pub fn scale(mut self, factor: f64) -> Result<Self> {
        let is_done = factor == 1.0 || self.edge.is_none() && self.data.scale_if_sole(factor)?;
        if is_done { Ok(self) } else { self.with_number(Function::Mul, factor) }
    }

    pub fn matmul(self, other: Self) -> Result<Self> {
        let data = self.data.matmul(&other.data)?;
        let needed = [
            other.edge.is_some().then_some(&self.data),
            self.edge.is_some().then_some(&other.data),
        ];
        Ok(Self {
            edge: Edge::to_saving_node(
                &data,
                GradientRule::Matmul,
                [self.edge, other.edge],
                needed,
            )?,
            data,
        })
    }

    pub fn transpose_matrix(self) -> Self {
        let data = self.data.view(self.data.layout.transposed(0, 1));
        self.derive(data, |_| GradientRule::Transpose)
    }

    pub fn expand(self, shape: &[usize]) -> Self {
        if self.data.shape() == shape {
            return self;
        }
        let data = self.data.view(self.data.layout.expanded(shape));
        self.derive(data, |input| GradientRule::Expand(input.shape().into()))
    }

    pub fn sum_to(self, shape: &[usize], scale: f64) -> Result<Self> {
        let data = self.data.sum_to(shape, scale)?;
        Ok(self.derive(data, |input| GradientRule::Sum { shape: input.shape().into(), scale }))
    }

    pub fn duplicate(self) -> Result<Self> {
        let data = self.data.duplicate()?;
        Ok(self.derive(data, |_| GradientRule::Scale(1.0)))
    }

    pub fn transfer(self, device: Device, non_blocking: bool) -> Result<Self> {
        let data = self.data.transfer(device, non_blocking)?;
        Ok(self.derive(data, GradientRule::transfer_from))
    }

    /// The same contiguous storage, which this fills, under another shape.
    pub fn relabel(self, layout: Layout) -> Self {
        let window = Window::new(&self.data.layout, &layout);
        let data = self.data.view(layout);
        self.derive(data, |_| GradientRule::restride(window))
    }

    /// Lays this out as `window.from` in memory that is otherwise zero, and reads `window.to`.
    pub fn restride(self, window: Window) -> Result<Self> {
        let is_laid_out =
            window.source_fills_span() && self.data.layout.strides == window.from.strides;
        let data = match is_laid_out {
            true => self.data.view(window.to.at(self.data.layout.offset + window.to.offset)),
            false => self.lay_out(&window)?.view(window.to.clone()),
        };
        Ok(self.derive(data, |_| GradientRule::restride(window)))
    }

    /// This, which has the shape of `window.from`, with zeros at the elements of `window.to`.
    pub fn erase(self, window: Window) -> Result<Self> {
        let memory = self.lay_out(&window)?;
        memory.view(window.to.clone()).fill(0.0)?;
        let data = memory.view(window.from.clone());
        Ok(Self {
            edge: Edge::to_new_node(&data, GradientRule::overwrite(window), [self.edge, None]),
            data,
        })
    }

    fn lay_out(&self, window: &Window) -> Result<Data> {
        let memory = self.data.allocate_result(&[window.span])?;
        if !window.source_fills_span() {
            memory.fill(0.0)?;
        }
        memory.view(window.from.clone()).copy_from(&self.data)?;
        Ok(memory)
    }

    pub fn cat(parts: Vec<Self>, dim: usize, shape: &Dims) -> Result<Self> {
        let data = parts[0].data.allocate_result(shape)?;
        let sizes: Box<[usize]> = parts.iter().map(|part| part.data.shape()[dim]).collect();
        let mut start = 0;
        for (part, &size) in parts.iter().zip(&sizes) {
            data.view(data.layout.narrowed(dim, start, size)).copy_from(&part.data)?;
            start += size;
        }
        let edges = parts.into_iter().map(|part| part.edge);
        Ok(Self { edge: Edge::to_new_node(&data, GradientRule::Cat { dim, sizes }, edges), data })
    }
}
