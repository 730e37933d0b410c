//! Virtual memory management.

use leakgate_journal::ResourceKind::AddressReservation;

use crate::entry::Effect::{Ends, MakesOutsideContext, Nothing, OfHandle};
use crate::entry::{get, get_all, put, put_new};
use crate::handles::HandleEffect::{Creates, Maps, Releases, Retains, Unmaps};
use crate::machine::{Access, GRANULARITY, Location, Properties};

entry_points! { machine;
    cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const Properties, option: u32): Nothing =>
        get(properties).and_then(|_| put(bytes, GRANULARITY));
    // The driver too may ignore the address that is asked for.
    cuMemAddressReserve(
        start: *mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64
    ): MakesOutsideContext(AddressReservation, start, 0) =>
        put_new(start, || machine.reserve_addresses(bytes, alignment));
    cuMemAddressFree(start: u64, bytes: usize): Ends(AddressReservation, start) =>
        machine.free_addresses(start, bytes);

    cuMemCreate(
        handle: *mut u64, bytes: usize, properties: *const Properties, flags: u64
    ): OfHandle(Creates(handle, bytes, properties)) =>
        put_new(handle, || machine.create_physical(bytes, get(properties)?));
    cuMemRetainAllocationHandle(handle: *mut u64, address: u64): OfHandle(Retains(handle)) =>
        put_new(handle, || machine.retain_physical(address));
    cuMemRelease(handle: u64): OfHandle(Releases(handle)) => machine.release_physical(handle);
    cuMemGetAllocationPropertiesFromHandle(properties: *mut Properties, handle: u64): Nothing =>
        put(properties, machine.properties_of(handle)?);

    cuMemMap(start: u64, bytes: usize, offset: usize, handle: u64, flags: u64): OfHandle(Maps(start, handle)) =>
        machine.map(start, bytes, offset, handle);
    cuMemUnmap(start: u64, bytes: usize): OfHandle(Unmaps(start, bytes)) => machine.unmap(start, bytes);
    cuMemSetAccess(start: u64, bytes: usize, grants: *const Access, count: usize): Nothing =>
        machine.set_access(start, bytes, &get_all(grants, count)?);
    cuMemGetAccess(flags: *mut u64, location: *const Location, address: u64): Nothing =>
        put(flags, machine.access_at(address, get(location)?)?.into());
}
