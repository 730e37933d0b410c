//! Stands between a producer and a consumer of DLPack, and counts the calls of the deleter.
//!
//! The consumer gets a copy of the struct whose deleter frees nothing, so a second call is safe.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{ptr, thread};

use leakgate_core::dlpack_abi::{DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

/// For the legacy struct and the versioned one: a capsule's name when fresh, and once consumed.
const NAMES: [[&CStr; 2]; 2] =
    [[c"dltensor", c"used_dltensor"], [c"dltensor_versioned", c"used_dltensor_versioned"]];

/// No device, type or major version of DLPack has this number.
const UNKNOWN: u8 = 99;

#[derive(Clone, Copy)]
struct Managed {
    address: usize,
    is_versioned: bool,
}

impl Managed {
    /// # Safety
    /// `capsule` is an object, and the interpreter's lock is held.
    unsafe fn in_fresh(capsule: *mut ffi::PyObject) -> Option<Self> {
        // SAFETY: the first call takes any object, and the second a capsule of that name.
        unsafe {
            let kind = NAMES
                .iter()
                .position(|[name, _]| ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0)?;
            let address = ffi::PyCapsule_GetPointer(capsule, NAMES[kind][0].as_ptr()) as usize;
            Some(Self { address, is_versioned: kind == 1 })
        }
    }

    fn legacy(self) -> *mut DLManagedTensor {
        self.address as _
    }

    fn versioned(self) -> *mut DLManagedTensorVersioned {
        self.address as _
    }

    /// # Safety
    /// It has not been deleted.
    unsafe fn tensor(self) -> DLTensor {
        // SAFETY: the caller's promise, and `is_versioned` says which struct it is.
        unsafe {
            if self.is_versioned {
                (*self.versioned()).dl_tensor
            } else {
                (*self.legacy()).dl_tensor
            }
        }
    }

    /// # Safety
    /// The caller owns it.
    unsafe fn delete(self) {
        // SAFETY: as for `tensor`.
        unsafe {
            if self.is_versioned {
                (*self.versioned()).deleter.inspect(|delete| delete(self.versioned()));
            } else {
                (*self.legacy()).deleter.inspect(|delete| delete(self.legacy()));
            }
        }
    }
}

unsafe extern "C" fn count_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: `Tap::capsule` made the struct and its counter, and neither is ever freed.
    unsafe { &*(*managed).manager_ctx.cast::<AtomicU32>() }.fetch_add(1, SeqCst);
}

unsafe extern "C" fn count_versioned(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: as for `count_legacy`.
    unsafe { &*(*managed).manager_ctx.cast::<AtomicU32>() }.fetch_add(1, SeqCst);
}

unsafe extern "C" fn drop_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this under its lock, and a capsule that is still fresh owns its struct.
    unsafe { Managed::in_fresh(capsule).inspect(|managed| managed.delete()) };
}

#[pyclass]
pub struct Tap {
    /// The producer's own, until it is released. A tap that is dropped first leaks it.
    original: Option<Managed>,
    calls: &'static AtomicU32,
    /// Of the first element.
    #[pyo3(get)]
    address: usize,
    #[pyo3(get)]
    is_versioned: bool,
}

#[pymethods]
impl Tap {
    /// Consumes the capsule.
    #[new]
    fn new(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        // SAFETY: the lock is held. A fresh capsule has a live struct, and renaming it makes that ours.
        unsafe {
            let original = Managed::in_fresh(capsule.as_ptr()).ok_or_else(|| {
                PyValueError::new_err("`__dlpack__` gave no fresh DLPack capsule")
            })?;
            let (tensor, is_versioned) = (original.tensor(), original.is_versioned);
            ffi::PyCapsule_SetName(capsule.as_ptr(), NAMES[usize::from(is_versioned)][1].as_ptr());
            let address = tensor.data as usize + tensor.byte_offset as usize;
            Ok(Self {
                original: Some(original),
                calls: Box::leak(Box::default()),
                address,
                is_versioned,
            })
        }
    }

    #[getter]
    fn calls(&self) -> u32 {
        self.calls.load(SeqCst)
    }

    /// `flaw` is `dtype`, `device` or `version`, for a struct that no consumer can take.
    #[pyo3(signature = (flaw=None))]
    fn capsule<'py>(&self, py: Python<'py>, flaw: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
        let original =
            self.original.ok_or_else(|| PyValueError::new_err("it has been released"))?;
        // SAFETY: it has not been released.
        let (mut dl_tensor, manager_ctx) =
            (unsafe { original.tensor() }, ptr::from_ref(self.calls).cast_mut().cast());
        match flaw {
            Some("dtype") => dl_tensor.dtype.code = UNKNOWN,
            Some("device") => dl_tensor.device.device_type = UNKNOWN.into(),
            _ => {}
        }
        let copy: *mut c_void = if self.is_versioned {
            // SAFETY: the same.
            let DLManagedTensorVersioned { mut version, flags, .. } =
                unsafe { original.versioned().read() };
            if flaw == Some("version") {
                version.major = UNKNOWN.into();
            }
            Box::into_raw(Box::new(DLManagedTensorVersioned {
                version,
                manager_ctx,
                deleter: Some(count_versioned),
                flags,
                dl_tensor,
            }))
            .cast()
        } else {
            Box::into_raw(Box::new(DLManagedTensor {
                dl_tensor,
                manager_ctx,
                deleter: Some(count_legacy),
            }))
            .cast()
        };
        let name = NAMES[usize::from(self.is_versioned)][0].as_ptr();
        // SAFETY: the name is static, and the call gives a new reference or null.
        unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(copy, name, Some(drop_capsule)))
        }
    }

    /// Calls the producer's deleter, on a thread that Python does not know, as a consumer may.
    fn release(&mut self, py: Python<'_>) {
        if let Some(original) = self.original.take() {
            // SAFETY: it is ours, and is taken once.
            py.detach(|| drop(thread::spawn(move || unsafe { original.delete() }).join()));
        }
    }
}
