//! The live blocks of the Rust heap, of `malloc` and of Python's allocator.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use leakgate_probe::private::{is_untracked, untracked};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sampling::{self, Choice};
use super::{AllocationSite, Space, fork, lock, peak, takes_new_blocks};

#[derive(Clone, Copy)]
pub struct RecordedBlock {
    pub start: usize,
    pub bytes: usize,
    pub site: &'static AllocationSite,
    pub made_at: u64,
}

impl RecordedBlock {
    pub(super) fn made_by(site: &'static AllocationSite, start: usize, bytes: usize) -> Self {
        Self { start, bytes, site, made_at: site.note_made(start, bytes, 1.0) }
    }

    pub(super) fn note_freed(&self) {
        self.site.note_freed(self.start, self.bytes, 1.0);
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes
    }
}

#[derive(Clone, Copy)]
struct Entry {
    bytes: usize,
    site: &'static AllocationSite,
    made_at: u64,
    weight: f32,
    was_resized: bool,
}

impl Entry {
    #[inline]
    fn end(self, start: usize) {
        self.site.note_freed(start, self.bytes, self.weight);
        peak::note(self.site.space, self.bytes, -1);
        self.count_if_resized(-1);
    }

    #[inline]
    fn count_if_resized(self, sign: i64) {
        if self.was_resized {
            RESIZED_BYTES.fetch_add(sign * self.bytes as i64, Relaxed);
        }
    }
}

/// A block that `realloc` is at work on.
#[derive(Clone, Copy)]
pub struct Taken(Old);

#[derive(Clone, Copy)]
enum Old {
    /// Its site still counts it.
    Tracked(usize, Entry),
    /// It is from before tracking began. These are its bytes, or 0 if its allocator does not say.
    Earlier(usize),
}

impl Taken {
    fn tracked(self) -> Option<(usize, Entry)> {
        if let Old::Tracked(start, entry) = self.0 { Some((start, entry)) } else { None }
    }
}

const SHARDS: usize = 64;

/// On a cache line of its own.
#[repr(align(64))]
struct Shard(Mutex<FxHashMap<usize, Entry>>);

static LIVE: [Shard; SHARDS] =
    [const { Shard(Mutex::new(FxHashMap::with_hasher(FxBuildHasher))) }; SHARDS];

/// For each of [`Space::heap`], the bytes and blocks that were freed and had been made before tracking began.
static OLDER_FREED: [[AtomicI64; 2]; 3] = [const { [const { AtomicI64::new(0) }; 2] }; 3];

/// The bytes of the live blocks that `realloc` has made.
static RESIZED_BYTES: AtomicI64 = AtomicI64::new(0);

fn shard(start: usize) -> &'static Mutex<FxHashMap<usize, Entry>> {
    // glibc puts the arenas of threads at multiples of 64 MiB, so the high bits must count too.
    &LIVE[((start >> 16) + 11 * (start >> 26)) % SHARDS].0
}

/// Zeroes the start of a new block, where a stale pointer or type would mislead the search for holders.
///
/// # Safety
/// The block is null, or has these bytes and no contents yet.
pub(crate) unsafe fn clear_new(start: usize, bytes: usize) -> usize {
    const BYTES_MAX: usize = 512;
    if start != 0 {
        // SAFETY: the caller's promise.
        unsafe { (start as *mut u8).write_bytes(0, bytes.min(BYTES_MAX)) };
    }
    start
}

