//! The driver itself, and its devices.

use std::ffi::c_char;
use std::ptr;

use leakgate_cudasim::DriverError;

use crate::entry::Effect::{Informs, Nothing, Starts};
use crate::entry::{Result, put};
use crate::machine::{device_attribute, require, uuid_of};

pub const VERSION: i32 = 13_020;

entry_points! { machine;
    cuInit(flags: u32): Starts => machine.initialise(flags);
    cuDriverGetVersion(version: *mut i32): Informs => put(version, VERSION);
    cuGetErrorName(code: u32, name: *mut *const u8): Informs => describe(code, 0, name);
    cuGetErrorString(code: u32, meaning: *mut *const u8): Informs => describe(code, 1, meaning);
    cuProfilerStart | cuProfilerStop(): Nothing => Ok(());
    // The simulator keeps no log, so it never calls back.
    cuLogsRegisterCallback(function: u64, data: u64, handle: *mut u64): Informs =>
        require(function != 0).map(|()| _ = put(handle, function));
    cuLogsUnregisterCallback(handle: u64): Informs => Ok(());

    cuDeviceGetCount(count: *mut i32): Nothing => put(count, machine.visible.len() as i32);
    cuDeviceGet(device: *mut i32, ordinal: i32): Nothing => put(device, machine.device(ordinal)? as i32);
    cuDeviceGetName(name: *mut c_char, room: i32, device: i32): Nothing =>
        put_text(name, room, &format!("leakgate simulated GPU {}", machine.installed_as(device)?));
    cuDeviceGetPCIBusId(id: *mut c_char, room: i32, device: i32): Nothing =>
        put_text(id, room, &format!("0000:{:02x}:00.0", machine.installed_as(device)?));
    cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32): Nothing =>
        put(uuid, uuid_of(machine.installed_as(device)?).to_be_bytes());
    cuDeviceTotalMem_v2(bytes: *mut usize, device: i32): Nothing =>
        machine.device(device).and_then(|_| put(bytes, machine.capacity));
    cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32): Nothing => {
        require(attribute > 0)?;
        put(value, device_attribute(attribute, machine.installed_as(device)?))
    };
    cuDeviceComputeCapability(major: *mut i32, minor: *mut i32, device: i32): Nothing => {
        let device = machine.device(device)?;
        put(major, device_attribute(75, device)).and(put(minor, device_attribute(76, device)))
    };
    cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32): Nothing =>
        put(can, (machine.device(device)? != machine.device(peer)?).into());
}

/// `part` is 0 for the name and 1 for the meaning.
///
/// # Safety
/// `text` is null or writable.
unsafe fn describe(code: u32, part: usize, text: *mut *const u8) -> Result {
    let words = if code == 0 {
        Some(["CUDA_SUCCESS\0", "no error\0"])
    } else {
        DriverError(code).described()
    };
    // SAFETY: the caller gives a place for the text.
    unsafe { put(text, words.map_or(ptr::null(), |words| words[part].as_ptr())) }?;
    require(words.is_some())
}

/// # Safety
/// `place` is null, or has `room` bytes.
unsafe fn put_text(place: *mut c_char, room: i32, text: &str) -> Result {
    require(!place.is_null() && room > 0)?;
    let length = text.len().min(room as usize - 1);
    // SAFETY: the caller gives that much room.
    unsafe {
        place.copy_from(text.as_ptr().cast(), length);
        put(place.add(length), 0)
    }
}
