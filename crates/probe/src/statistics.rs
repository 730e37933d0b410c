//! What the driver and the pools have announced, and the audit of one against the other.

use std::sync::Mutex;

use super::lock;
use super::{AddressMap, Discrepancy, Fault, Memory, private};

static STATISTICS: Mutex<PoolStatistics> = Mutex::new(PoolStatistics {
    device: MemoryStatistics::new(),
    pinned: MemoryStatistics::new(),
    streams: 0,
    events: 0,
});

pub fn with_pool_statistics<T>(work: impl FnOnce(&mut PoolStatistics) -> T) -> T {
    private::untracked(|| work(&mut lock(&STATISTICS)))
}

pub struct PoolStatistics {
    pub device: MemoryStatistics,
    pub pinned: MemoryStatistics,
    pub streams: i64,
    pub events: i64,
}

impl PoolStatistics {
    pub fn of(&mut self, memory: Memory) -> &mut MemoryStatistics {
        match memory {
            Memory::Device => &mut self.device,
            Memory::Pinned => &mut self.pinned,
        }
    }
}

/// One kind of memory, as the driver and as the pools see it.
pub struct MemoryStatistics {
    pub reserved: Ranges,
    pub in_use: Ranges,
    /// The most bytes in use since this was last set.
    pub peak: u64,
    /// The first announcement that could not be true.
    pub discrepancy: Option<Discrepancy>,
    /// The first misuse that a driver saw. The device's statistics have those of pinned memory too.
    pub fault: Option<Fault>,
}

impl MemoryStatistics {
    const fn new() -> Self {
        Self {
            reserved: Ranges::new(),
            in_use: Ranges::new(),
            peak: 0,
            discrepancy: None,
            fault: None,
        }
    }

    pub fn reserve(&mut self, address: u64, bytes: u64) {
        self.reserved.insert(address, bytes);
        self.peak = self.peak.max(self.used().bytes);
    }

    /// Where no pool has ever announced a block, all that the driver gave out is in use.
    pub fn used(&self) -> &Ranges {
        if self.has_pool() { &self.in_use } else { &self.reserved }
    }

    pub fn has_pool(&self) -> bool {
        self.in_use.inserted > 0
    }

    pub fn unreserve(&mut self, address: u64) {
        let bytes = self.reserved.remove(address).unwrap_or(0);
        if self.in_use.overlaps(address, bytes) {
            self.discrepancy.get_or_insert(Discrepancy::ReleasedInUse);
        }
    }

    pub(super) fn give_out(&mut self, address: u64, bytes: u64) {
        // With no driver to announce its segments, there is nothing to hold a pool to.
        if self.reserved.inserted > 0 && !self.reserved.covers(address, bytes) {
            self.discrepancy.get_or_insert(Discrepancy::NeverReserved);
        }
        if self.in_use.overlaps(address, bytes) {
            self.discrepancy.get_or_insert(Discrepancy::AlreadyInUse);
        }
        // Until now the pool's first segment has counted as in use.
        let peak = if self.has_pool() { self.peak } else { 0 };
        self.in_use.insert(address, bytes);
        self.peak = peak.max(self.in_use.bytes);
    }

    pub(super) fn take_back(&mut self, address: u64) {
        if self.in_use.remove(address).is_none() {
            self.discrepancy.get_or_insert(Discrepancy::NeverAllocated);
        }
    }
}

/// Address ranges that do not overlap.
pub struct Ranges {
    by_start: AddressMap<Range>,
    pub bytes: u64,
    /// How many ranges were ever inserted.
    pub inserted: u64,
}

struct Range {
    bytes: u64,
    serial: u64,
}

impl Ranges {
    const fn new() -> Self {
        Self { by_start: AddressMap::new(), bytes: 0, inserted: 0 }
    }

    pub fn count(&self) -> usize {
        self.by_start.len()
    }

    /// Tells the range at `address` from those that had that address before or will have it later.
    pub fn serial(&self, address: u64) -> Option<u64> {
        self.by_start.get(address).map(|range| range.serial)
    }

    fn insert(&mut self, address: u64, bytes: u64) {
        self.inserted += 1;
        self.remove(address);
        self.by_start.insert(address, Range { bytes, serial: self.inserted });
        self.bytes += bytes;
    }

    fn remove(&mut self, address: u64) -> Option<u64> {
        let range = self.by_start.remove(address)?;
        self.bytes -= range.bytes;
        Some(range.bytes)
    }

    /// Where the last range that starts before `limit` ends.
    fn end_of_last_before(&self, limit: u64) -> Option<u64> {
        let (start, range) = self.by_start.last_before(limit)?;
        Some(start.saturating_add(range.bytes))
    }

    fn covers(&self, address: u64, bytes: u64) -> bool {
        self.end_of_last_before(address.saturating_add(1))
            .is_some_and(|end| end >= address.saturating_add(bytes))
    }

    fn overlaps(&self, address: u64, bytes: u64) -> bool {
        self.end_of_last_before(address.saturating_add(bytes)).is_some_and(|end| end > address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit(announce: impl FnOnce(&mut MemoryStatistics)) -> Option<Discrepancy> {
        let mut memory = MemoryStatistics::new();
        memory.reserve(1000, 1000);
        memory.give_out(1000, 100);
        announce(&mut memory);
        memory.discrepancy
    }

    #[test]
    fn honest_statistics_pass_the_audit() {
        let discrepancy = audit(|memory| {
            memory.give_out(1100, 900);
            memory.take_back(1000);
            memory.take_back(1100);
            memory.unreserve(1000);
        });
        assert_eq!(discrepancy, None);
    }

    #[test]
    fn a_pool_on_an_untracked_driver_passes() {
        let mut memory = MemoryStatistics::new();
        memory.give_out(1000, 100);
        assert_eq!(memory.discrepancy, None);
    }

    #[test]
    fn each_false_announcement_is_named() {
        assert_eq!(audit(|memory| memory.give_out(1900, 101)), Some(Discrepancy::NeverReserved));
        assert_eq!(audit(|memory| memory.give_out(1099, 10)), Some(Discrepancy::AlreadyInUse));
        assert_eq!(audit(|memory| memory.take_back(1001)), Some(Discrepancy::NeverAllocated));
        assert_eq!(audit(|memory| memory.unreserve(1000)), Some(Discrepancy::ReleasedInUse));
    }
}
