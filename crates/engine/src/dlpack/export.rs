//! Tensors going out.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use leakgate_core::dlpack_abi::{
    self as abi, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
};
use leakgate_cudasim::kernel::RANK_MAX;

use super::{Capsule, Managed};
use crate::planted::Bug;
use crate::tensor::Data;
use crate::{Device, Error, Result, Tensor};

/// One block. The struct comes first, so a deleter's argument is the address of this.
#[repr(C)]
struct Export<M> {
    managed: M,
    context: Context,
}

/// What a managed tensor keeps alive. It holds no history, so it keeps no graph.
struct Context {
    data: Data,
    /// The shape, then the strides.
    dims: [i64; 2 * RANK_MAX],
}

// Statics, since a function may have several addresses and these are compared.
static DELETE_LEGACY: unsafe extern "C" fn(*mut DLManagedTensor) = delete;
static DELETE_VERSIONED: unsafe extern "C" fn(*mut DLManagedTensorVersioned) = delete;

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `export` boxed it, and a deleter is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

impl Tensor {
    /// Exports this tensor's memory as a `DLManagedTensorVersioned`.
    #[inline]
    pub fn to_dlpack(&self) -> Capsule {
        let flags = flags_of(self.data());
        let (version, deleter) = (abi::VERSION, Some(DELETE_VERSIONED));
        self.export(Managed::Versioned, |dl_tensor, manager_ctx| DLManagedTensorVersioned {
            version,
            manager_ctx,
            deleter,
            flags,
            dl_tensor,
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
        Ok(self.export(Managed::Legacy, |dl_tensor, manager_ctx| DLManagedTensor {
            dl_tensor,
            manager_ctx,
            deleter: Some(DELETE_LEGACY),
        }))
    }

    #[inline]
    fn export<M>(
        &self,
        point: impl FnOnce(NonNull<M>) -> Managed,
        manage: impl FnOnce(DLTensor, *mut c_void) -> M,
    ) -> Capsule {
        let data = self.data();
        let export = NonNull::from(Box::leak(Box::<Export<M>>::new_uninit())).cast::<Export<M>>();
        // Field by field, as copying the whole from the stack would take a third of the time.
        // SAFETY: the block is new, nothing else refers to it, and each field is written.
        unsafe {
            let context = &raw mut (*export.as_ptr()).context;
            let dims = &raw mut (*context).dims;
            (&raw mut (*context).data).write(data.clone());
            dims.write([0; _]);
            dims_of(data).enumerate().for_each(|(place, dim)| (*dims)[place] = dim);
            export.cast().write(manage(describe(data, dims.cast()), context.cast()));
        }
        let managed = point(export.cast());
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

#[inline]
fn describe(data: &Data, dims: *mut i64) -> DLTensor {
    let (device_type, device_id) = match data.device() {
        Device::Cpu => (abi::DEVICE_CPU, 0),
        Device::Pinned => (abi::DEVICE_CUDA_HOST, 0),
        Device::Cuda(index) => (abi::DEVICE_CUDA, index as i32),
        other => unreachable!("the engine has no {other}"),
    };
    let (_, dtype) =
        super::data_types().find(|&(ours, _)| ours == data.dtype).expect("every type is listed");
    let rank = data.shape().len();
    DLTensor {
        data: ptr::with_exposed_provenance_mut(data.start() as usize),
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
            && dims_of(&self.data).zip(self.dims).all(|(now, then)| now == then)
            && flags == flags_of(&self.data)
    }
}

pub(super) struct Exported {
    pub data: Data,
    /// An owner on the way has changed the struct, and it now describes some other tensor.
    pub is_edited: bool,
}

/// What is behind `managed`, if this file exported it.
///
/// # Safety
/// `managed` is live, and of our major version.
pub(super) unsafe fn exported(managed: Managed) -> Option<Exported> {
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
    Some(Exported {
        data: context.data.clone(),
        is_edited: !context.is_described_by(&tensor, flags),
    })
}
