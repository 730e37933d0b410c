//! Stream-ordered memory, and its pools.

use leakgate_journal::ResourceKind::{Device, MemoryPool};

use crate::entry::Effect::{Ends, MakesOutsideContext, Nothing};
use crate::entry::{get, get_all, put, put_new};
use crate::machine::{Access, Location, Properties};

entry_points! { machine;
    cuMemAllocAsync | cuMemAllocAsync_ptsz(
        address: *mut u64, bytes: usize, stream: u64
    ): MakesOutsideContext(Device, address, bytes) =>
        put_new(address, || machine.allocate_in_order(bytes, None, stream));
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz(
        address: *mut u64, bytes: usize, pool: u64, stream: u64
    ): MakesOutsideContext(Device, address, bytes) =>
        put_new(address, || machine.allocate_in_order(bytes, Some(pool), stream));
    cuMemFreeAsync | cuMemFreeAsync_ptsz(address: u64, stream: u64): Ends(Device, address) =>
        machine.free(address, false, Some(stream));

    cuDeviceGetDefaultMemPool(pool: *mut u64, device: i32): Nothing => put(pool, machine.default_pool(device)?);
    cuDeviceGetMemPool(pool: *mut u64, device: i32): Nothing => put(pool, machine.current_pool(device)?);
    cuDeviceSetMemPool(device: i32, pool: u64): Nothing => machine.set_current_pool(device, pool);
    cuMemPoolCreate(pool: *mut u64, properties: *const Properties): MakesOutsideContext(MemoryPool, pool, 0) =>
        put_new(pool, || machine.create_pool(get(properties)?));
    cuMemPoolDestroy(pool: u64): Ends(MemoryPool, pool) => machine.destroy_pool(pool);
    cuMemPoolTrimTo(pool: u64, bytes: usize): Nothing => machine.trim_pool(pool, bytes);
    cuMemPoolGetAttribute(pool: u64, attribute: u32, value: *mut u64): Nothing =>
        machine.read_pool_attribute(pool, attribute, value);
    cuMemPoolSetAttribute(pool: u64, attribute: u32, value: *const u64): Nothing =>
        machine.set_pool_attribute(pool, attribute, value);
    cuMemPoolSetAccess(pool: u64, grants: *const Access, count: usize): Nothing =>
        machine.set_pool_access(pool, &get_all(grants, count)?);
    cuMemPoolGetAccess(flags: *mut u32, pool: u64, location: *const Location): Nothing =>
        put(flags, machine.pool_access(pool, get(location)?)?);
}
