//! Each way to allocate and free.

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, CUmemorytype};

use crate::handles::{BYTES, Block, Context, Page, Pinned, Stream, memory_type};
use crate::hold::Hold;

const ATTACH_GLOBAL: u32 = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;

#[test]
fn zero_bytes_are_an_invalid_value() {
    let _context = Context::primary();
    assert_eq!(code!(cuMemAlloc_v2(&mut 0, 0)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemAllocManaged(&mut 0, 0, ATTACH_GLOBAL)), CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn blocks_are_aligned_to_256_bytes_and_do_not_overlap() {
    let _context = Context::primary();
    let sizes = [1, 3, 255, 257, 1000, 4097, (1 << 20) + 1];
    let mut blocks = sizes.map(|bytes| (Block(output!(cuMemAlloc_v2(_, bytes))), bytes as u64));
    blocks.sort_by_key(|(block, _)| block.0);
    let mut previous_end = 0;
    for (block, bytes) in &blocks {
        assert_eq!(block.0 % 256, 0, "{bytes} bytes");
        assert!(block.0 >= previous_end, "{bytes} bytes");
        previous_end = block.0 + bytes;
    }
}

#[test]
fn freeing_stream_ordered_memory_does_not_wait() {
    let _context = Context::primary();
    let stream = Stream::blocking();
    let [first, second] = [(); 2].map(|()| output!(cuMemAllocAsync(_, BYTES, stream.0)));
    call!(cuStreamSynchronize(stream.0));
    let hold = Hold::on(stream.0);
    call!(cuMemFree_v2(first));
    call!(cuMemFreeAsync(second, stream.0));
    hold.release();
    call!(cuStreamSynchronize(stream.0));
}

#[test]
fn a_stream_ordered_free_comes_after_the_work_before_it() {
    let _context = Context::primary();
    let (stream, kept) = (Stream::non_blocking(), Block::filled(0));
    let temporary = output!(cuMemAllocAsync(_, BYTES, stream.0));
    let hold = Hold::on(stream.0);
    call!(cuMemsetD8Async(temporary, 1, BYTES, stream.0));
    call!(cuMemcpyDtoDAsync_v2(kept.0, temporary, BYTES, stream.0));
    call!(cuMemFreeAsync(temporary, stream.0));
    hold.release();
    assert_eq!(kept.read(), [1; BYTES]);
}

#[test]
fn a_pitched_block_holds_all_its_padded_rows() {
    let _context = Context::primary();
    let (width, rows, mut pitch) = (100, 7, 0);
    let block = Block(output!(cuMemAllocPitch_v2(_, &mut pitch, width, rows, 4)));
    assert!(pitch >= width, "{pitch}");
    let (last_row, mut row) = (block.0 + (pitch * (rows - 1)) as u64, vec![0u8; width]);
    call!(cuMemsetD8_v2(last_row, 1, width));
    call!(cuMemcpyDtoH_v2(row.as_mut_ptr().cast(), last_row, width));
    assert_eq!(row, vec![1; width]);
}

#[test]
fn the_host_reads_and_writes_managed_memory() {
    let _context = Context::primary();
    let managed = Block(output!(cuMemAllocManaged(_, BYTES, ATTACH_GLOBAL)));
    let (plain, on_host) = (Block::filled(0), managed.0 as *mut [u8; BYTES]);
    // SAFETY: managed memory has the same address on the host, and the device is idle.
    unsafe { on_host.write([1; BYTES]) };
    call!(cuMemcpyDtoD_v2(plain.0, managed.0, BYTES));
    call!(cuMemsetD8_v2(managed.0, 2, BYTES));
    assert_eq!(plain.read(), [1; BYTES]);
    // SAFETY: as above, since `read` waited.
    assert_eq!(unsafe { on_host.read() }, [2; BYTES]);
}

#[test]
fn memory_is_registered_once() {
    let _context = Context::primary();
    let (block, mut page) = (Block::filled(0), Box::new(Page([1; BYTES])));
    let address = page.0.as_mut_ptr().cast();
    call!(cuMemHostRegister_v2(address, BYTES, 0));
    let again = code!(cuMemHostRegister_v2(address, BYTES, 0));
    call!(cuMemcpyHtoD_v2(block.0, address, BYTES));
    call!(cuMemHostUnregister(address));
    assert_eq!(again, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    assert_eq!(block.read(), [1; BYTES]);
}

#[test]
fn an_address_tells_its_kind_and_its_context() {
    let context = Context::primary();
    let (block, pinned, pageable) = (Block::filled(0), Pinned::filled(0), [0u8; 8]);
    assert_eq!(memory_type(block.0 + 100), Ok(CUmemorytype::CU_MEMORYTYPE_DEVICE as u32));
    assert_eq!(memory_type(pinned.0 as u64), Ok(CUmemorytype::CU_MEMORYTYPE_HOST as u32));
    assert_eq!(memory_type(pageable.as_ptr() as u64), Err(CUDA_ERROR_INVALID_VALUE));

    let _other = Context::created();
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT;
    let mut owner: sys::CUcontext = std::ptr::null_mut();
    call!(cuPointerGetAttribute((&raw mut owner).cast(), attribute, block.0));
    assert_eq!(owner, context.raw);
}
