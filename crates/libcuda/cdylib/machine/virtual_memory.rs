//! Virtual memory management: reserved addresses, handles to memory, and the mappings between them.

use std::collections::BTreeMap;
use std::slice;

use leakgate_cudasim::{AddressRange, DriverError, Place, span};

use super::memory::Owned;
use super::{Machine, Storage, require};
use crate::entry::Result;

/// As on the hardware that the simulator describes.
pub const GRANULARITY: usize = 2 << 20;
const PINNED_TYPE: u32 = 1;
const FABRIC_HANDLE: u32 = 8;
const PIECE_BYTES: usize = 4096;

/// `CUmemLocation`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// `None` for the host.
    pub fn device(self) -> Option<i32> {
        (self.kind == 1).then_some(self.id)
    }
}

/// `CUmemAllocationProp`. `CUmemPoolProps` starts in the same way.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    pub location: Location,
    _rest: [u64; 2],
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

#[derive(Default)]
pub(super) struct VirtualMemory {
    reserved: BTreeMap<u64, AddressRange>,
    handles: BTreeMap<u64, Physical>,
    mappings: BTreeMap<u64, Mapping>,
}

struct Physical {
    properties: Properties,
    place: Place,
    bytes: usize,
    /// The releases that are due.
    references: usize,
    is_mapped: bool,
    /// While it is not mapped: the pieces that are not zero, with their offsets.
    contents: Vec<(usize, Box<[u8]>)>,
}

struct Mapping {
    handle: u64,
    bytes: usize,
    access: BTreeMap<Location, u32>,
}

fn is_granular(number: u64) -> bool {
    number != 0 && number.is_multiple_of(GRANULARITY as u64)
}

impl Machine {
    pub(super) fn place_of(&self, properties: &Properties) -> Result<Place> {
        require(properties.kind == PINNED_TYPE && (1..=4).contains(&properties.location.kind))?;
        if properties.handle_types & FABRIC_HANDLE != 0 {
            return Err(DriverError::NOT_PERMITTED);
        }
        properties
            .location
            .device()
            .map_or(Ok(Place::Pinned), |it| self.device(it).map(Place::Device))
    }

    pub fn reserve_addresses(&mut self, bytes: usize, alignment: usize) -> Result<u64> {
        require(is_granular(bytes as u64) && (alignment == 0 || alignment.is_power_of_two()))?;
        let addresses = AddressRange::new(bytes, alignment.max(GRANULARITY))
            .ok_or(DriverError::OUT_OF_MEMORY)?;
        let start = addresses.start;
        self.virtual_memory.reserved.insert(start, addresses);
        Ok(start)
    }

    pub fn free_addresses(&mut self, start: u64, bytes: usize) -> Result {
        let VirtualMemory { reserved, mappings, .. } = &mut self.virtual_memory;
        require(mappings.range(span(start, bytes)).next().is_none())?;
        let whole = reserved.extract_if(start..=start, |_, it| it.bytes == bytes).next();
        whole
            .map(|(_, addresses)| self.gpu.free_addresses(addresses))
            .ok_or(DriverError::INVALID_VALUE)
    }

    pub(super) fn is_reserved(&self, address: u64) -> bool {
        let before = self.virtual_memory.reserved.range(..=address).next_back();
        before.is_some_and(|(&start, addresses)| span(start, addresses.bytes).contains(&address))
    }

    pub fn create_physical(&mut self, bytes: usize, properties: Properties) -> Result<u64> {
        let place = self.place_of(&properties)?;
        require(is_granular(bytes as u64))?;
        self.gpu.take_capacity(place, bytes)?;
        let physical = Physical {
            properties,
            place,
            bytes,
            references: 1,
            is_mapped: false,
            contents: Vec::new(),
        };
        let handle = self.new_handle();
        self.virtual_memory.handles.insert(handle, physical);
        Ok(handle)
    }

    fn physical(&mut self, handle: u64) -> Result<&mut Physical> {
        let physical = self.virtual_memory.handles.get_mut(&handle);
        physical.filter(|it| it.references > 0).ok_or(DriverError::INVALID_VALUE)
    }

    pub fn properties_of(&mut self, handle: u64) -> Result<Properties> {
        Ok(self.physical(handle)?.properties)
    }

    pub fn release_physical(&mut self, handle: u64) -> Result {
        self.physical(handle)?.references -= 1;
        self.free_if_unused(handle);
        Ok(())
    }

    fn free_if_unused(&mut self, handle: u64) {
        let is_unused = |_: &u64, it: &mut Physical| it.references == 0 && !it.is_mapped;
        for (_, physical) in self.virtual_memory.handles.extract_if(handle..=handle, is_unused) {
            self.gpu.return_capacity(physical.place, physical.bytes);
        }
    }

