//! The kinds of memory that the driver gives out, and what each kind of free takes.

use leakgate_cudasim::{DriverError, Fault, Misuse, Place};

use super::{Machine, require};
use crate::entry::{Result, put};

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Device,
    StreamOrdered,
    Managed,
    Pinned,
    /// The program's own memory. Copies treat it as pageable, which only makes them sooner.
    Registered,
}

#[derive(Clone, Copy)]
pub struct Owned {
    pub storage: Storage,
    pub bytes: usize,
    pub context: u64,
    pub device: usize,
    /// Of stream-ordered memory.
    pub pool: u64,
}

impl Machine {
    pub fn allocate(&mut self, storage: Storage, bytes: usize) -> Result<u64> {
        let (device, context) = (self.current_device()?, self.current_handle());
        self.allocate_owned(Owned { storage, bytes, context, device, pool: 0 })
    }

    pub(super) fn allocate_owned(&mut self, owned: Owned) -> Result<u64> {
        let place = if owned.storage == Storage::Pinned {
            Place::Pinned
        } else {
            Place::Device(owned.device)
        };
        let address = self.gpu.allocate(place, owned.bytes)?;
        if owned.storage == Storage::Managed {
            self.gpu.share_with_host(address);
        }
        self.blocks.insert(address, owned);
        Ok(address)
    }

    /// The live block that `address` lies in, with its start.
    pub fn block_at(&self, address: u64) -> Option<(u64, Owned)> {
        let (&start, &owned) = self.blocks.range(..=address).next_back()?;
        (address - start < owned.bytes as u64).then_some((start, owned))
    }

    /// Frees memory of the host or else of a device, in the order of a stream if one is given.
    pub fn free(&mut self, address: u64, is_host: bool, stream: Option<u64>) -> Result {
        let stream = stream.map(|stream| self.enter(stream)).transpose()?;
        if address == 0 {
            return Ok(());
        }
        let Some(&Owned { storage, context, bytes, pool, .. }) = self.blocks.get(&address) else {
            return self.gpu.free_in_order(address, stream);
        };
        if storage == Storage::Registered
            || self.is_mapping(address)
            || is_host != (storage == Storage::Pinned)
        {
            let (range, block) = (address..address, self.gpu.block_near(address));
            self.report(Misuse { fault: Fault::StrayFree, range, block, rival: None });
            return Err(DriverError::INVALID_VALUE);
        }
        match storage {
            Storage::StreamOrdered => self.gpu.free_in_order(address, stream)?,
            _ if stream.is_some() => self.gpu.free_in_order(address, stream)?,
            _ => self.device_of(context).and_then(|_| self.gpu.free(address))?,
        }
        self.blocks.remove(&address);
        self.pools.note_free(pool, bytes);
        Ok(())
    }

    pub(super) fn clear_memory_of(&mut self, context: u64) -> Result {
        let blocks = self.blocks.extract_if(.., |_, owned| owned.context == context);
        let mut simulated = blocks.filter(|(_, owned)| owned.storage != Storage::Registered);
        simulated.try_for_each(|(address, _)| self.gpu.free_in_order(address, None))
    }

    pub fn register(&mut self, address: u64, bytes: usize) -> Result {
        let (device, context) = (self.current_device()?, self.current_handle());
        let end = address.checked_add(bytes as u64).ok_or(DriverError::INVALID_VALUE)?;
        require(address != 0 && bytes != 0)?;
        if self.block_at(address).is_some() || self.blocks.range(address..end).next().is_some() {
            return Err(DriverError::HOST_MEMORY_ALREADY_REGISTERED);
        }
        self.blocks.insert(
            address,
            Owned { storage: Storage::Registered, bytes, context, device, pool: 0 },
        );
        Ok(())
    }

    pub fn unregister(&mut self, address: u64) -> Result {
        let mut found = self
            .blocks
            .extract_if(address..=address, |_, owned| owned.storage == Storage::Registered);
        found.next().map(drop).ok_or(DriverError::HOST_MEMORY_NOT_REGISTERED)
    }

    /// `attribute` is a `CUpointer_attribute`.
    ///
    /// # Safety
    /// `answer` is null, or has room for that attribute.
    pub unsafe fn describe(&self, answer: *mut u64, attribute: u32, address: u64) -> Result {
        let (start, owned) = self.block_at(address).ok_or(DriverError::INVALID_VALUE)?;
        let is_on_host = matches!(owned.storage, Storage::Pinned | Storage::Registered);
        let is_managed = owned.storage == Storage::Managed;
        // SAFETY: the caller's promise.
        unsafe {
            match attribute {
                1 => put(answer, owned.context),
                2 => put(answer.cast(), if is_on_host { 1_u32 } else { 2 }),
                3 => put(answer, address),
                4 => require(is_on_host || is_managed).and_then(|()| put(answer, address)),
                8 => put(answer.cast(), u32::from(is_managed)),
                9 => put(answer.cast(), owned.device as u32),
                11 => put(answer, start),
                12 => put(answer, owned.bytes as u64),
                _ => Err(DriverError::NOT_SUPPORTED),
            }
        }
    }
}
