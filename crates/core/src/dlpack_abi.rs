//! The structs of DLPack 1.3, with the names and layout of `dlpack.h`.

use std::ffi::c_void;

/// The version that the engine exports. A later release may raise it.
pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 3 };

/// `kDLCPU`
pub const DEVICE_CPU: i32 = 1;
/// `kDLCUDA`
pub const DEVICE_CUDA: i32 = 2;
/// `kDLCUDAHost`: pinned memory.
pub const DEVICE_CUDA_HOST: i32 = 3;

/// `kDLInt`
pub const TYPE_INT: u8 = 0;
/// `kDLUInt`
pub const TYPE_UINT: u8 = 1;
/// `kDLFloat`
pub const TYPE_FLOAT: u8 = 2;
/// `kDLBfloat`
pub const TYPE_BFLOAT: u8 = 4;
/// `kDLBool`
pub const TYPE_BOOL: u8 = 6;

/// A consumer must not write to the elements.
pub const FLAG_READ_ONLY: u64 = 1;

/// Which layout a managed tensor has.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLPackVersion {
    /// If this is unknown, a consumer may only call the deleter.
    pub major: u32,
    /// It rises with new values of the constants.
    pub minor: u32,
}

/// Where the elements are.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// Such as [`DEVICE_CPU`].
    pub device_type: i32,
    /// The number of a GPU, and else zero.
    pub device_id: i32,
}

/// The type of an element.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// Such as [`TYPE_FLOAT`].
    pub code: u8,
    /// Of one lane.
    pub bits: u8,
    /// One, except in vector types.
    pub lanes: u16,
}

/// Describes elements, and owns nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    /// It may be null if there are no elements.
    pub data: *mut c_void,
    /// Where `data` points.
    pub device: DLDevice,
    /// The length of `shape` and of `strides`.
    pub ndim: i32,
    /// The type of each element.
    pub dtype: DLDataType,
    /// The size of each dimension.
    pub shape: *mut i64,
    /// In elements. Older producers give null for a contiguous tensor.
    pub strides: *mut i64,
    /// From `data` to the first element.
    pub byte_offset: u64,
}

/// A tensor with its owner, from before DLPack 1.0.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    /// The elements.
    pub dl_tensor: DLTensor,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// The last owner calls it, once.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A tensor with its owner.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// It comes first in every version.
    pub version: DLPackVersion,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// The last owner calls it, once.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Such as [`FLAG_READ_ONLY`].
    pub flags: u64,
    /// The elements.
    pub dl_tensor: DLTensor,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<DLTensor>() == 48 && offset_of!(DLTensor, shape) == 24);
    assert!(size_of::<DLManagedTensor>() == 64 && offset_of!(DLManagedTensor, deleter) == 56);
    assert!(size_of::<DLManagedTensorVersioned>() == 80);
    assert!(offset_of!(DLManagedTensorVersioned, dl_tensor) == 32);
};
