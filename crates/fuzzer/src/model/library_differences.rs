//! What the model claims of a library other than the engine.
//!
//! Where libraries differ on what a step means, it is unsupported. Where they differ on what they
//! keep, all that they might keep is alive.

use super::store::{Edge, History, NodeId, Pins, StorageId, TensorId};
use super::{Invalid, Model, Result};
use crate::program::{Family, Op, Promise, Step, Value};

fn unsupported<T>(reason: &str) -> Result<T> {
    Err(Invalid::Unsupported(reason.into()))
}

impl Model {
    pub(super) fn apply_with_differences(&mut self, step: &Step) -> Result<Value> {
        self.check_supported(step)?;
        let mut inputs = Vec::new();
        for argument in &step.arguments {
            argument.for_each_handle(&mut |handle| {
                inputs.extend(self.tensor_if_any(&Value::Handle(handle)));
            });
        }
        let result = self.dispatch(step.op, &step.arguments).map_err(|invalid| match invalid {
            // A hook's factor is met only in `backward`.
            Invalid::Misfit(_) if !step.op.changes_in_place() && step.op != Op::RegisterHook => {
                invalid
            }
            Invalid::Misfit(reason) | Invalid::Refusal(reason) => {
                Invalid::Unsupported(format!("libraries differ on this: {reason}"))
            }
            _ => invalid,
        })?;
        if step.op.changes_in_place() {
            self.allow_for_change(step.op, &inputs);
        } else if step.op != Op::Grad {
            let mut made = Vec::new();
            result.for_each_handle(&mut |handle| {
                made.extend(self.tensor_if_any(&Value::Handle(handle)));
            });
            made.retain(|tensor| !inputs.contains(tensor));
            made.into_iter().for_each(|tensor| self.allow_for(step.op, tensor, &inputs));
        }
        Ok(result)
    }

    fn check_supported(&self, Step { op, arguments, .. }: &Step) -> Result<()> {
        if let Some(what) = arguments.iter().find_map(|value| self.dialect.lacks_value(value)) {
            return unsupported(&format!("the subject has no {what}"));
        }
        if *op == Op::Backward && arguments[2].flag() && !self.dialect.follows_torch() {
            return unsupported("the subject has no `create_graph`");
        }
        if !op.changes_in_place() {
            return Ok(());
        }
        let target = self.tensor_of(&arguments[0]);
        let operand = arguments.get(1).and_then(|other| self.tensor_if_any(other));
        let has_history = matches!(self.store.tensors[target].history, History::Computed(_))
            || operand.is_some_and(|id| self.recording && self.requires_grad(id));
        let storage = self.data(target).storage;
        if has_history && !self.dialect.follows_torch() {
            unsupported("libraries differ on the history of a change in place")
        } else if self.store.storages[storage].may_be_shared {
            unsupported("libraries differ on whether another tensor sees this change")
        } else if self.dialect.follows_torch()
            && operand.is_some_and(|id| self.data(id).storage == storage)
        {
            unsupported("libraries differ on a change in place that reads the same memory")
        } else {
            Ok(())
        }
    }

    fn pin(&mut self, node: NodeId, tensors: &[TensorId], result: Option<StorageId>) -> &mut Pins {
        let storages = tensors.iter().map(|&id| self.data(id).storage).chain(result);
        let pins = Pins {
            storages: storages.map(|id| (id, self.store.storages[id].version)).collect(),
            tensors: if self.dialect.follows_torch() { tensors.into() } else { Default::default() },
            outlast_backward: false,
        };
        self.store.pins.entry(node).insert_entry(pins).into_mut()
    }

    /// A library may give a gradient a graph where the model has none, and so all that is made of it.
    fn inherit_graphs(&mut self, own: StorageId, inputs: &[TensorId]) {
        for &input in if self.recording { inputs } else { &[] } {
            for edge in self.store.storages[self.data(input).storage].may_keep_graphs.clone() {
                self.keep_graph(own, edge);
            }
        }
    }

    fn keep_graph(&mut self, storage: StorageId, edge: Edge) {
        let graphs = &mut self.store.storages[storage].may_keep_graphs;
        if !graphs.contains(&edge) {
            *graphs = graphs.iter().copied().chain([edge]).collect();
        }
    }

    /// `graph` is the one that was differentiated, if the gradient may have a graph too.
    pub(super) fn allow_for_gradient(&mut self, leaf: TensorId, graph: Option<Edge>) {
        let Some(gradient) = self.gradient(leaf).and_then(|gradient| *gradient) else { return };
        let storage = self.data(gradient).storage;
        self.store.storages[storage].may_be_part = true;
        graph.into_iter().for_each(|edge| self.keep_graph(storage, edge));
    }

    /// The first of `inputs` has been changed.
    fn allow_for_change(&mut self, op: Op, inputs: &[TensorId]) {
        let own = self.data(inputs[0]).storage;
        self.inherit_graphs(own, &inputs[1..]);
        if let (History::Computed(Edge::Node(node)), true) =
            (self.store.tensors[self.base(inputs[0])].history, self.recording)
        {
            let saves_result = matches!(op, Op::ExpInPlace | Op::ReluInPlace);
            self.pin(node, &inputs[1..], saves_result.then_some(own));
        }
    }

    /// Notes what the new `tensor` may keep, or share its memory with.
    fn allow_for(&mut self, op: Op, tensor: TensorId, tensors: &[TensorId]) {
        let own = self.data(tensor).storage;
        if let History::Computed(Edge::Node(node)) = self.store.tensors[tensor].history {
            // One record of a checkpoint's inputs serves all of its nodes.
            self.pin(node, tensors, Some(own)).outlast_backward = op == Op::Checkpoint;
        }
        if let (History::ViewOf(_), &[outer]) = (self.store.tensors[tensor].history, tensors)
            && self.requires_grad(outer)
        {
            self.store.outer_views.insert(tensor, outer);
        }
        self.inherit_graphs(own, tensors);
        let inputs: Vec<_> = tensors.iter().map(|&id| self.data(id).storage).collect();
        let are_values = !self.dialect.promises(Promise::ViewsShareMemory);
        let is_view = inputs.contains(&own);
        // PyTorch refuses to differentiate one of several views once any has changed.
        let is_one_of_several = op == Op::Split && self.dialect.follows_torch();
        // Whether these copy depends on strides and devices, and is the library's choice.
        let may_copy = op == Op::Reshape || op.family() == Family::Parallel;
        if may_copy || is_one_of_several || is_view && are_values {
            let storages = inputs.iter().chain([&own]);
            storages.for_each(|&id| self.store.storages[id].may_be_shared = true);
        }
        let is_empty = self.data(tensor).layout.elements() == 0;
        self.has_made_empty |= is_empty;
        let may_alias = may_copy
            || is_empty
            || are_values && (op == Op::Clone || op == Op::Cat && inputs.len() == 1);
        if may_alias && !is_view {
            self.store.storages[own].may_keep = inputs.into();
            // An import has a block of its own round the memory, which nothing else follows.
            self.store.storages[own].may_be_part |=
                tensors.iter().any(|&id| self.data(id).loans > 0);
        }
    }
}
