//! The part of the table that is kept in order of address: the driver's segments, the blocks that
//! pools have made of them, mappings, threads and descriptors.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use leakgate_core::finding::profile::{Change, Extent};
use leakgate_probe::private::untracked;
use leakgate_probe::{self as probe, Observed};

use super::{AllocationSite, RecordedBlock, Space, fork, lock, now};

const TRACE_MAX: usize = 20_000;

pub struct Ranges {
    /// Each with its device.
    live: BTreeMap<(Space, usize), (RecordedBlock, u32)>,
    /// Stacks go by the numbers of their sites.
    pub trace: VecDeque<(Change, Extent)>,
    device_bytes: u64,
    trap: Option<(u64, Box<dyn FnOnce() + Send>)>,
}

/// A segment, and how many of its bytes are in use.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Usage {
    pub address: u64,
    pub bytes: u64,
    pub used: u64,
    pub is_pinned: bool,
}

static RANGES: Mutex<Ranges> = Mutex::new(Ranges {
    live: BTreeMap::new(),
    trace: VecDeque::new(),
    device_bytes: 0,
    trap: None,
});

pub fn with_ranges<T>(work: impl FnOnce(&mut Ranges) -> T) -> T {
    untracked(|| work(&mut lock(&RANGES)))
}

/// Has the allocation that takes the device pools more than `bytes` above their present level call
/// the function. `None` takes that back.
pub fn set_trap(trap: Option<(u64, Box<dyn FnOnce() + Send>)>) {
    with_ranges(|ranges| {
        ranges.trap = trap.map(|(bytes, spring)| (ranges.device_bytes + bytes, spring))
    });
}

pub(super) fn observe(Observed { change, is_pinned, device, address, bytes }: Observed) {
    let (change, space) = match change {
        probe::Change::Reserved => (Change::Reserved, Space::Segments { is_pinned }),
        probe::Change::Unreserved => (Change::Unreserved, Space::Segments { is_pinned }),
        probe::Change::GivenOut => (Change::GivenOut, Space::Blocks { is_pinned }),
        probe::Change::TakenBack => (Change::TakenBack, Space::Blocks { is_pinned }),
    };
    if !super::is_on() {
        return;
    }
    let is_new = matches!(change, Change::Reserved | Change::GivenOut);
    let site = is_new.then(|| untracked(|| AllocationSite::here(space)));
    let sprung = with_ranges(|ranges| {
        let start = address as usize;
        let ended = ranges.live.remove(&(space, start));
        ended.inspect(|(block, _)| block.note_freed());
        let made = site.map(|site| {
            let segment = ranges.live.range(..=(Space::Segments { is_pinned }, start)).next_back();
            let device = device.or(segment.map(|(_, &(_, device))| device)).unwrap_or(0);
            (RecordedBlock::made_by(site, start, bytes as usize), device)
        });
        ranges.live.extend(made.map(|made| ((space, start), made)));
        if space == (Space::Blocks { is_pinned: false }) {
            let bytes_of = |entry: Option<(RecordedBlock, u32)>| {
                entry.map_or(0, |(block, _)| block.bytes as u64)
            };
            ranges.device_bytes = ranges.device_bytes + bytes_of(made) - bytes_of(ended);
        }
        if let Some(entry) = made.or(ended).filter(|_| !is_pinned) {
            ranges.trace.drain(..ranges.trace.len().saturating_sub(TRACE_MAX));
            ranges.trace.push_back((change, Extent { time: now(), ..extent_of(&entry) }));
        }
        ranges.trap.take_if(|(level, _)| ranges.device_bytes > *level)
    });
    if let Some((_, spring)) = sprung {
        untracked(spring);
    }
}

#[cfg(all(target_os = "linux", not(leakgate_portable)))]
pub(crate) use system::*;

