//! The gradient of each operation.

use std::sync::Arc;

use leakgate_cudasim::kernel::Function::{self, Div, Gate, Mul, SubFrom};
use smallvec::{SmallVec, smallvec};

use super::checkpoint::Recomputations;
use super::custom::Custom;
use super::node::Node;
use super::{BackwardOptions, Edge, Variable};
use crate::planted::Bug;
use crate::tensor::{Data, Layout};
use crate::{Device, Result};

/// What a node does with the gradient that reaches it.
pub(crate) enum GradientRule {
    Scale(f64),
    Add,
    Sub,
    Mul,
    Div,
    /// This number, divided by the input.
    DivInto(f64),
    Exp,
    Tanh,
    /// The gradient passes where the saved tensor is positive.
    Gate,
    Matmul,
    Transpose,
    /// With the input's shape.
    Expand(Box<[usize]>),
    Sum {
        shape: Box<[usize]>,
        scale: f64,
    },
    Cat {
        dim: usize,
        sizes: Box<[usize]>,
    },
    /// With the input's device.
    Transfer(Device),
    /// The output is a view of the input.
    Restride(Box<Window>),
    /// The output is the first input, with the second written over a view of it.
    Overwrite(Box<Window>),
    Custom(Arc<Custom>),
}

/// One for each input of a node, if it wants one.
pub(super) type Gradients = SmallVec<[Option<Variable>; 2]>;

/// Two layouts over one stretch of memory. Neither names an element twice.
#[derive(Clone)]
pub(crate) struct Window {
    pub from: Layout,
    pub to: Layout,
    pub span: usize,
}

impl Window {
    pub fn new(base: &Layout, view: &Layout) -> Self {
        Self { from: base.at(0), to: view.at(view.offset - base.offset), span: base.span() }
    }

    fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone(), span: self.span }
    }

    pub fn source_fills_span(&self) -> bool {
        self.from.count() == self.span
    }
}

impl GradientRule {
    pub fn restride(window: Window) -> Self {
        Self::Restride(Box::new(window))
    }

    pub fn overwrite(window: Window) -> Self {
        Self::Overwrite(Box::new(window))
    }

    pub fn transfer_from(input: &Data) -> Self {
        Self::Transfer(input.device().compute())
    }
}

/// The gradient of each input of `node` that wants one.
pub(super) fn differentiate(
    node: &Arc<Node>,
    gradient: Variable,
    options: BackwardOptions,
    recomputations: &mut Recomputations,
) -> Result<Gradients> {
    let Some(saved) = node.unpack_saved(options.retains_graph(), recomputations)? else {
        return Ok(Gradients::new());
    };
    if let GradientRule::Custom(custom) = &node.rule {
        let saved = saved.into_iter().flatten();
        return custom.differentiate(node, gradient, saved, options.creates_graph());
    }
    // A saved tensor has no history of its own. It gets back the one that it had from the node.
    let unpack = |slot: usize, edge: Option<Edge>| Variable {
        data: saved[slot].clone().expect("a rule saves what its gradients need"),
        edge: edge.filter(|_| options.creates_graph()),
    };
    let input = |slot: usize| unpack(slot, node.edges[slot].clone());
    let output = || unpack(0, Some(Edge::Node(node.clone())));

    if let (GradientRule::Matmul, Some(Bug::FrozenWeightGrads)) = (&node.rule, node.edges.planted)
        && let Some(frozen) = node.edges.iter().position(Option::is_none)
    {
        let weight = input(frozen).data;
        let unused = weight.allocate_result(weight.shape())?;
        unused.fill(0.0)?;
        recomputations.kept_to_the_end.push(unused);
    }
    if let GradientRule::Cat { dim, sizes } = &node.rule {
        return split(gradient, *dim, sizes, &node.edges);
    }
    let of_input = |slot: usize, g: Variable| match (&node.rule, slot) {
        (GradientRule::Scale(factor), _) => g.scale(*factor),
        (GradientRule::Add, _) | (GradientRule::Sub, 0) => Ok(g),
        (GradientRule::Sub, _) => g.scale(-1.0),
        (GradientRule::Mul, _) => g.combine(Mul, input(1 - slot)),
        (GradientRule::Div, 0) => g.combine(Div, input(1)),
        (GradientRule::Div, _) => {
            g.combine(Div, input(1))?.combine(Mul, input(0).combine(Div, input(1))?)?.scale(-1.0)
        }
        (GradientRule::DivInto(number), _) => {
            g.combine(Div, input(0))?.combine(Div, input(0))?.scale(-number)
        }
        (GradientRule::Exp, _) => g.combine(Mul, output()),
        (GradientRule::Tanh, _) => {
            g.combine(Mul, output().combine(Mul, output())?.with_number(SubFrom, 1.0)?)
        }
        (GradientRule::Gate, _) => g.combine(Gate, unpack(0, None)),
        (GradientRule::Matmul, 0) => g.matmul(input(1).transpose_matrix()),
        (GradientRule::Matmul, _) => input(0).transpose_matrix().matmul(g),
        (GradientRule::Transpose, _) => Ok(g.transpose_matrix()),
        (GradientRule::Expand(shape), _) => g.sum_to(shape, 1.0),
        (GradientRule::Sum { shape, scale }, _) => Ok(g.scale(*scale)?.expand(shape)),
        (GradientRule::Transfer(device), _) if *device == g.data.device() => Ok(g),
        (GradientRule::Transfer(device), _) => g.transfer(*device, false),
        (GradientRule::Restride(window), _) => g.restride(window.reversed()),
        (GradientRule::Overwrite(window), 0) => g.erase((**window).clone()),
        (GradientRule::Overwrite(window), _) => g.restride((**window).clone()),
        (GradientRule::Cat { .. } | GradientRule::Custom(_), _) => {
            unreachable!("it was handled above")
        }
    };
    Ok(match &node.edges[..] {
        [Some(_), Some(_)] => {
            smallvec![Some(of_input(0, gradient.clone())?), Some(of_input(1, gradient)?)]
        }
        [None, Some(_)] => smallvec![None, Some(of_input(1, gradient)?)],
        _ => smallvec![Some(of_input(0, gradient)?)],
    })
}

fn split(
    gradient: Variable,
    dim: usize,
    sizes: &[usize],
    edges: &[Option<Edge>],
) -> Result<Gradients> {
    let whole = Layout::contiguous(gradient.data.shape());
    // Once it is contiguous, each piece is a view.
    let gradient = if gradient.data.layout.strides == whole.strides {
        gradient
    } else {
        gradient.duplicate()?
    };
    let mut start = 0;
    let piece = |(&size, edge): (&usize, &Option<Edge>)| {
        let window = Window::new(&whole, &whole.narrowed(dim, start, size));
        start += size;
        edge.as_ref().map(|_| gradient.clone().restride(window)).transpose()
    };
    sizes.iter().zip(edges).map(piece).collect()
}

/// Adds `more` to a sum that may not have begun.
pub(super) fn accumulate(sum: Option<Variable>, more: Variable) -> Result<Variable> {
    match sum {
        Some(sum) => sum.combine(Function::Add, more),
        None => Ok(more),
    }
}
