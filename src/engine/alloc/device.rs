//! The device allocator: segments from the driver, split into blocks, cached for each stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::MemoryStats;
use super::deferred::Deferred;
use crate::engine::device::Driver;
use crate::engine::planted::Bug;
use crate::engine::{Device, Error, Result};
use crate::probe::{self, Memory};
use crate::sim::{DriverError, Place, StreamId};

const MIB: usize = 1 << 20;
const BLOCK_STEP: usize = 512;
const SMALL_MAX: usize = MIB;
const SMALL_SEGMENT: usize = 2 * MIB;
const MEDIUM_SEGMENT: usize = 20 * MIB;
/// From this size a segment is sized to its request.
const FITTED_FROM: usize = 10 * MIB;
const FITTED_STEP: usize = 2 * MIB;

pub(in crate::engine) struct DeviceAllocator {
    driver: Arc<dyn Driver>,
    device: usize,
    planted: Option<Bug>,
    /// Every block by its address. Those of a segment tile it.
    blocks: BTreeMap<u64, Block>,
    /// By pool, size, the segment's number and address, so the first that is large enough is the
    /// best fit. Ties go to the oldest segment, wherever the driver has put it.
    free: BTreeSet<(Pool, usize, u64, u64)>,
    /// How many segments each stream has, and whether the stream is gone.
    owners: BTreeMap<StreamId, Owner>,
    deferred: Deferred,
    stats: MemoryStats,
}

/// Pools never lend to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    stream: StreamId,
    small: bool,
}

#[derive(Default)]
struct Owner {
    segments: usize,
    retired: bool,
}

#[derive(Clone, Copy)]
struct Block {
    pool: Pool,
    size: usize,
    segment: u64,
    segment_size: usize,
    /// How many segments were reserved before this block's.
    segment_number: u64,
    /// What was asked for, while the block is in use or waits for a stream.
    requested: Option<usize>,
}

impl Block {
    fn is_whole_segment(&self) -> bool {
        self.size == self.segment_size
    }

    fn key(&self, address: u64) -> (Pool, usize, u64, u64) {
        (self.pool, self.size, self.segment_number, address)
    }
}

