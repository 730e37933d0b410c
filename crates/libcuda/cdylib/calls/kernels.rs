//! Modules and launches, and the two entry points for the stubs of NVIDIA's other libraries.

use std::ffi::c_char;
use std::{fs, slice};

use leakgate_cudasim::DriverError;

use crate::entry::Effect::{Launches, LaunchesUnchecked, Nothing};
use crate::entry::{lacks, put, put_new, text_at};
use crate::machine::{device_attribute, function_attribute};

/// The start of `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    sizes: [u32; 6],
    _shared_bytes: u32,
    stream: u64,
}

type Parameters = *const *const u8;

entry_points! { machine;
    cuModuleLoadData | cuModuleLoadFatBinary(module: *mut u64, image: *const u8): Nothing =>
        put_new(module, || machine.load_module(image));
    cuModuleLoadDataEx(
        module: *mut u64, image: *const u8, count: u32, options: u64, values: u64
    ): Nothing => put_new(module, || machine.load_module(image));
    cuModuleLoad(module: *mut u64, path: *const c_char): Nothing => {
        let mut image = fs::read(text_at(path)?).map_err(|_| DriverError::FILE_NOT_FOUND)?;
        image.push(0);
        put_new(module, || machine.load_module(image.as_ptr()))
    };
    cuModuleUnload(module: u64): Nothing => machine.unload_module(module);
    cuModuleGetFunction(function: *mut u64, module: u64, name: *const c_char): Nothing =>
        put_new(function, || machine.find_function(module, text_at(name)?));

    cuFuncGetAttribute(value: *mut i32, attribute: i32, function: u64): Nothing =>
        machine.check_function(function).and_then(|()| put(value, function_attribute(attribute)));
    cuFuncSetAttribute(function: u64, attribute: i32, value: i32): Nothing =>
        machine.check_function(function);
    cuFuncSetCacheConfig(function: u64, config: u32): Nothing => machine.check_function(function);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32, function: u64, threads: i32, shared_bytes: usize
    ): Nothing => {
        machine.check_function(function)?;
        put(blocks, (device_attribute(39, 0) / threads.max(1)).min(device_attribute(106, 0)))
    };

    cuLaunchKernel | cuLaunchKernel_ptsz(
        function: u64, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: u64, parameters: Parameters, extra: u64
    ): Launches => machine.launch(function, [grid_x, grid_y, grid_z, x, y, z], stream, parameters);
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz(
        function: u64, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: u64, parameters: Parameters
    ): Launches => machine.launch(function, [grid_x, grid_y, grid_z, x, y, z], stream, parameters);
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz(
        config: *const LaunchConfig, function: u64, parameters: Parameters, extra: u64
    ): Launches => {
        let config = config.as_ref().ok_or(DriverError::INVALID_VALUE)?;
        machine.launch(function, config.sizes, config.stream, parameters)
    };
    cuGraphLaunch | cuGraphLaunch_ptsz(graph: u64, stream: u64): Launches => Err(DriverError::NOT_SUPPORTED);

    leakgate_skip(
        name: *const c_char, stream: u64, pointers: *const u64, count: usize
    ): if count == 0 { LaunchesUnchecked } else { Launches } => {
        let pointers = if count == 0 { &[] } else { slice::from_raw_parts(pointers, count) };
        machine.skip(text_at(name)?, stream, pointers)
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn leakgate_lacks(name: *const c_char) {
    // SAFETY: a stub gives a C string.
    let _ = unsafe { text_at(name) }.map(|name| lacks(&name));
}
