//! Operations whose forward and backward are the user's.

use std::cell::RefCell;
use std::sync::Arc;

use super::node::Node;
use super::rule::Gradients;
use super::saved::has_stopped_early;
use super::{Edge, GradientRule, Variable, is_recording, no_grad};
use crate::flat::Flat;
use crate::planted::Bug;
use crate::sync::Mutex;
use crate::tensor::{Data, Description};
use crate::{Error, Result, Tensor, lock};

type Backward = dyn Fn(&Tensor, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// What the forward of a [`custom_function`] saves tensors with.
#[derive(Debug)]
pub struct FunctionContext(RefCell<Vec<Tensor>>);

impl FunctionContext {
    /// Adds `tensor` to those that backward is given.
    pub fn save(&self, tensor: &Tensor) {
        self.0.borrow_mut().push(tensor.clone());
    }
}

pub(crate) struct Custom {
    backward: Flat<Backward>,
    inputs: Box<[Description]>,
    /// One for each saved tensor.
    roles: Box<[Role]>,
    /// Planted: the node has the list while it is being packed.
    to_save: Mutex<Vec<Tensor>>,
}

/// Where a saved tensor gets its history back from.
#[derive(Clone, Copy)]
enum Role {
    Input(usize),
    Output,
    Other,
}

/// `forward(inputs)`, run under [`no_grad`], as one operation that `backward` differentiates.
///
/// `backward` gets the output's gradient and the saved tensors, and gives a gradient for each
/// input, where `None` means zeros. Saved tensors are kept like those of any operation. Under
/// `create_graph`, those that are an input or the output have their history. It must not change
/// the gradient in place, since others may share it.
pub fn custom_function(
    inputs: &[Tensor],
    forward: impl FnOnce(&FunctionContext, &[Tensor]) -> Result<Tensor>,
    backward: impl Fn(&Tensor, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<Tensor> {
    let edges: Vec<_> = inputs.iter().map(|input| is_recording().then(|| input.edge())?).collect();
    let context = FunctionContext(RefCell::default());
    let made = no_grad(|| forward(&context, inputs))?;
    if edges.iter().all(Option::is_none) || !made.dtype().is_float() {
        return Ok(made.detach());
    }
    let mut to_save = context.0.into_inner();
    let role = |saved: &Tensor| match inputs.iter().position(|input| input.is(saved)) {
        Some(slot) => Role::Input(slot),
        None if saved.is(&made) => Role::Output,
        None => Role::Other,
    };
    let custom = Arc::new(Custom {
        backward: Flat::new(Box::new(backward)),
        inputs: inputs.iter().map(|input| Description::of(input.data())).collect(),
        roles: to_save.iter().map(role).collect(),
        to_save: Mutex::default(),
    });
    let node = Node::new(made.data(), GradientRule::Custom(custom.clone()), edges.into());
    // A new handle, since `made` may be an input or a tensor that `forward` captured.
    let output = Variable { data: made.data().clone(), edge: Some(Edge::Node(node.clone())) };
    let output = output.into_user_tensor()?;
    to_save.iter_mut().filter(|saved| saved.is(&made)).for_each(|saved| *saved = output.clone());

    if made.data().engine().has(Bug::EarlyStopSkipsCleanup) {
        lock(&custom.to_save).clone_from(&to_save);
    }
    let packed = node.save(to_save.iter().map(|saved| Some(saved.data())));
    if packed.is_ok() || !has_stopped_early() {
        lock(&custom.to_save).clear();
    }
    packed.map(|()| output)
}

impl Custom {
    pub(super) fn differentiate(
        &self,
        node: &Arc<Node>,
        gradient: Variable,
        saved: impl IntoIterator<Item = Data>,
        create_graph: bool,
    ) -> Result<Gradients> {
        let restore = |(data, role): (Data, &Role)| {
            let edge = match *role {
                Role::Input(slot) if create_graph => node.edges[slot].clone(),
                Role::Output if create_graph => Some(Edge::Node(node.clone())),
                _ => None,
            };
            Tensor::from_variable(Variable { data, edge })
        };
        let saved: Vec<_> = saved.into_iter().zip(&self.roles).map(restore).collect();
        let gradients = (self.backward)(&gradient.into_user_tensor()?, &saved)?;
        if gradients.len() != self.inputs.len() {
            let (given, inputs) = (gradients.len(), self.inputs.len());
            let reason = format!("a custom function gave {given} gradients for {inputs} inputs");
            return Err(Error::invalid("backward", reason));
        }
        let accept = |(slot, gradient): (usize, Option<Tensor>)| {
            let (input, is_wanted) = (&self.inputs[slot], node.edges[slot].is_some());
            match gradient {
                Some(gradient) => {
                    input.check("a custom function", gradient.data())?;
                    Ok(is_wanted.then(|| gradient.variable()))
                }
                None if is_wanted => Ok(Some(Variable { data: input.zeros()?, edge: None })),
                None => Ok(None),
            }
        };
        gradients.into_iter().enumerate().map(accept).collect()
    }
}