/// `start` is null if the allocation failed. `resized` is the block that this one replaces.
pub(crate) fn block_starts(space: Space, start: usize, bytes: usize, resized: Option<Taken>) {
    let is_wanted = start != 0 && !is_untracked() && takes_new_blocks(space) && fork::is_safe();
    let old = resized.and_then(Taken::tracked);
    untracked(|| {
        if is_wanted && let Choice::Tracked(weight) = sampling::choice() {
            // A container stays with the site that first enlarged it, whichever does so later.
            let earlier = old.map(|it| it.1).filter(|entry| entry.was_resized);
            let site = earlier.map_or_else(|| AllocationSite::here(space), |entry| entry.site);
            let made_at = site.note_made(start, bytes, weight);
            if let Some(Taken(Old::Earlier(before))) = resized {
                site.adopt(if before == 0 { bytes } else { before.min(bytes) });
            }
            let entry = Entry { bytes, site, made_at, weight, was_resized: resized.is_some() };
            entry.count_if_resized(1);
            // A block at this address has been freed by a call that no hook saw.
            let unseen = lock(shard(start)).insert(start, entry);
            unseen.into_iter().for_each(|entry| entry.end(start));
        }
        old.into_iter().for_each(|(start, entry)| entry.end(start));
        if is_wanted {
            peak::note(space, bytes, 1);
        }
    });
}

/// `bytes` is asked only of a block from before tracking began.
#[inline]
pub(crate) fn take_block(
    space: Space,
    start: usize,
    bytes: impl FnOnce() -> usize,
) -> Option<Taken> {
    if start == 0 || !fork::is_safe() {
        return None;
    }
    let entry = untracked(|| lock(shard(start)).remove(&start));
    if entry.is_none()
        && !is_untracked()
        && let Some(heap) = space.heap()
    {
        let bytes = bytes();
        OLDER_FREED[heap][0].fetch_add(bytes as i64, Relaxed);
        OLDER_FREED[heap][1].fetch_add(1, Relaxed);
        peak::note(space, bytes, -1);
        return Some(Taken(Old::Earlier(bytes)));
    }
    Some(Taken(Old::Tracked(start, entry?)))
}

pub(crate) fn put_back(taken: Option<Taken>) {
    taken
        .and_then(Taken::tracked)
        .map(|(start, entry)| untracked(|| lock(shard(start)).insert(start, entry)));
}

pub(crate) fn block_ends(space: Space, start: usize, bytes: impl FnOnce() -> usize) {
    if let Some((_, entry)) = take_block(space, start, bytes).and_then(Taken::tracked) {
        untracked(|| entry.end(start));
    }
}

pub(super) fn older_freed() -> [[i64; 2]; 3] {
    OLDER_FREED.each_ref().map(|pair| pair.each_ref().map(|count| count.load(Relaxed)))
}

pub(crate) fn resized_bytes() -> i64 {
    RESIZED_BYTES.load(Relaxed)
}

pub fn is_start_of_block(address: usize) -> bool {
    site_at(address).is_some()
}

/// That of the block which starts there.
pub fn site_at(start: usize) -> Option<&'static AllocationSite> {
    lock(shard(start)).get(&start).map(|entry| entry.site)
}

fn blocks_of(shard: &FxHashMap<usize, Entry>) -> impl Iterator<Item = RecordedBlock> {
    shard.iter().map(|(&start, &Entry { bytes, site, made_at, .. })| RecordedBlock {
        start,
        bytes,
        site,
        made_at,
    })
}

pub(super) fn for_each(visit: &mut dyn FnMut(RecordedBlock)) {
    LIVE.iter().for_each(|shard| blocks_of(&lock(&shard.0)).for_each(&mut *visit));
}

/// Gives `work` the live blocks, none of which can be freed until it returns. So it must itself
/// neither make nor free one.
pub fn with_blocks_frozen<T>(work: impl FnOnce(Vec<RecordedBlock>) -> T) -> T {
    let shards = LIVE.each_ref().map(|shard| lock(&shard.0));
    let mut blocks = Vec::with_capacity(shards.iter().map(|shard| shard.len()).sum());
    shards.iter().for_each(|shard| blocks.extend(blocks_of(shard)));
    work(blocks)
}

pub(super) fn forget(is_forgotten: impl Fn(Space) -> bool) {
    for shard in &LIVE {
        let mut shard = lock(&shard.0);
        shard
            .extract_if(|_, entry| is_forgotten(entry.site.space))
            .for_each(|(start, entry)| entry.end(start));
        shard.shrink_to_fit();
    }
}

pub(super) fn is_locked() -> bool {
    LIVE.iter().any(|shard| fork::is_held(&shard.0))
}
