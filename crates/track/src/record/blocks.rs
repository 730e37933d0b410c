//! The live blocks of the Rust heap.

use std::sync::Mutex;

use leakgate_probe::private::untracked;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{AllocationSite, Space, lock};

#[derive(Clone, Copy)]
pub struct RecordedBlock {
    pub start: usize,
    pub bytes: usize,
    pub site: &'static AllocationSite,
    pub made_at: u64,
}

impl RecordedBlock {
    pub(super) fn made_here(space: Space, start: usize, bytes: usize) -> Self {
        let site = AllocationSite::here(space);
        Self { start, bytes, site, made_at: site.note_made(bytes as u64) }
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes
    }
}

const SHARDS: usize = 64;

/// On a cache line of its own.
#[repr(align(64))]
struct Shard(Mutex<FxHashMap<usize, RecordedBlock>>);

static LIVE: [Shard; SHARDS] =
    [const { Shard(Mutex::new(FxHashMap::with_hasher(FxBuildHasher))) }; SHARDS];

fn shard(start: usize) -> &'static Mutex<FxHashMap<usize, RecordedBlock>> {
    // glibc puts the arenas of threads at multiples of 64 MiB, so the high bits must count too.
    &LIVE[((start >> 16) + 11 * (start >> 26)) % SHARDS].0
}

pub(crate) fn heap_block_starts(start: usize, bytes: usize) {
    untracked(|| {
        let block = RecordedBlock::made_here(Space::Heap, start, bytes);
        lock(shard(start)).insert(start, block);
    });
}

pub(crate) fn heap_block_ends(start: usize) {
    if let Some(block) = lock(shard(start)).remove(&start) {
        block.site.note_freed(block.bytes as u64);
    }
}

pub fn is_start_of_block(address: usize) -> bool {
    lock(shard(address)).contains_key(&address)
}

/// Gives `work` the live blocks, none of which can be freed until it returns. So it must itself
/// neither make nor free one.
pub fn with_blocks_frozen<T>(work: impl FnOnce(Vec<RecordedBlock>) -> T) -> T {
    let shards = LIVE.each_ref().map(|shard| lock(&shard.0));
    let mut blocks = Vec::with_capacity(shards.iter().map(|shard| shard.len()).sum());
    shards.iter().for_each(|shard| blocks.extend(shard.values()));
    work(blocks)
}
