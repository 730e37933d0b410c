//! When a copy or a memset reads and writes, and whether the host waits for it.

use crate::handles::{BYTES, Block, Context, LEGACY, Pinned, Stream};
use crate::hold::{Hold, assert_stays_busy};

#[test]
fn copies_and_memsets_touch_only_their_range() {
    let _context = Context::primary();
    let (from, to) = (Block::filled(0), Block::filled(9));
    call!(cuMemcpyHtoD_v2(from.0 + 1, [1u8, 2, 3].as_ptr().cast(), 3));
    call!(cuMemsetD8_v2(from.0 + 5, 4, 2));
    call!(cuMemsetD32_v2(from.0 + 8, 0x0505_0505, 1));
    call!(cuMemcpyDtoD_v2(to.0 + 1, from.0, 13));
    assert_eq!(to.read()[..15], [9, 0, 1, 2, 3, 0, 4, 4, 0, 5, 5, 5, 5, 0, 9]);
}

#[test]
fn a_synchronous_upload_is_done_with_its_source() {
    let _context = Context::primary();
    let (block, mut pageable) = (Block::filled(0), vec![1u8; BYTES]);
    call!(cuMemcpyHtoD_v2(block.0, pageable.as_ptr().cast(), BYTES));
    pageable.fill(2);
    assert_eq!(block.read(), [1; BYTES]);
}

#[test]
fn a_synchronous_upload_from_pinned_memory_has_arrived() {
    let _context = Context::primary();
    let (stream, pinned) = (Stream::non_blocking(), Pinned::filled(1));
    let (first, second) = (Block::filled(0), Block::filled(0));
    call!(cuMemcpyHtoD_v2(first.0, pinned.0, BYTES));
    call!(cuMemcpyDtoDAsync_v2(second.0, first.0, BYTES, stream.0));
    assert_eq!(second.read(), [1; BYTES]);
}

#[test]
fn a_synchronous_download_waits_for_blocking_streams() {
    let _context = Context::primary();
    let (stream, block, pinned) = (Stream::blocking(), Block::filled(0), Pinned::filled(0));
    call!(cuMemsetD8Async(block.0, 1, BYTES, stream.0));
    call!(cuMemcpyDtoH_v2(pinned.0, block.0, BYTES));
    assert_eq!(pinned.read(), [1; BYTES]);
}

#[test]
fn a_memset_and_a_copy_on_the_device_do_not_block_the_host() {
    let _context = Context::primary();
    let (from, to) = (Block::filled(0), Block::filled(0));
    let hold = Hold::on(LEGACY);
    call!(cuMemsetD8_v2(from.0, 1, BYTES));
    call!(cuMemcpyDtoD_v2(to.0, from.0, BYTES));
    hold.release();
    assert_eq!(to.read(), [1; BYTES]);
}

#[test]
fn pageable_copies_keep_to_the_order_of_their_stream() {
    let _context = Context::primary();
    let (stream, block) = (Stream::non_blocking(), Block::filled(0));
    let (source, mut result) = ([2u8; 2], [0u8; 4]);
    call!(cuMemsetD8Async(block.0, 1, BYTES, stream.0));
    call!(cuMemcpyHtoDAsync_v2(block.0 + 1, source.as_ptr().cast(), 2, stream.0));
    call!(cuMemcpyDtoHAsync_v2(result.as_mut_ptr().cast(), block.0, 4, stream.0));
    call!(cuStreamSynchronize(stream.0));
    assert_eq!(result, [1, 2, 2, 1]);
}

#[test]
fn pinned_copies_wait_for_their_turn() {
    let _context = Context::primary();
    let (stream, block) = (Stream::non_blocking(), Block::filled(0));
    let (source, result) = (Pinned::filled(1), Pinned::filled(9));
    let hold = Hold::on(stream.0);
    call!(cuMemcpyHtoDAsync_v2(block.0, source.0, BYTES, stream.0));
    call!(cuMemcpyDtoHAsync_v2(result.0, block.0, BYTES, stream.0));
    assert_stays_busy(stream.0);
    assert_eq!(result.read(), [9; BYTES]);
    source.fill(2);
    hold.release();
    call!(cuStreamSynchronize(stream.0));
    assert_eq!(result.read(), [2; BYTES]);
}

#[test]
fn portable_memory_is_pinned_in_every_context() {
    let _primary = Context::primary();
    let source = Pinned::filled(1);
    let _created = Context::created();
    let (stream, block) = (Stream::non_blocking(), Block::filled(0));
    let hold = Hold::on(stream.0);
    call!(cuMemcpyHtoDAsync_v2(block.0, source.0, BYTES, stream.0));
    source.fill(2);
    hold.release();
    assert_eq!(block.read(), [2; BYTES]);
}