/// What the hooks of system calls report.
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod system {
    use super::*;

    fn with_site(space: Space, work: impl FnOnce(&mut Ranges, &'static AllocationSite)) {
        if fork::is_safe() && crate::record::takes_new_blocks(space) {
            let site = untracked(|| AllocationSite::here(space));
            with_ranges(|ranges| work(ranges, site));
        }
    }

    /// `moved` is the range that `mremap` has given up.
    pub fn map(start: usize, bytes: usize, moved: Option<(usize, usize)>) {
        with_site(Space::Mapped, |ranges, site| {
            moved.into_iter().chain([(start, bytes)]).for_each(|range| ranges.unmap(range));
            ranges.insert(RecordedBlock::made_by(site, start, whole_pages(bytes)));
        });
    }

    pub fn unmap(start: usize, bytes: usize) {
        if fork::is_safe() {
            with_ranges(|ranges| ranges.unmap((start, bytes)));
        }
    }

    /// It replaces an earlier one with this number, whose end may have gone unseen.
    pub fn handle_starts(space: Space, handle: usize) {
        with_site(space, |ranges, site| ranges.insert(RecordedBlock::made_by(site, handle, 0)));
    }

    pub fn handle_ends(space: Space, handle: usize) {
        if fork::is_safe() {
            with_ranges(|ranges| ranges.remove(space, handle));
        }
    }

    fn whole_pages(bytes: usize) -> usize {
        bytes.next_multiple_of(crate::os::page_bytes() as usize)
    }

    impl Ranges {
        fn insert(&mut self, block: RecordedBlock) {
            self.remove(block.site.space, block.start);
            self.live.insert((block.site.space, block.start), (block, 0));
        }

        /// The parts of a mapping on either side stay.
        fn unmap(&mut self, (start, bytes): (usize, usize)) {
            let end = start.saturating_add(whole_pages(bytes.min(isize::MAX as usize)));
            let before = self.between(Space::Mapped, 0, end).rev().map(|&(block, _)| block);
            for block in Vec::from_iter(before.take_while(|block| block.end() > start)) {
                for rest in
                    [block.start..start, end..block.end()].into_iter().filter(|it| !it.is_empty())
                {
                    block.site.note_made(rest.start, rest.len(), 1.0);
                    let rest = RecordedBlock { start: rest.start, bytes: rest.len(), ..block };
                    self.live.insert((Space::Mapped, rest.start), (rest, 0));
                }
                block.note_freed();
                if block.start >= start {
                    self.live.remove(&(Space::Mapped, block.start));
                }
            }
        }
    }
}

pub(super) fn is_locked() -> bool {
    fork::is_held(&RANGES)
}

fn extent_of(
    &(RecordedBlock { start, bytes, site, made_at }, device): &(RecordedBlock, u32),
) -> Extent {
    Extent { device, address: start as u64, bytes: bytes as u64, stack: site.number, time: made_at }
}

impl Ranges {
    fn between(
        &self,
        space: Space,
        start: usize,
        end: usize,
    ) -> impl DoubleEndedIterator<Item = &(RecordedBlock, u32)> {
        self.live.range((space, start)..(space, end)).map(|(_, entry)| entry)
    }

    fn remove(&mut self, space: Space, start: usize) {
        if let Some((block, _)) = self.live.remove(&(space, start)) {
            block.note_freed();
        }
    }

    pub(super) fn forget(&mut self, is_forgotten: impl Fn(Space) -> bool) {
        let keys = Vec::from_iter(self.live.keys().copied().filter(|key| is_forgotten(key.0)));
        keys.into_iter().for_each(|(space, start)| self.remove(space, start));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = RecordedBlock> {
        self.live.values().map(|&(block, _)| block)
    }

    pub fn blocks_in(&self, space: Space) -> Vec<RecordedBlock> {
        self.between(space, 0, usize::MAX).map(|&(block, _)| block).collect()
    }

    /// Each segment, with the blocks in it. With no pool, a segment is one block.
    pub fn segments(
        &self,
        is_pinned: bool,
        has_pool: bool,
    ) -> impl Iterator<Item = (Extent, Vec<Extent>)> {
        self.between(Space::Segments { is_pinned }, 0, usize::MAX).map(move |segment| {
            let blocks =
                self.between(Space::Blocks { is_pinned }, segment.0.start, segment.0.end());
            (
                extent_of(segment),
                if has_pool { blocks.map(extent_of).collect() } else { vec![extent_of(segment)] },
            )
        })
    }
}
