//! Allocations, copies and fills.

use leakgate_cudasim::DriverError;
use leakgate_journal::ResourceKind;

use crate::entry::Effect::*;
use crate::entry::{put, put_new};
use crate::machine::End::{Any, Device};
use crate::machine::{Storage, require};

const PITCH_STEP: usize = 512;
const REGISTER_READ_ONLY: u32 = 8;

entry_points! { machine;
    cuMemAlloc_v2(address: *mut u64, bytes: usize): Makes(ResourceKind::Device, address, bytes) =>
        put_new(address, || machine.allocate(Storage::Device, bytes));
    cuMemAllocManaged(address: *mut u64, bytes: usize, flags: u32): Makes(ResourceKind::Device, address, bytes) =>
        put_new(address, || machine.allocate(Storage::Managed, bytes));
    cuMemAllocPitch_v2(
        address: *mut u64, pitch: *mut usize, width: usize, rows: usize, element_bytes: u32
    ): MakesRows(address, pitch, rows) => {
        let row_bytes = width.checked_next_multiple_of(PITCH_STEP).ok_or(DriverError::OUT_OF_MEMORY)?;
        put(pitch, row_bytes)?;
        put_new(address, || machine.allocate(Storage::Device, row_bytes.saturating_mul(rows)))
    };
    cuMemFree_v2(address: u64): Ends(ResourceKind::Device, address) => machine.free(address, false, None);

    cuMemAllocHost_v2(address: *mut u64, bytes: usize): Makes(ResourceKind::Pinned, address, bytes) =>
        put_new(address, || if bytes == 0 { Ok(0) } else { machine.allocate(Storage::Pinned, bytes) });
    cuMemHostAlloc(address: *mut u64, bytes: usize, flags: u32): Makes(ResourceKind::Pinned, address, bytes) =>
        put_new(address, || if bytes == 0 { Ok(0) } else { machine.allocate(Storage::Pinned, bytes) });
    cuMemFreeHost(address: u64): Ends(ResourceKind::Pinned, address) => machine.free(address, true, None);
    cuMemHostRegister_v2(address: u64, bytes: usize, flags: u32): Registers(address, bytes) =>
        if flags & REGISTER_READ_ONLY == 0 { machine.register(address, bytes) } else { Err(DriverError::NOT_SUPPORTED) };
    cuMemHostUnregister(address: u64): Ends(ResourceKind::Pinned, address) => machine.unregister(address);
    cuMemHostGetDevicePointer_v2(on_device: *mut u64, address: u64, flags: u32): Nothing =>
        require(machine.block_at(address).is_some()).and_then(|()| put(on_device, address));

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize): Nothing => {
        let device = machine.current_device()?;
        let _either_may_be_null = (put(free, machine.free_bytes(device)?), put(total, machine.capacity));
        Ok(())
    };
    cuMemGetAddressRange_v2(start: *mut u64, bytes: *mut usize, address: u64): Nothing => {
        let (first, owned) = machine.block_at(address).ok_or(DriverError::NOT_FOUND)?;
        let _either_may_be_null = (put(start, first), put(bytes, owned.bytes));
        Ok(())
    };
    cuPointerGetAttribute(answer: *mut u64, attribute: u32, address: u64): Nothing =>
        machine.describe(answer, attribute, address);

    // Managed memory is always everywhere.
    cuStreamAttachMemAsync | cuStreamAttachMemAsync_ptsz(
        stream: u64, address: u64, bytes: usize, flags: u32
    ): Nothing => machine.stream(stream).map(drop);
    cuMemPrefetchAsync | cuMemPrefetchAsync_ptsz(
        address: u64, bytes: usize, device: i32, stream: u64
    ): Nothing => machine.stream(stream).map(drop);
    cuMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2_ptsz(
        address: u64, bytes: usize, location: u64, flags: u32, stream: u64
    ): Nothing => machine.stream(stream).map(drop);
    cuMemAdvise | cuMemAdvise_v2(address: u64, bytes: usize, advice: u32, location: u64): Nothing =>
        require(machine.block_at(address).is_some());

    cuMemcpy | cuMemcpy_ptds(to: u64, from: u64, bytes: usize): Works =>
        machine.copy_now(Any(to), Any(from), bytes);
    cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds(to: u64, from: u64, bytes: usize): Works =>
        machine.copy_now(Device(to), Any(from), bytes);
    cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds(to: u64, from: u64, bytes: usize): DownloadsAndWaits =>
        machine.copy_now(Any(to), Device(from), bytes);
    cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds(to: u64, from: u64, bytes: usize): Works =>
        machine.copy_now(Device(to), Device(from), bytes);
    cuMemcpyPeer | cuMemcpyPeer_ptds(
        to: u64, to_context: u64, from: u64, from_context: u64, bytes: usize
    ): Works => {
        // It comes after all work on both devices, and before all that follows.
        let wait = |machine: &mut crate::machine::Machine| {
            let contexts = [to_context, from_context, machine.current_handle()];
            contexts.into_iter().try_for_each(|context| machine.synchronize_context(context))
        };
        wait(machine)?;
        machine.copy_now(Device(to), Device(from), bytes).and_then(|()| wait(machine))
    };

    cuMemcpyAsync | cuMemcpyAsync_ptsz(to: u64, from: u64, bytes: usize, stream: u64): Works =>
        machine.copy(Any(to), Any(from), bytes, stream);
    cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz(
        to: u64, from: u64, bytes: usize, stream: u64
    ): Works => machine.copy(Device(to), Any(from), bytes, stream);
    cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz(
        to: u64, from: u64, bytes: usize, stream: u64
    ): Downloads(to) => machine.copy(Any(to), Device(from), bytes, stream);
    cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz(
        to: u64, from: u64, bytes: usize, stream: u64
    ): Works => machine.copy(Device(to), Device(from), bytes, stream);
    cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz(
        to: u64, to_context: u64, from: u64, from_context: u64, bytes: usize, stream: u64
    ): Works => {
        machine.device_of(to_context).and(machine.device_of(from_context))?;
        machine.copy(Device(to), Device(from), bytes, stream)
    };

    cuMemsetD8_v2 | cuMemsetD8_v2_ptds(to: u64, value: u8, count: usize): Works =>
        machine.fill(to, [value], count, None);
    cuMemsetD16_v2 | cuMemsetD16_v2_ptds(to: u64, value: u16, count: usize): Works =>
        machine.fill(to, value.to_ne_bytes(), count, None);
    cuMemsetD32_v2 | cuMemsetD32_v2_ptds(to: u64, value: u32, count: usize): Works =>
        machine.fill(to, value.to_ne_bytes(), count, None);
    cuMemsetD8Async | cuMemsetD8Async_ptsz(to: u64, value: u8, count: usize, stream: u64): Works =>
        machine.fill(to, [value], count, Some(stream));
    cuMemsetD16Async | cuMemsetD16Async_ptsz(to: u64, value: u16, count: usize, stream: u64): Works =>
        machine.fill(to, value.to_ne_bytes(), count, Some(stream));
    cuMemsetD32Async | cuMemsetD32Async_ptsz(to: u64, value: u32, count: usize, stream: u64): Works =>
        machine.fill(to, value.to_ne_bytes(), count, Some(stream));
}
