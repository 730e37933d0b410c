//! A DLPack deleter must run exactly once, and only after the last use.
//!
//! The harness is the producer. Its deleter frees nothing, so a second call is counted and safe.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use leakgate_core::dlpack_abi::{
    self as abi, DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
};
use leakgate_core::finding::{Cause, Finding, Kind, Resource};

use crate::model::{Model, StorageId, foreign_element_is_one};
use crate::program::{DType, Foreign, Value};

/// How many tensors are kept after their deleter has run, for a second call to find.
const DELETED_MAX: usize = 1 << 16;

static RAN_TWICE: AtomicBool = AtomicBool::new(false);

/// The struct that is handed out comes first, so a deleter's argument is the address of this.
#[repr(C)]
struct Produced {
    managed: Managed,
    calls: AtomicU32,
    /// It ran early and was reported, so the call at the right time is no further fault.
    is_reported: AtomicBool,
    /// The shape and then the strides.
    dims: Vec<i64>,
    /// Words, so that it is aligned for any dtype.
    data: Vec<u64>,
}

#[repr(C)]
union Managed {
    legacy: std::mem::ManuallyDrop<DLManagedTensor>,
    versioned: std::mem::ManuallyDrop<DLManagedTensorVersioned>,
}

unsafe extern "C" fn count_call<T>(managed: *mut T) {
    // SAFETY: it is the first field of a `Produced`, which outlives its deletion.
    let (calls, is_reported) = unsafe {
        (&(*managed.cast::<Produced>()).calls, &(*managed.cast::<Produced>()).is_reported)
    };
    if calls.fetch_add(1, SeqCst) > 0 && !is_reported.load(SeqCst) {
        RAN_TWICE.store(true, SeqCst);
    }
}

struct ForeignTensor {
    produced: NonNull<Produced>,
    storage: StorageId,
    line: u32,
    has_deleter: bool,
    /// The step in which its deleter ran.
    deleted_in: Option<&'static str>,
    /// The model has not seen it die, so a call of its deleter may have been too early.
    is_in_doubt: bool,
}

// SAFETY: it is plain memory and an atomic.
unsafe impl Send for ForeignTensor {}

impl ForeignTensor {
    fn is_deleted(&self) -> bool {
        // SAFETY: it is freed only with this.
        unsafe { &(*self.produced.as_ptr()).calls }.load(SeqCst) > 0
    }

    fn finding(&self, cause: Cause, fault: &str) -> Finding {
        let message = format!("the deleter of the foreign tensor from line {} {fault}", self.line);
        Finding::new(Kind::Deleter, Resource::Subject, cause, message)
    }
}

impl Drop for ForeignTensor {
    fn drop(&mut self) {
        // Otherwise the subject may still have it.
        if !self.is_in_doubt {
            // SAFETY: `produce` boxed it, and the subject gave it back after its last use.
            drop(unsafe { Box::from_raw(self.produced.as_ptr()) });
        }
    }
}

#[derive(Default)]
pub struct Producer {
    foreign: Vec<ForeignTensor>,
    deleted: VecDeque<ForeignTensor>,
}

/// The type's code in DLPack, and the bits of a one.
fn encoding(dtype: DType) -> (u8, u64) {
    match dtype {
        DType::F32 => (abi::TYPE_FLOAT, 1_f32.to_bits().into()),
        DType::F64 => (abi::TYPE_FLOAT, 1_f64.to_bits()),
        DType::F16 => (abi::TYPE_FLOAT, half::f16::ONE.to_bits().into()),
        DType::BF16 => (abi::TYPE_BFLOAT, half::bf16::ONE.to_bits().into()),
        DType::I64 => (abi::TYPE_INT, 1),
        DType::U8 => (abi::TYPE_UINT, 1),
        DType::Bool => (abi::TYPE_BOOL, 1),
        other => unreachable!("programs have no {other}"),
    }
}