impl DeviceAllocator {
    pub fn new(driver: Arc<dyn Driver>, device: usize, planted: Option<Bug>) -> Self {
        Self {
            driver,
            device,
            planted,
            blocks: BTreeMap::new(),
            free: BTreeSet::new(),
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
        let pool = Pool { stream, small: size <= SMALL_MAX };
        let address = match self.best_fit(pool, size) {
            Some(cached) => cached,
            None => self.find_room(pool, size)?,
        };
        let mut block = self.take_free(address);
        let remainder = block.size - size;
        if if pool.small { remainder >= BLOCK_STEP } else { remainder > SMALL_MAX } {
            self.put_free(address + size as u64, Block { size: remainder, ..block });
            block.size = size;
        }
        self.blocks.insert(address, Block { requested: Some(bytes), ..block });
        self.stats.update(pool.small, |stats| {
            stats.allocation.add(1);
            stats.allocated_bytes.add(block.size);
            stats.active.add(1);
            stats.active_bytes.add(block.size);
            stats.requested_bytes.add(bytes);
        });
        probe::gave_out(Memory::Device, address, bytes);
        Ok(address)
    }

    fn best_fit(&self, pool: Pool, size: usize) -> Option<u64> {
        let mut fits = self.free.range((pool, size, 0, 0)..=(pool, usize::MAX, u64::MAX, u64::MAX));
        fits.next().map(|&(.., address)| address)
    }

    /// A free block of at least `size`, when the cache has none.
    fn find_room(&mut self, pool: Pool, size: usize) -> Result<u64> {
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
            DriverError::OUT_OF_MEMORY => self.best_fit(pool, size).ok_or(error),
            _ => Err(error),
        });
        room.map_err(|error| {
            self.stats.num_ooms += u64::from(error == DriverError::OUT_OF_MEMORY);
            Error::allocating(error, Device::Cuda(self.device), size)
        })
    }

    fn reserve(&mut self, pool: Pool, size: usize) -> std::result::Result<u64, DriverError> {
        let size = match size {
            ..=SMALL_MAX => SMALL_SEGMENT,
            FITTED_FROM.. => size.next_multiple_of(FITTED_STEP),
            _ => MEDIUM_SEGMENT,
        };
        let segment = self.driver.allocate(Place::Device(self.device), size)?;
        self.owners.entry(pool.stream).or_default().segments += 1;
        let segment_number = self.stats.all.segment.allocated;
        self.stats.update(pool.small, |stats| {
            stats.segment.add(1);
            stats.reserved_bytes.add(size);
        });
        let segment_size = size;
        let block = Block { pool, size, segment, segment_size, segment_number, requested: None };
        self.put_free(segment, block);
        Ok(segment)
    }

    fn put_free(&mut self, address: u64, block: Block) {
        self.blocks.insert(address, block);
        self.free.insert(block.key(address));
        if !block.is_whole_segment() {
            self.stats.update(block.pool.small, |stats| {
                stats.inactive_split.add(1);
                stats.inactive_split_bytes.add(block.size);
            });
        }
    }

    /// Its entry in `blocks` stays, for the caller to replace or remove.
    fn take_free(&mut self, address: u64) -> Block {
        let block = self.blocks[&address];
        self.free.remove(&block.key(address));
        if !block.is_whole_segment() {
            self.stats.update(block.pool.small, |stats| {
                stats.inactive_split.subtract(1);
                stats.inactive_split_bytes.subtract(block.size);
            });
        }
        block
    }

    /// Keeps the block from reuse until `stream` has done the work that it has when it is freed.
    pub fn record_stream(&mut self, address: u64, stream: StreamId) -> Result<()> {
        // An empty tensor has no block.
        if address == 0 && self.planted != Some(Bug::RecordStreamNull) {
            return Ok(());
        }
        let Some(block) = self.blocks.get(&address) else {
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
        let block = self.blocks[&address];
        self.stats.update(block.pool.small, |stats| {
            stats.allocation.subtract(1);
            stats.allocated_bytes.subtract(block.size);
        });
        probe::took_back(Memory::Device, address);
        if self.deferred.defer(&*self.driver, address)? { Ok(()) } else { self.recycle(address) }
    }

    /// Returns a block to its pool, merged with its free neighbours.
    fn recycle(&mut self, mut address: u64) -> Result<()> {
        let mut block = self.blocks[&address];
        let requested = block.requested.take().expect("the block was active");
        self.stats.update(block.pool.small, |stats| {
            stats.active.subtract(1);
            stats.active_bytes.subtract(block.size);
            stats.requested_bytes.subtract(requested);
        });
        let mergeable = |neighbour: Option<(&u64, &Block)>| {
            let (&at, neighbour) = neighbour?;
            (neighbour.segment == block.segment && neighbour.requested.is_none()).then_some(at)
        };
        let before = mergeable(self.blocks.range(..address).next_back());
        let after = mergeable(self.blocks.get_key_value(&(address + block.size as u64)));
        for neighbour in [before, after].into_iter().flatten() {
            block.size += self.take_free(neighbour).size;
            self.blocks.remove(&address.max(neighbour));
            address = address.min(neighbour);
        }
        self.put_free(address, block);
        if block.is_whole_segment() && self.owners[&block.pool.stream].retired {
            self.release(address)?;
        }
        Ok(())
    }

    pub fn poll(&mut self) -> Result<()> {
        self.deferred.finished(&*self.driver)?.into_iter().try_for_each(|block| self.recycle(block))
    }

    /// Gives the driver back a segment that is wholly free.
    fn release(&mut self, segment: u64) -> Result<()> {
        let block = self.take_free(segment);
        self.blocks.remove(&segment);
        let owner = self.owners.get_mut(&block.pool.stream).expect("the segment was counted");
        owner.segments -= 1;
        if owner.segments == 0 {
            self.owners.remove(&block.pool.stream);
        }
        self.stats.update(block.pool.small, |stats| {
            stats.segment.subtract(1);
            stats.reserved_bytes.subtract(block.size);
        });
        self.driver.free(segment).map_err(Error::driver)
    }

    /// Releases the wholly free segments of the streams from `first` to `last`.
    fn release_free_segments(&mut self, first: StreamId, last: StreamId) -> Result<()> {
        let start = (Pool { stream: first, small: false }, 0, 0, 0);
        let end = (Pool { stream: last, small: true }, usize::MAX, u64::MAX, u64::MAX);
        let free = self.free.range(start..=end).map(|&(.., address)| address);
        let whole: Vec<_> =
            free.filter(|address| self.blocks[address].is_whole_segment()).collect();
        whole.into_iter().try_for_each(|segment| self.release(segment))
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
        let row =
            |(&at, block): (_, &Block)| (at, block.size, block.segment, block.requested.is_none());
        self.blocks.iter().map(row).collect()
    }
}
