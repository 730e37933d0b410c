//! What only a Python interpreter can count, told to the ledger before each reading.

use std::sync::Mutex;

use super::lock;

/// A caching allocator's own books. The pairs are bytes and blocks.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub used: (i64, i64),
    pub reserved: (i64, i64),
    /// The most bytes that have been in use.
    pub peak: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub objects: i64,
    /// Their bytes and their number. It is there in all of a run's counts, or in none.
    pub storages: Option<(i64, i64)>,
    pub device: Option<Pool>,
    pub pinned: Option<Pool>,
}

static LATEST: Mutex<Option<Counts>> = Mutex::new(None);

/// `pools` is what `_counts.at_rest` gives: five numbers for each pool that is in use.
pub fn announce(objects: i64, pools: &[i64], storages: Option<(i64, i64)>) {
    let (pools, _) = pools.as_chunks();
    let pool = |index: usize| {
        let &[bytes, blocks, reserved, segments, peak] = pools.get(index)?;
        Some(Pool { used: (bytes, blocks), reserved: (reserved, segments), peak })
    };
    let counts = Counts { objects, storages, device: pool(0), pinned: pool(1) };
    *lock(&LATEST) = Some(counts);
}

/// `None` in a process with no interpreter.
pub fn counts() -> Option<Counts> {
    *lock(&LATEST)
}
