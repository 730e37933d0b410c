//! What only a Python interpreter can count.

/// A caching allocator's own statistics. The pairs are bytes and blocks.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub used: (i64, i64),
    pub reserved: (i64, i64),
    /// The most bytes that have been in use.
    pub peak: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct InterpreterCounts {
    pub objects: i64,
    /// Their bytes and their number. It is there in all of a run's counts, or in none.
    pub storages: Option<(i64, i64)>,
    pub device: Option<Pool>,
    pub pinned: Option<Pool>,
}

impl InterpreterCounts {
    /// `pools` is what `_counts.pool_statistics` gives: five numbers for each pool that is in use.
    pub fn new(objects: i64, pools: &[i64], storages: Option<(i64, i64)>) -> Self {
        let (pools, _) = pools.as_chunks();
        let pool = |index: usize| {
            let &[bytes, blocks, reserved, segments, peak] = pools.get(index)?;
            Some(Pool { used: (bytes, blocks), reserved: (reserved, segments), peak })
        };
        Self { objects, storages, device: pool(0), pinned: pool(1) }
    }
}
