//! Owners of driver objects, so that no test leaves anything to the next.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUresult, CUstream};

use crate::calls::initialise;

/// The size of every [`Block`] and [`Pinned`].
pub const BYTES: usize = 4096;

pub const LEGACY: CUstream = null_mut();
pub const PER_THREAD: CUstream = std::ptr::without_provenance_mut(2);

/// A second panic would abort, and lose the other tests' results.
pub fn expect_released(code: CUresult) {
    assert!(code == CUresult::CUDA_SUCCESS || std::thread::panicking(), "a release gave {code:?}");
}

/// A context that is on top of this thread's stack from its start to its end.
pub struct Context {
    pub raw: CUcontext,
    pub device: CUdevice,
    is_primary: bool,
}

impl Context {
    pub fn primary() -> Self {
        Self::primary_of(0)
    }

    pub fn primary_of(ordinal: i32) -> Self {
        initialise();
        let device = output!(cuDeviceGet(_, ordinal));
        let raw = output!(cuDevicePrimaryCtxRetain(_, device));
        call!(cuCtxPushCurrent_v2(raw));
        Self { raw, device, is_primary: true }
    }

    pub fn created() -> Self {
        initialise();
        let device = output!(cuDeviceGet(_, 0));
        Self { raw: output!(cuCtxCreate_v2(_, 0, device)), device, is_primary: false }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_primary {
            expect_released(code!(cuCtxPopCurrent_v2(&mut null_mut())));
            expect_released(code!(cuDevicePrimaryCtxRelease_v2(self.device)));
        } else {
            expect_released(code!(cuCtxDestroy_v2(self.raw)));
        }
    }
}

pub struct Stream(pub CUstream);

impl Stream {
    pub fn blocking() -> Self {
        Self(output!(cuStreamCreate(_, sys::CUstream_flags::CU_STREAM_DEFAULT as u32)))
    }

    pub fn non_blocking() -> Self {
        Self(output!(cuStreamCreate(_, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        expect_released(code!(cuStreamDestroy_v2(self.0)));
    }
}

pub struct Event(pub CUevent);

impl Event {
    pub fn timed() -> Self {
        Self(output!(cuEventCreate(_, sys::CUevent_flags::CU_EVENT_DEFAULT as u32)))
    }

    pub fn untimed() -> Self {
        Self(output!(cuEventCreate(_, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        expect_released(code!(cuEventDestroy_v2(self.0)));
    }
}

/// Device memory.
pub struct Block(pub CUdeviceptr);

impl Block {
    pub fn filled(byte: u8) -> Self {
        let block = Self(output!(cuMemAlloc_v2(_, BYTES)));
        call!(cuMemsetD8_v2(block.0, byte, BYTES));
        call!(cuCtxSynchronize());
        block
    }

    /// Waits for all the work of the current context first.
    pub fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; BYTES];
        call!(cuCtxSynchronize());
        call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.0, BYTES));
        bytes
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        expect_released(code!(cuMemFree_v2(self.0)));
    }
}

/// Portable pinned memory.
pub struct Pinned(pub *mut c_void);

impl Pinned {
    pub fn filled(byte: u8) -> Self {
        let pinned = Self(output!(cuMemHostAlloc(_, BYTES, sys::CU_MEMHOSTALLOC_PORTABLE)));
        pinned.fill(byte);
        pinned
    }

    pub fn fill(&self, byte: u8) {
        // SAFETY: it has `BYTES` bytes, and the tests touch them only while no copy can run.
        unsafe { self.0.cast::<u8>().write_bytes(byte, BYTES) }
    }

    pub fn read(&self) -> Vec<u8> {
        // SAFETY: as in `fill`, which has set every byte.
        unsafe { std::slice::from_raw_parts(self.0.cast(), BYTES) }.to_vec()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        expect_released(code!(cuMemFreeHost(self.0)));
    }
}

/// Pageable memory that can be registered.
#[repr(align(4096))]
pub struct Page(pub [u8; BYTES]);

/// The `CUmemorytype` of an address.
pub fn memory_type(address: CUdeviceptr) -> Result<u32, CUresult> {
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut kind = 0u32;
    match code!(cuPointerGetAttribute((&raw mut kind).cast(), attribute, address)) {
        CUresult::CUDA_SUCCESS => Ok(kind),
        error => Err(error),
    }
}
