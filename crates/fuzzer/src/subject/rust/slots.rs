//! The tensors that a program holds, and what is known of each.

use std::fmt::Write;

use leakgate_probe::private::untracked;
use slotmap::new_key_type;
use smallvec::SmallVec;

use super::RustAdapter;
use crate::program::{Class, DType, Device, Dims, Handle, Value};
use crate::subject::Subject;

pub(super) const GRADIENT: &str = "a gradient";
pub(super) const FROM_GRADIENT: &str = "a tensor that was made from a gradient";

new_key_type! {
    pub(super) struct SlotId;
}

#[derive(Clone)]
pub(super) struct Facts {
    pub shape: Dims,
    pub dtype: DType,
    pub device: Device,
    pub has_history: bool,
    /// Those that its history leads to. A leaf has only itself.
    pub leaves: SmallVec<[SlotId; 2]>,
    /// Its name as a holder, if it comes from a gradient. Other tensors go by their variable.
    pub source: Option<&'static str>,
}

impl Facts {
    pub fn constant(shape: Dims, dtype: DType, device: Device) -> Self {
        Self { shape, dtype, device, has_history: false, leaves: SmallVec::new(), source: None }
    }

    pub fn detached(&self) -> Self {
        Self::constant(self.shape.clone(), self.dtype, self.device)
    }
}

/// Several handles may name one, and a change in place shows through them all.
pub(super) struct Slot<T> {
    /// It is out while it is changed in place.
    pub tensor: Option<T>,
    pub facts: Facts,
    pub gradient: Option<SlotId>,
    owners: usize,
}

impl<T> Slot<T> {
    pub fn tensor(&self) -> &T {
        self.tensor.as_ref().expect("a run ends when a change in place fails")
    }
}

impl<S: Subject> RustAdapter<'_, S> {
    pub(super) fn keep(&mut self, tensor: S::Tensor, facts: Facts) -> SlotId {
        let slot = Slot { tensor: Some(tensor), facts, gradient: None, owners: 0 };
        untracked(|| self.slots.insert(slot))
    }

    pub(super) fn new_handle_for(&mut self, slot: SlotId) -> Value {
        self.slots[slot].owners += 1;
        Value::Handle(Handle { class: Class::Tensor, id: untracked(|| self.handles.insert(slot)) })
    }

    pub(super) fn slot_of(&self, value: &Value) -> SlotId {
        self.handles[value.handle().id]
    }

    pub(super) fn is_leaf(&self, slot: SlotId) -> bool {
        self.slots[slot].facts.leaves[..] == [slot]
    }

    pub(super) fn set_gradient(&mut self, leaf: SlotId, gradient: Option<SlotId>) {
        gradient.iter().for_each(|&new| self.slots[new].owners += 1);
        if let Some(old) = std::mem::replace(&mut self.slots[leaf].gradient, gradient) {
            self.let_go(old);
        }
    }

    pub(super) fn let_go(&mut self, slot: SlotId) {
        self.slots[slot].owners -= 1;
        if self.slots[slot].owners == 0 {
            self.set_gradient(slot, None);
            self.slots.remove(slot);
        }
    }

    /// The tensors that `handles` reach, and a text that is the same whenever the same steps would
    /// lead to the same calls on them.
    pub fn reachable_state(&self, handles: &[Handle]) -> (Vec<&S::Tensor>, String) {
        let named = handles.iter().map(|handle| self.handles[handle.id]);
        let all: Vec<_> = named.flat_map(|id| [Some(id), self.slots[id].gradient]).collect();
        let place = |id: &SlotId| all.iter().position(|other| *other == Some(*id));
        let (mut tensors, mut form) = (Vec::new(), String::new());
        for (index, id) in all.iter().enumerate().filter_map(|(index, id)| Some((index, (*id)?))) {
            let Facts { shape, dtype, device, has_history, leaves, .. } = &self.slots[id].facts;
            let leaves = Vec::from_iter(leaves.iter().filter_map(place));
            let _ = write!(
                form,
                "{:?}",
                (index, place(&id), shape, dtype, device, has_history, leaves)
            );
            if place(&id) == Some(index) {
                tensors.push(self.slots[id].tensor());
            }
        }
        (tensors, form)
    }
}
