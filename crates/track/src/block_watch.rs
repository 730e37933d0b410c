//! Follows single blocks, so that the runner can tell when each one is given back.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use leakgate_probe::lock;
use leakgate_probe::{self as probe, Memory, private};

use super::heap::Extra;

/// The heap blocks being followed, each with a serial number, since addresses are reused.
static HEAP_BLOCKS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
static SERIALS: AtomicU64 = AtomicU64::new(0);
/// How many followed blocks hash to each place. It keeps most frees away from the lock.
static FILTER: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

fn filter(address: u64) -> &'static AtomicU32 {
    &FILTER[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize]
}

/// The map's own nodes are private, so freeing one never comes back to this lock.
fn with_heap_blocks<T>(work: impl FnOnce(&mut BTreeMap<u64, u64>) -> T) -> T {
    private::untracked(|| work(&mut lock(&HEAP_BLOCKS)))
}

pub(super) fn heap_block_ends(address: u64) {
    if filter(address).load(Relaxed) != 0
        && with_heap_blocks(|blocks| blocks.remove(&address)).is_some()
    {
        filter(address).fetch_sub(1, Relaxed);
    }
}

/// One live block of a pool, or of the Rust heap.
#[derive(Clone, Copy, PartialEq)]
pub struct BlockWatch {
    pool: Option<Memory>,
    pub address: u64,
    serial: u64,
}

impl BlockWatch {
    /// `address` must be where a live block of the Rust heap starts.
    pub fn to_heap_block(address: u64) -> Self {
        Extra::Watches.switch_on();
        let serial = with_heap_blocks(|blocks| {
            *blocks.entry(address).or_insert_with(|| {
                filter(address).fetch_add(1, Relaxed);
                SERIALS.fetch_add(1, Relaxed)
            })
        });
        Self { pool: None, address, serial }
    }

    /// `None` if no pool has announced a block at `address`.
    pub fn to_pool_block(memory: Memory, address: u64) -> Option<Self> {
        let serial = pool_serial(memory, address)?;
        Some(Self { pool: Some(memory), address, serial })
    }

    pub fn is_held(&self) -> bool {
        let serial = match self.pool {
            Some(memory) => pool_serial(memory, self.address),
            None => with_heap_blocks(|blocks| blocks.get(&self.address).copied()),
        };
        serial == Some(self.serial)
    }
}

fn pool_serial(memory: Memory, address: u64) -> Option<u64> {
    probe::with_pool_statistics(|statistics| statistics.of(memory).in_use.serial(address))
}