    fn mapping_at(&self, address: u64) -> Result<&Mapping> {
        let (start, _) = self.block_at(address).ok_or(DriverError::INVALID_VALUE)?;
        self.virtual_memory.mappings.get(&start).ok_or(DriverError::INVALID_VALUE)
    }

    pub fn retain_physical(&mut self, address: u64) -> Result<u64> {
        let handle = self.mapping_at(address)?.handle;
        self.virtual_memory.handles.entry(handle).and_modify(|it| it.references += 1);
        Ok(handle)
    }

    pub fn map(&mut self, start: u64, bytes: usize, offset: usize, handle: u64) -> Result {
        let &mut Physical { place, bytes: whole, is_mapped, .. } = self.physical(handle)?;
        let is_free = self.block_at(start).is_none()
            && self.blocks.range(span(start, bytes)).next().is_none();
        require(offset == 0 && bytes == whole && is_granular(start) && is_free)?;
        if is_mapped {
            return Err(DriverError::NOT_SUPPORTED);
        }
        let reserved = self.virtual_memory.reserved.range(..=start).next_back();
        self.gpu.map(reserved.ok_or(DriverError::INVALID_VALUE)?.1, start, bytes, place)?;
        let physical = self.physical(handle)?;
        physical.is_mapped = true;
        let contents = std::mem::take(&mut physical.contents);
        if place == Place::Pinned || !contents.is_empty() {
            self.gpu.share_with_host(start);
        }
        for (offset, piece) in contents {
            // SAFETY: the piece came from a mapping of this size, which is our own memory.
            unsafe { (start as *mut u8).add(offset).copy_from(piece.as_ptr(), piece.len()) };
        }
        let (storage, device) = match place {
            Place::Device(device) => (Storage::Device, device),
            Place::Pinned => (Storage::Pinned, 0),
        };
        self.blocks.insert(start, Owned { storage, bytes, context: 0, device, pool: 0 });
        self.virtual_memory
            .mappings
            .insert(start, Mapping { handle, bytes, access: BTreeMap::new() });
        Ok(())
    }

    pub(super) fn is_mapping(&self, start: u64) -> bool {
        self.virtual_memory.mappings.contains_key(&start)
    }

    /// Their starts, if whole mappings fill the range.
    fn mappings_in(&self, start: u64, bytes: usize) -> Result<Vec<u64>> {
        let (mut next, mut starts) = (start, Vec::new());
        while next < span(start, bytes).end {
            starts.push(next);
            next += self.virtual_memory.mappings.get(&next).ok_or(DriverError::INVALID_VALUE)?.bytes
                as u64;
        }
        require(bytes > 0 && next == span(start, bytes).end).map(|()| starts)
    }

    pub fn unmap(&mut self, start: u64, bytes: usize) -> Result {
        let starts = self.mappings_in(start, bytes)?;
        self.gpu.synchronize_all()?;
        for start in starts {
            let Mapping { handle, bytes, .. } =
                self.virtual_memory.mappings.remove(&start).expect("it was just found");
            let physical =
                self.virtual_memory.handles.get_mut(&handle).expect("a mapping keeps it");
            if physical.references > 0 && !self.gpu.is_zero(span(start, bytes)) {
                // SAFETY: the mapping is our own memory, and no work is left that could use it.
                let pieces =
                    unsafe { slice::from_raw_parts(start as *const u8, bytes) }.chunks(PIECE_BYTES);
                let pieces = (0..)
                    .step_by(PIECE_BYTES)
                    .zip(pieces)
                    .filter(|(_, it)| *it != [0; PIECE_BYTES]);
                physical.contents = pieces.map(|(offset, piece)| (offset, piece.into())).collect();
            }
            physical.is_mapped = false;
            self.blocks.remove(&start);
            self.gpu.free_in_order(start, None)?;
            self.free_if_unused(handle);
        }
        Ok(())
    }

    pub fn set_access(&mut self, start: u64, bytes: usize, grants: &[Access]) -> Result {
        grants
            .iter()
            .filter_map(|it| it.location.device())
            .try_for_each(|it| self.device(it).map(drop))?;
        for start in self.mappings_in(start, bytes)? {
            let mapping = self.virtual_memory.mappings.get_mut(&start).expect("it was just found");
            mapping.access.extend(grants.iter().map(|grant| (grant.location, grant.flags)));
        }
        Ok(())
    }

    pub fn access_at(&self, address: u64, location: Location) -> Result<u32> {
        Ok(self.mapping_at(address)?.access.get(&location).copied().unwrap_or(0))
    }
}
