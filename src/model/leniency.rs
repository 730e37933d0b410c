//! What the model claims of a library that does not follow PyTorch: only what any sane one owes.
//!
//! Where libraries differ on what a step means, it is unsupported. Where they differ on what they
//! keep, all that they might keep is alive.

use super::compute::Operand;
use super::store::{Edge, History, StorageId, TensorId};
use super::{Invalid, Model, Result};
use crate::program::{Op, Promise, Step, Value};

fn unsupported<T>(reason: &str) -> Result<T> {
    Err(Invalid::Unsupported(reason.into()))
}

impl Model {
    pub(super) fn apply_leniently(&mut self, step: &Step) -> Result<Value> {
        self.check_supported(step)?;
        let mut inputs = Vec::new();
        for argument in &step.arguments {
            argument.for_each_handle(&mut |handle| {
                inputs.extend(self.storage_of(handle).map(|storage| storage.id));
            });
        }
        let result = self.dispatch(step.op, &step.arguments).map_err(|invalid| match invalid {
            Invalid::Misfit(_) if !step.op.changes_in_place() => invalid,
            Invalid::Misfit(reason) | Invalid::Refusal(reason) => {
                Invalid::Unsupported(format!("libraries differ on this: {reason}"))
            }
            _ => invalid,
        })?;
        let is_new = |tensor| match step.op {
            Op::To => tensor != self.tensor_of(&step.arguments[0]),
            op => op != Op::Grad && !op.changes_in_place(),
        };
        let mut made = Vec::new();
        result.for_each_handle(&mut |handle| {
            made.extend(self.tensor_if_any(&Value::Handle(handle)).filter(|&id| is_new(id)));
        });
        made.into_iter().for_each(|tensor| self.allow_for(step.op, tensor, &inputs));
        Ok(result)
    }

    fn check_supported(&self, Step { op, arguments, .. }: &Step) -> Result<()> {
        if let Some(what) = arguments.iter().find_map(|value| self.dialect.lacks_value(value)) {
            return unsupported(&format!("the subject has no {what}"));
        }
        if *op == Op::Backward && arguments[2].flag() {
            return unsupported("the subject has no `create_graph`");
        }
        if !op.changes_in_place() {
            return Ok(());
        }
        let target = self.tensor_of(&arguments[0]);
        let records_operand = arguments.get(1).is_some_and(|other| {
            matches!(self.operand(other), Operand::Tensor(id) if self.recording && self.requires_grad(id))
        });
        if records_operand || matches!(self.store.tensors[target].history, History::Computed(_)) {
            unsupported("libraries differ on the history of a change in place")
        } else if self.store.storages[self.data(target).storage].may_be_shared {
            unsupported("libraries differ on whether another tensor sees this change")
        } else {
            Ok(())
        }
    }

    /// Notes what the new `tensor` may keep, or share its memory with.
    fn allow_for(&mut self, op: Op, tensor: TensorId, inputs: &[StorageId]) {
        let own = self.data(tensor).storage;
        if let History::Computed(Edge::Node(node)) = self.store.tensors[tensor].history {
            let storages = inputs.iter().chain([&own]);
            let pins = storages.map(|&id| (id, self.store.storages[id].version)).collect();
            self.store.pins.insert(node, pins);
        }
        let are_values = !self.dialect.promises(Promise::ViewsShareMemory);
        let is_view = inputs.contains(&own);
        // Whether `reshape` copies depends on strides, which are the library's choice.
        if op == Op::Reshape || is_view && are_values {
            let storages = inputs.iter().chain([&own]);
            storages.for_each(|&id| self.store.storages[id].may_be_shared = true);
        }
        let is_empty = self.data(tensor).layout.elements() == 0;
        self.has_made_empty |= is_empty;
        let may_alias = op == Op::Reshape
            || is_empty
            || are_values && (op == Op::Clone || op == Op::Cat && inputs.len() == 1);
        if may_alias && !is_view {
            self.store.storages[own].may_keep = inputs.into();
        }
    }
}
