//! The pinned allocator: powers of two, with no splitting, shared by all streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use leakgate_cudasim::{Place, StreamId};
use leakgate_probe::{self as probe, Memory};

use super::PinnedStats;
use super::deferred::Deferred;
use crate::device::Driver;
use crate::planted::Bug;
use crate::{Device, Error, Result};

pub(crate) struct PinnedAllocator {
    driver: Arc<dyn Driver>,
    /// The size of each block that is in use or waits for a stream.
    active: BTreeMap<u64, usize>,
    /// By size, the most recently freed last.
    free: BTreeMap<usize, Vec<u64>>,
    deferred: Deferred,
    stats: PinnedStats,
}

impl PinnedAllocator {
    pub fn new(driver: Arc<dyn Driver>, planted: Option<Bug>) -> Self {
        Self {
            driver,
            active: BTreeMap::new(),
            free: BTreeMap::new(),
            deferred: match planted {
                Some(Bug::PinnedEventHeadOfLine) => Deferred::with_one_queue(),
                _ => Deferred::default(),
            },
            stats: PinnedStats::default(),
        }
    }

    pub fn stats(&self) -> PinnedStats {
        self.stats
    }

    /// `bytes` is not zero, and at most `isize::MAX`.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.poll()?;
        let size = bytes.next_power_of_two();
        let address = match self.free.get_mut(&size).and_then(Vec::pop) {
            Some(cached) => cached,
            None => self
                .reserve(size)
                .or_else(|_| self.empty_cache().and_then(|()| self.reserve(size)))?,
        };
        self.active.insert(address, size);
        self.stats.active_requests.add(1);
        self.stats.active_bytes.add(size);
        probe::gave_out(Memory::Pinned, address, bytes);
        Ok(address)
    }

    fn reserve(&mut self, size: usize) -> Result<u64> {
        let reserved = self.driver.allocate(Place::Pinned, size);
        let address = reserved.map_err(|error| Error::allocating(error, Device::Pinned, size))?;
        self.stats.allocations.add(1);
        self.stats.allocated_bytes.add(size);
        Ok(address)
    }

    /// Keeps the block from reuse until `stream` has done the work that it has when it is freed.
    pub fn record_stream(&mut self, address: u64, stream: StreamId) {
        if self.active.contains_key(&address) {
            self.deferred.record_use(address, stream);
        }
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        probe::took_back(Memory::Pinned, address);
        if !self.deferred.defer(&*self.driver, address)? {
            self.recycle(address);
        }
        Ok(())
    }

    fn recycle(&mut self, address: u64) {
        let size = self.active.remove(&address).expect("only a storage frees, and only once");
        self.stats.active_requests.subtract(1);
        self.stats.active_bytes.subtract(size);
        self.free.entry(size).or_default().push(address);
    }

    pub fn poll(&mut self) -> Result<()> {
        for address in self.deferred.finished(&*self.driver)? {
            self.recycle(address);
        }
        Ok(())
    }

    pub fn retire(&mut self, stream: StreamId) {
        self.deferred.forget(stream);
    }

    /// Does not wait for streams: a block that one still uses stays.
    pub fn empty_cache(&mut self) -> Result<()> {
        self.poll()?;
        for (size, addresses) in std::mem::take(&mut self.free) {
            for address in addresses {
                self.driver.free(address).map_err(Error::driver)?;
                self.stats.allocations.subtract(1);
                self.stats.allocated_bytes.subtract(size);
            }
        }
        Ok(())
    }
}
