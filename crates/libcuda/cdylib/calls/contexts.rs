//! Contexts. Their flags, limits and peer access are accepted and change nothing.

use leakgate_journal::ResourceKind::Context;

use crate::entry::Effect::{EndsContext, Makes, Nothing, Releases, Retains, Waits};
use crate::entry::{put, put_new};

entry_points! { machine;
    cuDevicePrimaryCtxRetain(context: *mut u64, device: i32): Retains(device, context) =>
        put_new(context, || machine.retain_primary_context(device));
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: i32): Releases(device) =>
        machine.release_primary_context(device);
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: i32): Releases(device) =>
        machine.reset_primary_context(device);
    cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, is_active: *mut i32): Nothing =>
        put(is_active, machine.has_primary_context(device)?.into()).and(put(flags, 0));
    cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32): Nothing =>
        machine.device(device).map(drop);

    cuCtxCreate_v2(context: *mut u64, flags: u32, device: i32): Makes(Context, context, 0) =>
        put_new(context, || machine.create_context(device));
    cuCtxCreate_v3(context: *mut u64, affinities: u64, count: i32, flags: u32, device: i32): Makes(Context, context, 0) =>
        put_new(context, || machine.create_context(device));
    cuCtxCreate_v4(context: *mut u64, parameters: u64, flags: u32, device: i32): Makes(Context, context, 0) =>
        put_new(context, || machine.create_context(device));
    cuCtxDestroy_v2(context: u64): EndsContext(context) => machine.destroy_context(context);

    cuCtxGetCurrent(context: *mut u64): Nothing => put(context, machine.current_handle());
    cuCtxSetCurrent(context: u64): Nothing => machine.set_context(context);
    cuCtxPushCurrent_v2(context: u64): Nothing => machine.push_context(context);
    cuCtxPopCurrent_v2(context: *mut u64): Nothing => {
        let popped = machine.pop_context()?;
        // The caller need not want it.
        put(context, popped).or(Ok(()))
    };
    cuCtxGetDevice(device: *mut i32): Nothing => put(device, machine.current_device()? as i32);
    cuCtxGetDevice_v2(device: *mut i32, context: u64): Nothing => {
        let context = if context == 0 { machine.current_handle() } else { context };
        put(device, machine.device_of(context)? as i32)
    };
    cuCtxSynchronize(): Waits => machine.synchronize_context(machine.current_handle());
    cuCtxSynchronize_v2(context: u64): Waits =>
        machine.synchronize_context(if context == 0 { machine.current_handle() } else { context });

    cuCtxGetApiVersion(context: u64, version: *mut u32): Nothing => put(version, 3020);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32): Nothing => {
        let _either_may_be_null = (put(least, 0), put(greatest, -5));
        machine.current_device().map(drop)
    };
    cuCtxGetFlags | cuCtxGetCacheConfig(value: *mut u32): Nothing =>
        machine.current_device().and_then(|_| put(value, 0));
    cuCtxSetFlags | cuCtxSetCacheConfig(value: u32): Nothing => machine.current_device().map(drop);
    cuCtxSetLimit(limit: u32, value: usize): Nothing => machine.current_device().map(drop);
    cuCtxEnablePeerAccess(peer: u64, flags: u32): Nothing => machine.device_of(peer).map(drop);
    cuCtxDisablePeerAccess(peer: u64): Nothing => machine.device_of(peer).map(drop);
}
