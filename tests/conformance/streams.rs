//! Which streams wait for which.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstream;

use crate::handles::{BYTES, Block, Context, Event, LEGACY, PER_THREAD, Pinned, Stream};
use crate::hold::{Hold, PATIENCE, assert_stays_busy};

#[track_caller]
fn assert_waits(later: CUstream, earlier: CUstream) {
    let block = Block::filled(0);
    let hold = Hold::on(earlier);
    call!(cuMemsetD8Async(block.0, 1, BYTES, earlier));
    call!(cuMemsetD8Async(block.0, 2, BYTES, later));
    assert_stays_busy(later);
    hold.release();
    assert_eq!(block.read(), [2; BYTES]);
}

#[track_caller]
fn assert_overtakes(later: CUstream, earlier: CUstream) {
    let block = Block::filled(0);
    let hold = Hold::on(earlier);
    call!(cuMemsetD8Async(block.0, 1, BYTES, later));
    call!(cuStreamSynchronize(later));
    hold.release();
    call!(cuCtxSynchronize());
}

#[test]
fn the_legacy_stream_orders_both_ways_with_a_blocking_stream() {
    let _context = Context::primary();
    let stream = Stream::blocking();
    for legacy in [LEGACY, std::ptr::without_provenance_mut(1)] {
        assert_waits(legacy, stream.0);
        assert_waits(stream.0, legacy);
    }
}

#[test]
fn the_legacy_stream_does_not_order_with_a_non_blocking_stream() {
    let _context = Context::primary();
    let stream = Stream::non_blocking();
    assert_overtakes(LEGACY, stream.0);
    assert_overtakes(stream.0, LEGACY);
}

#[test]
fn the_per_thread_stream_is_a_blocking_stream() {
    let _context = Context::primary();
    let stream = Stream::blocking();
    assert_waits(LEGACY, PER_THREAD);
    assert_waits(PER_THREAD, LEGACY);
    assert_overtakes(stream.0, PER_THREAD);
    assert_overtakes(PER_THREAD, stream.0);
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    let context = Context::primary();
    let address = context.raw as usize;
    let (ready, holding) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    let other = std::thread::spawn(move || {
        call!(cuCtxSetCurrent(address as _));
        // The first use may create the stream, and that may wait for the device.
        call!(cuStreamSynchronize(PER_THREAD));
        ready.0.send(()).unwrap();
        holding.1.recv().unwrap();
        let code = code!(cuStreamQuery(PER_THREAD));
        ready.0.send(()).unwrap();
        code
    });
    ready.1.recv().unwrap();
    let hold = Hold::on(PER_THREAD);
    holding.0.send(()).unwrap();
    ready.1.recv().unwrap();
    assert_stays_busy(PER_THREAD);
    hold.release();
    call!(cuCtxSynchronize());
    assert_eq!(other.join().unwrap(), CUDA_SUCCESS);
}

#[test]
fn destroying_a_busy_stream_does_not_block_or_lose_its_work() {
    let _context = Context::primary();
    let (stream, block) = (Stream::non_blocking(), Block::filled(0));
    let hold = Hold::on(stream.0);
    call!(cuMemsetD8Async(block.0, 1, BYTES, stream.0));
    drop(stream);
    hold.release();
    assert_eq!(block.read(), [1; BYTES]);
}

#[test]
fn work_finishes_under_queries_alone() {
    let _context = Context::primary();
    let (stream, event) = (Stream::non_blocking(), Event::untimed());
    let (block, result) = (Block::filled(0), Pinned::filled(0));
    let queries: [&dyn Fn() -> _; 2] =
        [&|| code!(cuStreamQuery(stream.0)), &|| code!(cuEventQuery(event.0))];
    for (byte, query) in (1..).zip(queries) {
        call!(cuMemsetD8Async(block.0, byte, BYTES, stream.0));
        call!(cuMemcpyDtoHAsync_v2(result.0, block.0, BYTES, stream.0));
        call!(cuEventRecord(event.0, stream.0));
        let start = Instant::now();
        while query() == CUDA_ERROR_NOT_READY && start.elapsed() < PATIENCE {}
        assert_eq!(query(), CUDA_SUCCESS);
        assert_eq!(result.read(), [byte; BYTES]);
    }
}

#[test]
fn a_host_function_runs_between_its_neighbours() {
    static SEEN: AtomicU8 = AtomicU8::new(0);
    unsafe extern "C" fn note_first_byte(pinned: *mut c_void) {
        // SAFETY: the memory is live, and its stream runs nothing else meanwhile.
        SEEN.store(unsafe { pinned.cast::<u8>().read() }, Ordering::SeqCst);
    }

    let _context = Context::primary();
    let (stream, pinned) = (Stream::non_blocking(), Pinned::filled(0));
    let (before, after) = (Block::filled(1), Block::filled(2));
    call!(cuMemcpyDtoHAsync_v2(pinned.0, before.0, BYTES, stream.0));
    call!(cuLaunchHostFunc(stream.0, Some(note_first_byte), pinned.0));
    call!(cuMemcpyDtoHAsync_v2(pinned.0, after.0, BYTES, stream.0));
    call!(cuStreamSynchronize(stream.0));
    assert_eq!((SEEN.load(Ordering::SeqCst), pinned.read()[0]), (1, 2));
}
