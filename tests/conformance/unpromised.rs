//! What the simulator assumes where the manual is silent. A failure on hardware means that the
//! assumption is wrong, and not the driver.

use std::ptr::null_mut;

use cudarc::driver::sys::CUresult::*;

use crate::handles::{BYTES, Block, Context, LEGACY, Pinned, Stream, memory_type};

#[test]
#[ignore = "the manual does not promise this"]
fn freeing_null_succeeds() {
    let _context = Context::primary();
    let codes = [
        code!(cuMemFree_v2(0)),
        code!(cuMemFreeHost(null_mut())),
        code!(cuMemFreeAsync(0, LEGACY)),
    ];
    assert_eq!(codes, [CUDA_SUCCESS; 3]);
}

#[test]
#[ignore = "the manual does not promise this"]
fn a_stream_ordered_block_may_be_empty() {
    let _context = Context::primary();
    let empty = output!(cuMemAllocAsync(_, 0, LEGACY));
    call!(cuMemFreeAsync(empty, LEGACY));
    call!(cuCtxSynchronize());
}

#[test]
#[ignore = "the manual does not promise this"]
fn a_copy_of_zero_bytes_succeeds() {
    let _context = Context::primary();
    let (block, mut host) = (Block::filled(1), [0u8]);
    // An empty `CudaSlice` may have a null address.
    for address in [block.0, 0] {
        call!(cuMemcpyHtoDAsync_v2(address, host.as_ptr().cast(), 0, LEGACY));
        call!(cuMemcpyDtoHAsync_v2(host.as_mut_ptr().cast(), address, 0, LEGACY));
        call!(cuMemcpyDtoDAsync_v2(address, address, 0, LEGACY));
    }
    assert_eq!((block.read()[0], host), (1, [0]));
}

#[test]
#[ignore = "the manual does not promise this"]
fn an_asynchronous_copy_is_done_with_pageable_memory() {
    let _context = Context::primary();
    let (stream, block, mut host) = (Stream::non_blocking(), Block::filled(0), vec![1u8; BYTES]);
    call!(cuMemcpyHtoDAsync_v2(block.0, host.as_ptr().cast(), BYTES, stream.0));
    host.fill(2);
    call!(cuMemcpyDtoHAsync_v2(host.as_mut_ptr().cast(), block.0, BYTES, stream.0));
    let on_return = host.clone();
    call!(cuStreamSynchronize(stream.0));
    assert_eq!(on_return, [1; BYTES]);
}

#[test]
#[ignore = "the manual does not promise this"]
fn pinned_memory_ends_with_its_context() {
    let _primary = Context::primary();
    let created = Context::created();
    let address = std::mem::ManuallyDrop::new(Pinned::filled(0)).0 as u64;
    assert!(memory_type(address).is_ok());
    drop(created);
    assert_eq!(memory_type(address), Err(CUDA_ERROR_INVALID_VALUE));
}

#[cfg(unix)]
#[test]
#[ignore = "the manual does not promise this"]
fn a_forked_child_is_not_initialised() {
    use std::os::unix::process::CommandExt;

    let _context = Context::primary();
    // Has cudarc find the symbol while it may still take locks.
    call!(cuDeviceGetCount(&mut 0));
    let count_devices = || {
        let code = code!(cuDeviceGetCount(&mut 0));
        // An error here reaches the parent by its number, and the command never runs.
        Err(std::io::Error::from_raw_os_error(code as i32))
    };
    let mut command = std::process::Command::new("true");
    // SAFETY: the child makes one driver call, which refuses at once, and then exits.
    let error = unsafe { command.pre_exec(count_devices) }.status().unwrap_err();
    assert_eq!(error.raw_os_error(), Some(CUDA_ERROR_NOT_INITIALIZED as i32));
}
