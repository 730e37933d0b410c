//! The device allocator: segments from the driver, split into blocks, cached for each stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use leakgate_cudasim::{DriverError, Place, StreamId};
use leakgate_probe::{self as probe, AddressMap, Memory};

use super::MemoryStats;
use super::cache::{Cache, Class, Pool, PoolBlock};
use super::deferred::Deferred;
use crate::device::Driver;
use crate::planted::Bug;
use crate::{Device, Error, Result};

const MIB: usize = 1 << 20;
const BLOCK_STEP: usize = 512;
const SMALL_MAX: usize = MIB;
const SMALL_SEGMENT: usize = 2 * MIB;
const MEDIUM_SEGMENT: usize = 20 * MIB;
/// From this size a segment is sized to its request.
const FITTED_FROM: usize = 10 * MIB;
const FITTED_STEP: usize = 2 * MIB;

pub(crate) struct DeviceAllocator {
    driver: Arc<dyn Driver>,
    device: usize,
    planted: Option<Bug>,
    /// The blocks that are in use or wait for a stream, by address, and what was asked for.
    active: AddressMap<(PoolBlock, usize)>,
    /// Boxed, so that the path to a cached segment always names the allocator.
    cache: Box<Cache>,
    /// How many segments each stream has, and whether the stream is gone.
    owners: BTreeMap<StreamId, Owner>,
    deferred: Deferred,
    stats: MemoryStats,
}

#[derive(Default)]
struct Owner {
    segments: usize,
    retired: bool,
}

impl DeviceAllocator {
    pub fn new(driver: Arc<dyn Driver>, device: usize, planted: Option<Bug>) -> Self {
        Self {
            driver,
            device,
            planted,
            active: AddressMap::new(),
            cache: Box::default(),
            owners: BTreeMap::new(),
            deferred: Deferred::default(),
            stats: MemoryStats::default(),
        }
    }

    pub fn stats(&self) -> MemoryStats {
        self.stats
    }

    /// `bytes` is not zero, and at most `isize::MAX`.
    pub fn allocate(&mut self, bytes: usize, stream: StreamId) -> Result<u64> {
        if self.deferred.is_waiting() {
            self.poll()?;
        }
        let size = bytes.next_multiple_of(BLOCK_STEP);
        let class = if size <= SMALL_MAX { Class::Small } else { Class::Large };
        let pool = Pool { stream, class };
        let mut block = match self.cache.take_best_fit(pool, size) {
            Some(cached) => cached,
            None => self.find_room(pool, size)?,
        };
        self.count_as_taken(&block);
        let remainder = block.size - size;
        if if class == Class::Small { remainder >= BLOCK_STEP } else { remainder > SMALL_MAX } {
            self.put_free(block.split_off(size));
        }
        self.active.insert(block.address, (block, bytes));
        self.stats.update(pool.class, |stats| {
            stats.allocation.add(1);
            stats.allocated_bytes.add(block.size);
            stats.active.add(1);
            stats.active_bytes.add(block.size);
            stats.requested_bytes.add(bytes);
        });
        probe::gave_out(Memory::Device, block.address, bytes);
        Ok(block.address)
    }

    /// A free block of at least `size`, when the cache has none.
    fn find_room(&mut self, pool: Pool, size: usize) -> Result<PoolBlock> {
        match self.reserve(pool, size) {
            Err(DriverError::OUT_OF_MEMORY) => {}
            reserved => return reserved.map_err(Error::driver),
        }
        self.stats.num_alloc_retries += 1;
        match self.planted {
            Some(Bug::OomSkipsPendingBlocks) => {
                self.release_free_segments(StreamId(0), StreamId(u64::MAX))?
            }
            _ => self.empty_cache()?,
        }
        let room = self.reserve(pool, size).or_else(|error| match error {
            // A free that has just completed may have left room in a segment that is still in use.
            // PyTorch does not look.
            DriverError::OUT_OF_MEMORY => self.cache.take_best_fit(pool, size).ok_or(error),
            _ => Err(error),
        });
        room.map_err(|error| {
            self.stats.num_ooms += u64::from(error == DriverError::OUT_OF_MEMORY);
            Error::allocating(error, Device::Cuda(self.device), size)
        })
    }

    fn reserve(&mut self, pool: Pool, size: usize) -> std::result::Result<PoolBlock, DriverError> {
        let size = match size {
            ..=SMALL_MAX => SMALL_SEGMENT,
            FITTED_FROM.. => size.next_multiple_of(FITTED_STEP),
            _ => MEDIUM_SEGMENT,
        };
        let address = self.driver.allocate(Place::Device(self.device), size)?;
        self.owners.entry(pool.stream).or_default().segments += 1;
        let segment_number = self.stats.all.segment.allocated;
        self.stats.update(pool.class, |stats| {
            stats.segment.add(1);
            stats.reserved_bytes.add(size);
        });
        Ok(PoolBlock { pool, address, size, offset: 0, segment_size: size, segment_number })
    }

    // As a call, it stalls on loading a block whose fields have just been stored one by one.
    #[inline(always)]
    fn put_free(&mut self, block: PoolBlock) {
        self.cache.put(block);
        if !block.is_whole_segment() {
            self.stats.update(block.pool.class, |stats| {
                stats.inactive_split.add(1);
                stats.inactive_split_bytes.add(block.size);
            });
        }
    }