impl Producer {
    /// The address of a new managed tensor, for the `arguments` of `foreign`.
    pub fn produce(&mut self, arguments: &[Value], storage: StorageId, line: u32) -> usize {
        let foreign = Foreign::of(arguments);
        let (shape, (code, one), size) =
            (&foreign.shape, encoding(foreign.dtype), foreign.dtype.bytes() as usize);
        let elements: usize = shape.iter().product();
        let skipped = if elements == 0 { 0 } else { foreign.offset };
        let mut data = vec![0_u64; ((skipped + elements) * size).div_ceil(8)];
        for index in (0..elements).filter(|&index| foreign_element_is_one(index)) {
            let byte = (skipped + index) * size;
            data[byte / 8] |= (one << (8 * (byte % 8))).to_le();
        }
        let strides = (1..=shape.len()).map(|dim| shape[dim..].iter().product());
        let mut dims: Vec<_> = shape.iter().copied().chain(strides).map(|dim| dim as i64).collect();
        let dl_tensor = DLTensor {
            // DLPack asks for a null pointer where there are no elements.
            data: if elements == 0 { ptr::null_mut() } else { data.as_mut_ptr().cast() },
            device: DLDevice { device_type: abi::DEVICE_CPU, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: DLDataType { code, bits: 8 * size as u8, lanes: 1 },
            shape: dims.as_mut_ptr(),
            strides: match foreign.has_strides {
                true => dims.as_mut_ptr().wrapping_add(shape.len()),
                false => ptr::null_mut(),
            },
            byte_offset: (skipped * size) as u64,
        };
        let manager_ctx = ptr::null_mut();
        let managed = if foreign.is_versioned {
            let managed = DLManagedTensorVersioned {
                version: foreign.version,
                manager_ctx,
                deleter: foreign.has_deleter.then_some(count_call),
                flags: if foreign.is_read_only { abi::FLAG_READ_ONLY } else { 0 },
                dl_tensor,
            };
            Managed { versioned: std::mem::ManuallyDrop::new(managed) }
        } else {
            let deleter = foreign.has_deleter.then_some(count_call as _);
            let managed = DLManagedTensor { dl_tensor, manager_ctx, deleter };
            Managed { legacy: std::mem::ManuallyDrop::new(managed) }
        };
        let produced = NonNull::from(Box::leak(Box::new(Produced {
            managed,
            calls: AtomicU32::new(0),
            is_reported: AtomicBool::new(false),
            dims,
            data,
        })));
        self.foreign.push(ForeignTensor {
            produced,
            storage,
            line,
            has_deleter: foreign.has_deleter,
            deleted_in: None,
            is_in_doubt: true,
        });
        produced.as_ptr().expose_provenance()
    }

    /// The subject has just taken this step.
    pub fn note_step(&mut self, step: &'static str) {
        for foreign in self.foreign.iter_mut().filter(|foreign| foreign.is_deleted()) {
            foreign.deleted_in.get_or_insert(step);
        }
    }

    /// A variable names `storage` at this moment.
    pub fn check_in_use(&self, storage: StorageId) -> Option<Finding> {
        let foreign = self.foreign.iter().find(|foreign| foreign.storage == storage)?;
        let cause = Cause::DeleterRanEarly { step: foreign.deleted_in.map(Into::into) };
        let step = foreign.deleted_in.map_or(String::new(), |step| format!(" in `{step}`,"));
        foreign.is_deleted().then(|| {
            // SAFETY: it is freed only with `foreign`.
            unsafe { &(*foreign.produced.as_ptr()).is_reported }.store(true, SeqCst);
            foreign.finding(cause, &format!("ran{step} before its last use"))
        })
    }

    /// Holds each tensor to the model's last sweep.
    pub fn check(&mut self, model: &Model) -> Option<Finding> {
        let mut finding = None;
        for mut foreign in self.foreign.extract_if(.., |foreign| !model.is_alive(foreign.storage)) {
            if foreign.is_deleted() || !foreign.has_deleter {
                // SAFETY: the program cannot reach it, and a late deleter reads only the struct.
                unsafe { (*foreign.produced.as_ptr()).data = Vec::new() };
                foreign.is_in_doubt = false;
                self.deleted.push_back(foreign);
            } else {
                finding = Some(
                    foreign
                        .finding(Cause::DeleterNeverRan, "has not run, and its last owner is gone"),
                );
            }
        }
        self.deleted.drain(..self.deleted.len().saturating_sub(DELETED_MAX));
        let twice = "the deleter of a foreign tensor ran twice";
        finding.or_else(|| {
            RAN_TWICE.swap(false, SeqCst).then(|| {
                Finding::new(Kind::Deleter, Resource::Subject, Cause::DeleterRanTwice, twice.into())
            })
        })
    }
}
