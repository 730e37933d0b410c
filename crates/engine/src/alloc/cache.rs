//! The free blocks of the device allocator, found by size or by neighbour.

use std::collections::BTreeSet;

use leakgate_cudasim::StreamId;
use leakgate_probe::AddressMap;

/// Pools never lend to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pool {
    pub stream: StreamId,
    pub class: Class,
}

/// A whole word, as padding would keep what lay on the stack, and look like a holder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub(super) enum Class {
    Large,
    Small,
}

/// The blocks of a segment tile it.
#[derive(Clone, Copy)]
pub(super) struct PoolBlock {
    pub pool: Pool,
    pub address: u64,
    pub size: usize,
    /// How far into its segment it starts.
    pub offset: usize,
    pub segment_size: usize,
    /// How many segments were reserved before this block's.
    pub segment_number: u64,
}

/// The first that is large enough is the best fit. Ties go to the oldest segment, wherever the
/// driver has put it.
type Rank = (Pool, usize, u64, u64);

impl PoolBlock {
    pub fn is_whole_segment(&self) -> bool {
        self.size == self.segment_size
    }

    /// Keeps the first `size` bytes, and gives the rest.
    pub fn split_off(&mut self, size: usize) -> Self {
        let (address, offset) = (self.address + size as u64, self.offset + size);
        let rest = Self { address, offset, size: self.size - size, ..*self };
        self.size = size;
        rest
    }

    fn end(&self) -> u64 {
        self.address + self.size as u64
    }

    fn rank(&self) -> Rank {
        (self.pool, self.size, self.segment_number, self.address)
    }
}

#[derive(Default)]
pub(super) struct Cache {
    by_address: AddressMap<PoolBlock>,
    /// All but the latest, since the next request or free mostly takes that one out again.
    by_rank: BTreeSet<Rank>,
}

impl Cache {
    #[inline]
    pub fn put(&mut self, block: PoolBlock) {
        if let Some(earlier) = self.by_address.insert(block.address, block) {
            self.by_rank.insert(earlier.rank());
        }
    }

    #[inline]
    pub fn take_best_fit(&mut self, pool: Pool, size: usize) -> Option<PoolBlock> {
        let ranked = self.by_rank.range((pool, size, 0, 0)..).next().filter(|rank| rank.0 == pool);
        let is_best = |latest: &PoolBlock| {
            latest.pool == pool
                && latest.size >= size
                && ranked.is_none_or(|it| latest.rank() < *it)
        };
        match self.by_address.take_latest_if(is_best) {
            None => self.take_ranked(ranked?.3),
            latest => latest,
        }
    }

    /// Takes the free block of the same segment that ends where `block` starts.
    #[inline]
    pub fn take_before(&mut self, block: &PoolBlock) -> Option<PoolBlock> {
        if block.offset == 0 {
            return None;
        }
        self.by_address.take_latest_if(|latest| latest.end() == block.address).or_else(|| {
            let (address, before) = self.by_address.last_before(block.address)?;
            if before.end() == block.address { self.take_ranked(address) } else { None }
        })
    }

    /// Takes the free block of the same segment that starts where `block` ends.
    #[inline]
    pub fn take_after(&mut self, block: &PoolBlock) -> Option<PoolBlock> {
        if block.offset + block.size == block.segment_size { None } else { self.take(block.end()) }
    }

    #[inline]
    pub fn take(&mut self, address: u64) -> Option<PoolBlock> {
        let latest = self.by_address.take_latest_if(|latest| latest.address == address);
        latest.or_else(|| self.take_ranked(address))
    }

    fn take_ranked(&mut self, address: u64) -> Option<PoolBlock> {
        let block = self.by_address.remove(address)?;
        self.by_rank.remove(&block.rank());
        Some(block)
    }

    fn latest(&self) -> Option<&PoolBlock> {
        self.by_address.latest().map(|(_, block)| block)
    }

    /// The free blocks of the streams from `first` to `last`.
    pub fn of_streams(&self, first: StreamId, last: StreamId) -> impl Iterator<Item = &PoolBlock> {
        let start = (Pool { stream: first, class: Class::Large }, 0, 0, 0);
        let ranked = self.by_rank.range(start..).take_while(move |rank| rank.0.stream <= last);
        let latest = self.latest().filter(move |it| (first..=last).contains(&it.pool.stream));
        ranked.filter_map(|rank| self.by_address.get(rank.3)).chain(latest)
    }
}
