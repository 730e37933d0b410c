//! The stack of contexts, and what ends with a context.

use std::ptr::null_mut;

use cudarc::driver::result;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUcontext, CUdevice};

use crate::calls::initialise;
use crate::handles::{BYTES, Block, Context, LEGACY};
use crate::process::in_fresh_process;

fn current() -> CUcontext {
    output!(cuCtxGetCurrent(_))
}

fn is_active(device: CUdevice) -> bool {
    let mut active = -1;
    call!(cuDevicePrimaryCtxGetState(device, &mut 0, &mut active));
    active != 0
}

#[test]
fn a_device_has_one_primary_context_and_retaining_does_not_bind_it() {
    initialise();
    let device = output!(cuDeviceGet(_, 0));
    let retained = output!(cuDevicePrimaryCtxRetain(_, device));
    assert_eq!(current(), null_mut());
    assert_eq!(Context::primary().raw, retained);
    call!(cuDevicePrimaryCtxRelease_v2(device));
}

#[test]
fn contexts_form_a_stack() {
    let primary = Context::primary();
    let created = Context::created();
    assert_ne!(created.raw, primary.raw);
    assert_eq!(current(), created.raw);
    assert_eq!(output!(cuCtxPopCurrent_v2(_)), created.raw);
    assert_eq!(current(), primary.raw);
    call!(cuCtxPushCurrent_v2(created.raw));
    assert_eq!(current(), created.raw);
    drop(created);
    assert_eq!(current(), primary.raw);
}

#[test]
fn a_new_thread_has_no_context_and_cudarc_binds_none() {
    let _context = Context::primary();
    let thread = std::thread::spawn(|| {
        // SAFETY: nothing reads the memory.
        let allocated = unsafe { result::malloc_sync(BYTES) };
        assert_eq!(allocated.map_err(|error| error.0), Err(CUDA_ERROR_INVALID_CONTEXT));
        assert_eq!(current(), null_mut());
    });
    thread.join().unwrap();
}

#[test]
fn the_last_release_resets_the_primary_context() {
    in_fresh_process(|| {
        let first = Context::primary();
        let device = first.device;
        let block = Block::filled(1);
        drop(Context::primary());
        assert!(is_active(device));
        assert_eq!(block.read(), [1; BYTES]);
        drop(block);

        // Two of these do not fit, so the second shows that the reset freed the first.
        let most_bytes = result::mem_get_info().unwrap().0 / 5 * 3;
        call!(cuMemAlloc_v2(&mut 0, most_bytes));
        drop(first);
        assert!(!is_active(device));
        let _second = Context::primary();
        drop(Block(output!(cuMemAlloc_v2(_, most_bytes))));
    });
}

#[test]
fn a_release_with_no_retain_is_an_invalid_context() {
    in_fresh_process(|| {
        initialise();
        let device = output!(cuDeviceGet(_, 0));
        assert_eq!(code!(cuDevicePrimaryCtxRelease_v2(device)), CUDA_ERROR_INVALID_CONTEXT);
    });
}

#[test]
fn stream_ordered_memory_outlives_its_context() {
    let _primary = Context::primary();
    let created = Context::created();
    let block = Block(output!(cuMemAllocAsync(_, BYTES, LEGACY)));
    call!(cuMemsetD8Async(block.0, 1, BYTES, LEGACY));
    call!(cuCtxSynchronize());
    drop(created);
    assert_eq!(block.read(), [1; BYTES]);
}