    #[inline]
    fn count_as_taken(&mut self, block: &PoolBlock) {
        if !block.is_whole_segment() {
            self.stats.update(block.pool.class, |stats| {
                stats.inactive_split.subtract(1);
                stats.inactive_split_bytes.subtract(block.size);
            });
        }
    }

    /// Keeps the block from reuse until `stream` has done the work that it has when it is freed.
    pub fn record_stream(&mut self, address: u64, stream: StreamId) -> Result<()> {
        // An empty tensor has no block.
        if address == 0 && self.planted != Some(Bug::RecordStreamNull) {
            return Ok(());
        }
        let Some((block, _)) = self.active.get(address) else {
            if self.planted == Some(Bug::RecordStreamOffsetView) {
                return Ok(());
            }
            let reason = format!("no block has the address {address:#x}");
            return Err(Error::invalid("record_stream", reason));
        };
        if block.pool.stream != stream {
            self.deferred.record_use(address, stream);
        }
        Ok(())
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let (block, requested) = self.active.remove(address).expect("a storage frees only once");
        self.stats.update(block.pool.class, |stats| {
            stats.allocation.subtract(1);
            stats.allocated_bytes.subtract(block.size);
        });
        probe::took_back(Memory::Device, address);
        match self.deferred.defer(&*self.driver, address) {
            Ok(false) => self.recycle(block, requested),
            waits => {
                self.active.insert(address, (block, requested));
                waits.map(drop)
            }
        }
    }

    /// Returns a block to its pool, merged with its free neighbours.
    #[inline]
    fn recycle(&mut self, mut block: PoolBlock, requested: usize) -> Result<()> {
        let size = block.size;
        if let Some(before) = self.cache.take_before(&block) {
            self.count_as_taken(&before);
            block = PoolBlock { size: before.size + block.size, ..before };
        }
        if let Some(after) = self.cache.take_after(&block) {
            self.count_as_taken(&after);
            block.size += after.size;
        }
        let size = if self.planted == Some(Bug::StatsMergedSize) { block.size } else { size };
        self.stats.update(block.pool.class, |stats| {
            stats.active.subtract(1);
            stats.active_bytes.subtract(size);
            stats.requested_bytes.subtract(requested);
        });
        if block.is_whole_segment() && self.owners[&block.pool.stream].retired {
            return self.release(block);
        }
        self.put_free(block);
        Ok(())
    }

    pub fn poll(&mut self) -> Result<()> {
        self.deferred.finished(&*self.driver)?.into_iter().try_for_each(|address| {
            let (block, requested) = self.active.remove(address).expect("it was waiting");
            self.recycle(block, requested)
        })
    }

    /// Gives the driver back a segment that is wholly free, and out of the cache.
    fn release(&mut self, segment: PoolBlock) -> Result<()> {
        let owner = self.owners.get_mut(&segment.pool.stream).expect("the segment was counted");
        owner.segments -= 1;
        if owner.segments == 0 {
            self.owners.remove(&segment.pool.stream);
        }
        self.stats.update(segment.pool.class, |stats| {
            stats.segment.subtract(1);
            stats.reserved_bytes.subtract(segment.size);
        });
        self.driver.free(segment.address).map_err(Error::driver)
    }

    /// Releases the wholly free segments of the streams from `first` to `last`.
    fn release_free_segments(&mut self, first: StreamId, last: StreamId) -> Result<()> {
        let free = self.cache.of_streams(first, last).copied();
        let whole: Vec<_> = free.filter(PoolBlock::is_whole_segment).collect();
        whole.into_iter().try_for_each(|segment| {
            self.cache.take(segment.address);
            self.release(segment)
        })
    }

    /// Forgets a stream that has finished its work. Nothing can reuse its segments, so each goes
    /// back to the driver as soon as it is free.
    pub fn retire(&mut self, stream: StreamId) -> Result<()> {
        self.deferred.forget(stream);
        if self.planted == Some(Bug::DeadStreamPool) {
            return Ok(());
        }
        if let Some(owner) = self.owners.get_mut(&stream) {
            owner.retired = true;
        }
        self.release_free_segments(stream, stream)
    }

    pub fn empty_cache(&mut self) -> Result<()> {
        if self.deferred.is_waiting() {
            self.deferred.wait(&*self.driver, self.device)?;
            self.poll()?;
        }
        self.release_free_segments(StreamId(0), StreamId(u64::MAX))
    }

    /// Each block as (address, size, segment, is free).
    #[cfg(test)]
    pub(super) fn layout(&self) -> Vec<(u64, usize, u64, bool)> {
        let row = |block: &PoolBlock, is_free| {
            (block.address, block.size, block.address - block.offset as u64, is_free)
        };
        let free = self.cache.of_streams(StreamId(0), StreamId(u64::MAX)).map(|it| row(it, true));
        let mut rows: Vec<_> =
            self.active.values().map(|it| row(&it.0, false)).chain(free).collect();
        rows.sort_unstable();
        rows
    }
}
