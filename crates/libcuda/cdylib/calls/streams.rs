//! Streams, events and host functions.

use leakgate_cudasim::DriverError;
use leakgate_journal::ResourceKind::{Event, Stream};

use crate::entry::Effect::{Ends, Makes, Nothing, Waits};
use crate::entry::{put, put_new};

entry_points! { machine;
    cuStreamCreate(stream: *mut u64, flags: u32): Makes(Stream, stream, 0) =>
        put_new(stream, || machine.create_stream(flags, 0));
    cuStreamCreateWithPriority(stream: *mut u64, flags: u32, priority: i32): Makes(Stream, stream, 0) =>
        put_new(stream, || machine.create_stream(flags, priority));
    cuStreamDestroy_v2(stream: u64): Ends(Stream, stream) => machine.destroy_stream(stream);
    cuStreamSynchronize | cuStreamSynchronize_ptsz(stream: u64): Waits =>
        machine.synchronize_stream(stream);
    cuStreamQuery | cuStreamQuery_ptsz(stream: u64): Nothing => machine.query_stream(stream);
    cuStreamWaitEvent | cuStreamWaitEvent_ptsz(stream: u64, event: u64, flags: u32): Nothing =>
        machine.wait_for_event(stream, event);
    cuStreamGetFlags | cuStreamGetFlags_ptsz(stream: u64, flags: *mut u32): Nothing =>
        put(flags, machine.stream(stream)?.flags);
    cuStreamGetPriority | cuStreamGetPriority_ptsz(stream: u64, priority: *mut i32): Nothing =>
        put(priority, machine.stream(stream)?.priority);
    cuStreamGetCtx | cuStreamGetCtx_ptsz(stream: u64, context: *mut u64): Nothing =>
        put(context, machine.stream(stream)?.context);
    cuStreamIsCapturing | cuStreamIsCapturing_ptsz(stream: u64, status: *mut u32): Nothing =>
        machine.stream(stream).and_then(|_| put(status, 0));

    cuLaunchHostFunc | cuLaunchHostFunc_ptsz(
        stream: u64, function: Option<extern "C" fn(usize)>, data: usize
    ): Nothing => {
        let function = function.ok_or(DriverError::INVALID_VALUE)?;
        machine.queue_host_function(stream, move || function(data))
    };
    cuStreamAddCallback | cuStreamAddCallback_ptsz(
        stream: u64, function: Option<extern "C" fn(u64, u32, usize)>, data: usize, flags: u32
    ): Nothing => {
        let function = function.ok_or(DriverError::INVALID_VALUE)?;
        machine.queue_host_function(stream, move || function(stream, 0, data))
    };

    cuEventCreate(event: *mut u64, flags: u32): Makes(Event, event, 0) =>
        put_new(event, || machine.create_event(flags));
    cuEventDestroy_v2(event: u64): Ends(Event, event) => machine.destroy_event(event);
    cuEventRecord | cuEventRecord_ptsz(event: u64, stream: u64): Nothing =>
        machine.record_event(event, stream);
    cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz(event: u64, stream: u64, flags: u32): Nothing =>
        machine.record_event(event, stream);
    cuEventQuery(event: u64): Nothing => machine.query_event(event);
    cuEventSynchronize(event: u64): Waits => machine.synchronize_event(event);
    cuEventElapsedTime | cuEventElapsedTime_v2(time: *mut f32, start: u64, end: u64): Nothing =>
        put(time, machine.milliseconds_between(start, end)?);
}
