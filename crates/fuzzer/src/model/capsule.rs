//! DLPack capsules, the subject's own and a foreign producer's.

use leakgate_core::dlpack_abi as abi;

use super::store::{History, Object, TensorId};
use super::values::Approx;
use super::{Invalid, Model, Result, misfit, refuse};
use crate::program::{Capability, Device, Foreign, Handle, STRIDES_REQUIRED_FROM, Value, limits};

/// Whether the element at `index` of a foreign tensor is one. The others are zero.
pub fn foreign_element_is_one(index: usize) -> bool {
    index.is_multiple_of(3)
}

impl Model {
    pub(super) fn export(&mut self, tensor: TensorId, versioned: bool) -> Result<Value> {
        let mut data = self.data(tensor).clone();
        data.loans += u64::from(!self.dialect.can(Capability::ExactLifetimes));
        if self.store.storages[data.storage].is_read_only && !versioned {
            return refuse("a read-only tensor needs the versioned struct");
        }
        Ok(self.new_handle_for(Object::Capsule(Some(data))))
    }

    pub(super) fn foreign(&mut self, arguments: &[Value]) -> Result<Value> {
        let foreign = Foreign::of(arguments);
        if foreign.offset > limits::ITEMS {
            return Err(Invalid::OverLimit(format!(
                "`offset` is over the limit of {}",
                limits::ITEMS
            )));
        }
        if (foreign.is_read_only || foreign.names_version) && !foreign.is_versioned {
            let reason = "only the versioned struct can say read-only, or name a version";
            return Err(Invalid::Misuse(reason.into()));
        }
        if !foreign.has_strides && foreign.version.minor >= STRIDES_REQUIRED_FROM {
            return Err(Invalid::Misuse("from version 1.2 on, DLPack asks for strides".into()));
        }
        let data = self.new_data(&foreign.shape, Device::Cpu, foreign.dtype)?;
        let storage = &mut self.store.storages[data.storage];
        storage.is_read_only = foreign.is_read_only;
        storage.has_other_abi = foreign.version.major != abi::VERSION.major;
        for (index, value) in storage.values.iter_mut().enumerate() {
            *value = Approx::exactly(foreign_element_is_one(index).into());
        }
        Ok(self.new_handle_for(Object::Capsule(Some(data))))
    }

    pub(super) fn consume(&mut self, capsule: Handle) -> Result<TensorId> {
        match &mut self.store.objects[capsule.id] {
            Object::Capsule(Some(data)) if self.store.storages[data.storage].has_other_abi => {
                refuse("the capsule is of another major version of DLPack")
            }
            Object::Capsule(held @ Some(_)) => {
                let data = held.take().expect("it was just matched");
                Ok(self.store.new_tensor(data, History::Constant))
            }
            _ => misfit("the capsule has already been consumed".into()),
        }
    }
}
