//! Runs a program's steps on a [`Subject`], and does the bookkeeping that adapters would all need.

mod lowering;
mod slots;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use leakgate_probe::driver_event::IS_ATTACHED;
use leakgate_probe::private::untracked;
use slab::Slab;
use slotmap::SlotMap;
use slots::{Slot, SlotId};

use super::panics::catching;
use super::{Adapter, Failure, StorageBlock, Subject, bytes_of};
use crate::program::{Device, Dialect, Handle, Step, Value};

pub struct RustAdapter<'a, S: Subject> {
    subject: &'a S,
    dialect: Dialect,
    slots: SlotMap<SlotId, Slot<S::Tensor>>,
    handles: Slab<SlotId>,
}

impl<'a, S: Subject> RustAdapter<'a, S> {
    pub fn new(subject: &'a S, dialect: Dialect) -> Self {
        Self { subject, dialect, slots: untracked(SlotMap::default), handles: Slab::new() }
    }

    pub fn tensor(&self, handle: Handle) -> &S::Tensor {
        self.slots[self.handles[handle.id]].tensor()
    }
}

impl<S: Subject> Adapter for RustAdapter<'_, S> {
    fn dialect(&self) -> Dialect {
        let has_values = self.dialect.gpus == 0 || !IS_ATTACHED.load(Relaxed);
        Dialect { has_values, ..self.dialect }
    }

    fn apply(&mut self, step: &Step) -> Result<Value, Failure> {
        catching(|| self.step(step))
    }

    fn release(&mut self, handle: Handle) {
        let slot = self.handles.remove(handle.id);
        self.let_go(slot);
    }

    fn block(&self, handle: Handle) -> Option<StorageBlock> {
        let slot = &self.slots[self.handles[handle.id]];
        // An empty tensor may have no block.
        if slot.facts.device != Device::Cpu || slot.facts.shape.contains(&0) {
            return None;
        }
        Some(StorageBlock::RustHeap(self.subject.address(slot.tensor())? as u64))
    }

    fn memory_of(&self, handle: Handle) -> Option<Range<usize>> {
        let slot = &self.slots[*self.handles.get(handle.id)?];
        slot.tensor.as_ref().filter(|_| slot.facts.source.is_none()).map(bytes_of)
    }

    fn parts(&self) -> Vec<(&'static str, Range<usize>)> {
        let part = |slot: &Slot<_>| Some((slot.facts.source?, bytes_of(slot.tensor.as_ref()?)));
        self.slots.values().filter_map(part).collect()
    }

    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure> {
        catching(|| self.subject.values(self.tensor(tensor)))
    }

    fn drain(&mut self) -> Result<(), Failure> {
        catching(|| self.subject.empty_cache())
    }
}
