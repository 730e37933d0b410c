//! Functions looked up by name.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUdriverProcAddressQueryResult::{self, *};
use cudarc::driver::sys::{CUdeviceptr, CUresult};

use crate::handles::{BYTES, Block, Context};

fn look_up(name: &CStr) -> (*mut c_void, CUdriverProcAddressQueryResult) {
    // Neither starts as a value that a test expects.
    let mut function = std::ptr::dangling_mut();
    let mut status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    call!(cuGetProcAddress_v2(name.as_ptr(), &mut function, 12080, 0, &mut status));
    (function, status)
}

#[test]
fn a_base_name_gives_the_current_version() {
    type Allocate = unsafe extern "C" fn(*mut CUdeviceptr, usize) -> CUresult;

    let _context = Context::primary();
    let (function, status) = look_up(c"cuMemAlloc");
    assert_eq!(status, CU_GET_PROC_ADDRESS_SUCCESS);
    let mut address = 0;
    // SAFETY: this is the signature of `cuMemAlloc_v2`.
    let code =
        unsafe { std::mem::transmute::<*mut c_void, Allocate>(function)(&mut address, BYTES) };
    assert_eq!(code, CUresult::CUDA_SUCCESS);
    let block = Block(address);
    call!(cuMemsetD8_v2(block.0, 1, BYTES));
    assert_eq!(block.read(), [1; BYTES]);
}

#[test]
fn an_unknown_name_succeeds_with_no_function() {
    let _context = Context::primary();
    assert_eq!(look_up(c"cuNoSuchFunction"), (null_mut(), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND));
}
