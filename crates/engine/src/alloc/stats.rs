//! Allocator statistics, with the names of `torch.cuda.memory_stats`.

use super::cache::Class;

/// One quantity over time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// Its value now.
    pub current: usize,
    /// Its highest value.
    pub peak: usize,
    /// The sum of its rises.
    pub allocated: u64,
    /// The sum of its falls.
    pub freed: u64,
}

impl Stat {
    pub(super) fn add(&mut self, amount: usize) {
        self.current = self.current.wrapping_add(amount);
        self.allocated += amount as u64;
        self.peak = self.peak.max(self.current);
    }

    pub(super) fn subtract(&mut self, amount: usize) {
        // A wrong amount must show in the statistics, as it does in a release build.
        self.current = self.current.wrapping_sub(amount);
        self.freed += amount as u64;
    }
}

/// The statistics of a pool of device memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Blocks that tensors hold.
    pub allocation: Stat,
    /// Their bytes, as rounded.
    pub allocated_bytes: Stat,
    /// Those blocks, and the freed ones that wait for other streams.
    pub active: Stat,
    /// Their bytes, as rounded.
    pub active_bytes: Stat,
    /// Their bytes, as asked for.
    pub requested_bytes: Stat,
    /// Segments taken from the driver.
    pub segment: Stat,
    /// Their bytes.
    pub reserved_bytes: Stat,
    /// Free pieces of segments that are partly in use.
    pub inactive_split: Stat,
    /// Their bytes.
    pub inactive_split_bytes: Stat,
}

/// The statistics of one GPU's caching allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Both pools together.
    pub all: PoolStats,
    /// The pool for blocks of up to 1 MiB.
    pub small_pool: PoolStats,
    /// The pool for larger blocks.
    pub large_pool: PoolStats,
    /// How often the cache was emptied because the driver refused.
    pub num_alloc_retries: u64,
    /// How often that did not help.
    pub num_ooms: u64,
}

impl MemoryStats {
    /// Applies `change` to one pool and to the total.
    #[inline]
    pub(super) fn update(&mut self, class: Class, change: impl Fn(&mut PoolStats)) {
        change(&mut self.all);
        change(if class == Class::Small { &mut self.small_pool } else { &mut self.large_pool });
    }
}

/// The statistics of the pinned allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PinnedStats {
    /// Blocks taken from the driver, in use or cached.
    pub allocations: Stat,
    /// Their bytes.
    pub allocated_bytes: Stat,
    /// Blocks in use, or waiting for a stream.
    pub active_requests: Stat,
    /// Their bytes.
    pub active_bytes: Stat,
}
