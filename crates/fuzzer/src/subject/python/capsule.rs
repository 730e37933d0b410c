//! A foreign tensor as a real `PyCapsule`.

use std::ffi::CStr;
use std::ptr::with_exposed_provenance_mut;

use leakgate_core::dlpack_abi::{DLManagedTensor, DLManagedTensorVersioned};
use leakgate_track::python::api::{Gil, Object, Raw, api};

const LEGACY: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

/// A consumer renames the capsule, and then the deleter is its to call.
unsafe extern "C" fn drop_capsule(capsule: Raw) {
    // SAFETY: Python gives a capsule under its lock, and the name says which struct it points to.
    unsafe {
        let pointer = |name: &CStr| {
            ((api().PyCapsule_IsValid)(capsule, name.as_ptr()) != 0)
                .then(|| (api().PyCapsule_GetPointer)(capsule, name.as_ptr()))
        };
        if let Some(managed) = pointer(LEGACY).map(Raw::cast::<DLManagedTensor>) {
            (*managed).deleter.inspect(|delete| delete(managed));
        } else if let Some(managed) = pointer(VERSIONED).map(Raw::cast::<DLManagedTensorVersioned>)
        {
            (*managed).deleter.inspect(|delete| delete(managed));
        }
    }
}

/// # Safety
/// `address` is that of a managed tensor of the kind that `is_versioned` says, which is given up.
pub(super) unsafe fn around(
    gil: &Gil,
    address: usize,
    is_versioned: bool,
) -> Result<Object, Object> {
    let name = if is_versioned { VERSIONED } else { LEGACY };
    let managed = with_exposed_provenance_mut(address);
    // SAFETY: the name is static, and the caller vouches for the rest.
    unsafe { gil.owning(|api| (api.PyCapsule_New)(managed, name.as_ptr(), Some(drop_capsule))) }
}
