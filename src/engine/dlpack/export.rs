//! Tensors going out.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use super::{Capsule, Managed};
use crate::dlpack_abi::{
    self as abi, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
};
use crate::engine::planted::Bug;
use crate::engine::tensor::Data;
use crate::engine::{Device, Error, Result, Tensor};

/// What a managed tensor keeps alive. It holds no history, so it keeps no graph.
struct Context {
    data: Data,
    /// The shape, then the strides.
    dims: Vec<i64>,
}

// Statics, since a function may have several addresses and these are compared.
static DELETE_LEGACY: unsafe extern "C" fn(*mut DLManagedTensor) = delete_legacy;
static DELETE_VERSIONED: unsafe extern "C" fn(*mut DLManagedTensorVersioned) = delete_versioned;

unsafe extern "C" fn delete_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: `export` boxed both, and a deleter is called once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Context>()) });
}

unsafe extern "C" fn delete_versioned(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `export` boxed both, and a deleter is called once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Context>()) });
}

impl Tensor {
    /// Exports this tensor's memory as a `DLManagedTensorVersioned`.
    pub fn to_dlpack(&self) -> Capsule {
        self.export(|dl_tensor, manager_ctx| {
            let flags = flags_of(self.data());
            let (version, deleter) = (abi::VERSION, Some(DELETE_VERSIONED));
            let managed =
                DLManagedTensorVersioned { version, manager_ctx, deleter, flags, dl_tensor };
            Managed::Versioned(NonNull::from(Box::leak(Box::new(managed))))
        })
    }

    /// Exports this tensor's memory as a `DLManagedTensor`, which cannot say read-only.
    pub fn to_dlpack_legacy(&self) -> Result<Capsule> {
        if self.data().storage.is_read_only() {
            return Err(Error::invalid(
                "to_dlpack",
                "a read-only tensor needs the versioned struct",
            ));
        }
        Ok(self.export(|dl_tensor, manager_ctx| {
            let managed = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(DELETE_LEGACY) };
            Managed::Legacy(NonNull::from(Box::leak(Box::new(managed))))
        }))
    }

    fn export(&self, manage: impl FnOnce(DLTensor, *mut c_void) -> Managed) -> Capsule {
        let data = self.data();
        let mut context = Context { data: data.clone(), dims: dims_of(data).collect() };
        let tensor = describe(data, context.dims.as_mut_ptr());
        let managed = manage(tensor, Box::into_raw(Box::new(context)).cast());
        // SAFETY: it is new, and its context keeps the memory alive.
        let mut capsule = unsafe { Capsule::from_raw(managed) };
        capsule.is_foreign = false;
        if data.engine().has(Bug::UnconsumedCapsule) {
            capsule.destructor = None;
        }
        capsule
    }
}

fn flags_of(data: &Data) -> u64 {
    if data.storage.is_read_only() { abi::FLAG_READ_ONLY } else { 0 }
}

fn dims_of(data: &Data) -> impl Iterator<Item = i64> {
    data.shape().iter().chain(&data.layout.strides).map(|&dim| dim as i64)
}

fn describe(data: &Data, dims: *mut i64) -> DLTensor {
    let (device_type, device_id) = match data.device() {
        Device::Cpu => (abi::DEVICE_CPU, 0),
        Device::Pinned => (abi::DEVICE_CUDA_HOST, 0),
        Device::Cuda(index) => (abi::DEVICE_CUDA, index as i32),
    };
    let (_, dtype) =
        super::data_types().find(|&(ours, _)| ours == data.dtype).expect("every type is listed");
    let rank = data.shape().len();
    DLTensor {
        data: ptr::with_exposed_provenance_mut(data.addresses().start as usize),
        device: DLDevice { device_type, device_id },
        ndim: rank as i32,
        dtype,
        shape: dims,
        strides: dims.wrapping_add(rank),
        byte_offset: 0,
    }
}

impl Context {
    fn is_described_by(&self, tensor: &DLTensor, flags: u64) -> bool {
        let fields = |&DLTensor { data, device, ndim, dtype, shape, strides, byte_offset }: &_| {
            (data, device, ndim, dtype, shape, strides, byte_offset)
        };
        fields(tensor) == fields(&describe(&self.data, self.dims.as_ptr().cast_mut()))
            && self.dims.iter().copied().eq(dims_of(&self.data))
            && flags == flags_of(&self.data)
    }
}

/// The data behind `managed`, if this file exported it. An owner on the way may have edited the
/// struct, and it then describes some other tensor.
///
/// # Safety
/// `managed` is live, and of our major version.
pub(super) unsafe fn exported_data(managed: Managed) -> Option<Data> {
    // SAFETY: the caller's promise.
    let (is_ours, context, tensor, flags) = unsafe {
        match managed {
            Managed::Legacy(raw) => {
                let DLManagedTensor { dl_tensor, manager_ctx, deleter } = *raw.as_ptr();
                (ptr::fn_addr_eq(deleter?, DELETE_LEGACY), manager_ctx, dl_tensor, 0)
            }
            Managed::Versioned(raw) => {
                let DLManagedTensorVersioned { manager_ctx, deleter, flags, dl_tensor, .. } =
                    *raw.as_ptr();
                (ptr::fn_addr_eq(deleter?, DELETE_VERSIONED), manager_ctx, dl_tensor, flags)
            }
        }
    };
    // SAFETY: our deleter means our context.
    let context = is_ours.then(|| unsafe { &*context.cast::<Context>() })?;
    context.is_described_by(&tensor, flags).then(|| context.data.clone())
}
