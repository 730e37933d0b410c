//! Waits and copies between contexts, on one device and on two.

use std::io::Write;

use crate::calls::initialise;
use crate::handles::{BYTES, Block, Context, Event, Stream};
use crate::hold::{Hold, assert_stays_busy};

fn has_two_devices() -> bool {
    initialise();
    let count: i32 = output!(cuDeviceGetCount(_));
    if count < 2 {
        // The test harness would swallow `eprintln!`.
        std::io::stderr().write_all(b"skipped: this test needs two GPUs\n").unwrap();
    }
    count >= 2
}

fn assert_wait_crosses_to(other_context: fn() -> Context) {
    let first = Context::primary();
    let (held, event) = (Stream::non_blocking(), Event::untimed());
    let _second = other_context();
    let (waiting, block) = (Stream::non_blocking(), Block::filled(0));

    call!(cuCtxPushCurrent_v2(first.raw));
    let hold = Hold::on(held.0);
    call!(cuEventRecord(event.0, held.0));
    assert_eq!(output!(cuCtxPopCurrent_v2(_)), first.raw);

    call!(cuStreamWaitEvent(waiting.0, event.0, 0));
    call!(cuMemsetD8Async(block.0, 1, BYTES, waiting.0));
    assert_stays_busy(waiting.0);
    hold.release();
    assert_eq!(block.read(), [1; BYTES]);
}

fn assert_copy_crosses_to(other_context: fn() -> Context) {
    let first = Context::primary();
    let from = Block::filled(1);
    let second = other_context();
    let (stream, to) = (Stream::non_blocking(), Block::filled(0));
    call!(cuMemcpyPeerAsync(to.0, second.raw, from.0, first.raw, BYTES, stream.0));
    assert_eq!(to.read(), [1; BYTES]);
}

#[test]
fn a_wait_crosses_contexts() {
    assert_wait_crosses_to(Context::created);
}

#[test]
fn a_wait_crosses_devices() {
    if has_two_devices() {
        assert_wait_crosses_to(|| Context::primary_of(1));
    }
}

#[test]
fn a_peer_copy_crosses_contexts() {
    assert_copy_crosses_to(Context::created);
}

#[test]
fn a_peer_copy_crosses_devices_with_no_peer_access() {
    if has_two_devices() {
        assert_copy_crosses_to(|| Context::primary_of(1));
    }
}
