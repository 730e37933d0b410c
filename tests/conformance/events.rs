//! What an event captures, and what a wait for one orders.

use cudarc::driver::sys::CUresult::*;

use crate::handles::{BYTES, Block, Context, Event, Stream};
use crate::hold::{Hold, assert_stays_busy};

#[test]
fn an_event_never_recorded_is_done() {
    let _context = Context::primary();
    let event = Event::untimed();
    assert_eq!(code!(cuEventQuery(event.0)), CUDA_SUCCESS);
}

#[test]
fn an_event_captures_only_the_work_before_it() {
    let _context = Context::primary();
    let (stream, before, after) = (Stream::non_blocking(), Event::untimed(), Event::untimed());
    call!(cuEventRecord(before.0, stream.0));
    let hold = Hold::on(stream.0);
    call!(cuEventRecord(after.0, stream.0));
    call!(cuEventSynchronize(before.0));
    assert_eq!(code!(cuEventQuery(after.0)), CUDA_ERROR_NOT_READY);
    hold.release();
    call!(cuEventSynchronize(after.0));
    assert_eq!(code!(cuEventQuery(after.0)), CUDA_SUCCESS);
}

/// Orders two memsets by an event, which goes to `meddle` while the wait is pending.
fn assert_wait_survives(meddle: impl FnOnce(Event, &Stream) -> Option<Event>) {
    let _context = Context::primary();
    let [first, second, idle] = [(); 3].map(|()| Stream::non_blocking());
    let (block, event) = (Block::filled(0), Event::untimed());
    let hold = Hold::on(first.0);
    call!(cuMemsetD8Async(block.0, 1, BYTES, first.0));
    call!(cuEventRecord(event.0, first.0));
    call!(cuStreamWaitEvent(second.0, event.0, 0));
    let _event = meddle(event, &idle);
    call!(cuMemsetD8Async(block.0, 2, BYTES, second.0));
    assert_stays_busy(second.0);
    hold.release();
    assert_eq!(block.read(), [2; BYTES]);
}

#[test]
fn a_later_record_does_not_end_a_wait() {
    assert_wait_survives(|event, idle| {
        call!(cuEventRecord(event.0, idle.0));
        Some(event)
    });
}

#[test]
fn destroying_a_busy_event_does_not_block_or_end_a_wait() {
    assert_wait_survives(|event, _| {
        drop(event);
        None
    });
}

#[test]
fn a_later_record_does_not_prolong_a_wait() {
    let _context = Context::primary();
    let [held, waiting] = [(); 2].map(|()| Stream::non_blocking());
    let (block, event) = (Block::filled(0), Event::untimed());
    let hold = Hold::on(held.0);
    call!(cuStreamWaitEvent(waiting.0, event.0, 0));
    call!(cuEventRecord(event.0, held.0));
    call!(cuMemsetD8Async(block.0, 1, BYTES, waiting.0));
    call!(cuStreamSynchronize(waiting.0));
    hold.release();
    call!(cuCtxSynchronize());
}

#[test]
fn a_record_in_another_context_is_an_invalid_handle() {
    let _primary = Context::primary();
    let event = Event::untimed();
    let _created = Context::created();
    let stream = Stream::non_blocking();
    assert_eq!(code!(cuEventRecord(event.0, stream.0)), CUDA_ERROR_INVALID_HANDLE);
}

#[test]
fn elapsed_time_needs_two_timed_events_that_are_done() {
    let _context = Context::primary();
    let stream = Stream::non_blocking();
    let (start, end, untimed) = (Event::timed(), Event::timed(), Event::untimed());
    let time_until = |end: &Event| code!(cuEventElapsedTime(&mut 0.0, start.0, end.0));
    call!(cuEventRecord(start.0, stream.0));
    call!(cuEventRecord(untimed.0, stream.0));
    call!(cuStreamSynchronize(stream.0));
    assert_eq!(time_until(&untimed), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(time_until(&end), CUDA_ERROR_INVALID_HANDLE);

    let hold = Hold::on(stream.0);
    call!(cuEventRecord(end.0, stream.0));
    assert_eq!(time_until(&end), CUDA_ERROR_NOT_READY);
    hold.release();
    call!(cuEventSynchronize(end.0));
    let mut milliseconds = f32::NAN;
    call!(cuEventElapsedTime(&mut milliseconds, start.0, end.0));
    assert!(milliseconds >= 0.0, "{milliseconds}");
}
