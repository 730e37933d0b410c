//! The error codes that no other topic brings up, and the names of all.

use std::ffi::CStr;

use cudarc::driver::result;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, CUdevice_attribute};

use crate::calls::initialise;
use crate::handles::{BYTES, Block, Context, Page};
use crate::process::in_fresh_process;

#[test]
fn more_than_the_device_has_is_out_of_memory() {
    let _context = Context::primary();
    let (free, total) = result::mem_get_info().unwrap();
    assert!(free <= total, "{free} of {total}");
    assert_eq!(code!(cuMemAlloc_v2(&mut 0, 2 * total)), CUDA_ERROR_OUT_OF_MEMORY);
    assert_eq!(Block::filled(1).read(), [1; BYTES]);
}

#[test]
fn a_call_before_init_is_not_initialised() {
    in_fresh_process(|| {
        assert_eq!(code!(cuDeviceGetCount(&mut 0)), CUDA_ERROR_NOT_INITIALIZED);
        assert_eq!(code!(cuMemAlloc_v2(&mut 0, BYTES)), CUDA_ERROR_NOT_INITIALIZED);
        initialise();
        call!(cuDeviceGetCount(&mut 0));
    });
}

#[test]
fn an_ordinal_out_of_range_is_an_invalid_device() {
    initialise();
    let count = output!(cuDeviceGetCount(_));
    call!(cuDeviceGet(&mut 0, count - 1));
    assert_eq!(code!(cuDeviceGet(&mut 0, count)), CUDA_ERROR_INVALID_DEVICE);
}

#[test]
fn a_call_with_no_context_is_an_invalid_context() {
    initialise();
    assert_eq!(code!(cuMemAlloc_v2(&mut 0, BYTES)), CUDA_ERROR_INVALID_CONTEXT);
    assert_eq!(code!(cuCtxSynchronize()), CUDA_ERROR_INVALID_CONTEXT);
}

#[test]
fn a_feature_that_the_device_disowns_is_not_supported() {
    let context = Context::primary();
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    let is_supported = output!(cuDeviceGetAttribute(_, attribute, context.device)) != 0;
    let mut page = Box::new(Page([0; BYTES]));
    let address = page.0.as_mut_ptr().cast();
    let code = code!(cuMemHostRegister_v2(address, BYTES, sys::CU_MEMHOSTREGISTER_READ_ONLY));
    if code == CUDA_SUCCESS {
        call!(cuMemHostUnregister(address));
    }
    assert_eq!(code, if is_supported { CUDA_SUCCESS } else { CUDA_ERROR_NOT_SUPPORTED });
}

#[test]
fn each_code_has_its_name_and_a_description() {
    initialise();
    for code in [
        CUDA_SUCCESS,
        CUDA_ERROR_INVALID_VALUE,
        CUDA_ERROR_OUT_OF_MEMORY,
        CUDA_ERROR_NOT_INITIALIZED,
        CUDA_ERROR_INVALID_DEVICE,
        CUDA_ERROR_INVALID_CONTEXT,
        CUDA_ERROR_INVALID_HANDLE,
        CUDA_ERROR_NOT_FOUND,
        CUDA_ERROR_NOT_READY,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_NOT_SUPPORTED,
    ] {
        let (mut name, mut description) = (c"".as_ptr(), c"".as_ptr());
        call!(cuGetErrorName(code, &mut name));
        call!(cuGetErrorString(code, &mut description));
        // SAFETY: a call that succeeds gives a terminated string.
        let [name, description] = [name, description].map(|text| unsafe { CStr::from_ptr(text) });
        assert_eq!(name.to_str().unwrap(), format!("{code:?}"));
        assert!(!description.is_empty(), "{code:?}");
    }
}
