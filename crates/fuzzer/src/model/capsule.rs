//! DLPack capsules, the subject's own and a foreign producer's.

use super::store::{History, Object, TensorId};
use super::values::Approx;
use super::{Invalid, Model, Result, misfit, refuse};
use crate::program::{Capability, Device, Handle, Value, limits};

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
        let [shape, dtype, versioned, read_only, offset] = arguments else {
            unreachable!("`foreign` got other arguments than the table gives it");
        };
        if offset.size() > limits::ITEMS {
            return Err(Invalid::OverLimit(format!(
                "`offset` is over the limit of {}",
                limits::ITEMS
            )));
        }
        if read_only.flag() && !versioned.flag() {
            return Err(Invalid::Misuse("only the versioned struct can say read-only".into()));
        }
        let data = self.new_data(&shape.shape(), Device::Cpu, dtype.dtype())?;
        let storage = &mut self.store.storages[data.storage];
        storage.is_read_only = read_only.flag();
        for (index, value) in storage.values.iter_mut().enumerate() {
            *value = Approx::exactly(foreign_element_is_one(index).into());
        }
        Ok(self.new_handle_for(Object::Capsule(Some(data))))
    }

    pub(super) fn consume(&mut self, capsule: Handle) -> Result<TensorId> {
        match &mut self.store.objects[capsule.id] {
            Object::Capsule(held @ Some(_)) => {
                let data = held.take().expect("it was just matched");
                Ok(self.store.new_tensor(data, History::Constant))
            }
            _ => misfit("the capsule has already been consumed".into()),
        }
    }
}
