//! The segments that the driver has given out, and the blocks that pools have made of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use leakgate_core::finding::profile::{Change, Extent};
use leakgate_probe::private::untracked;
use leakgate_probe::{self as probe, Observed};

use super::{RecordedBlock, Space, lock, now};

const TRACE_MAX: usize = 20_000;

pub struct Pools {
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

static POOLS: Mutex<Pools> = Mutex::new(Pools {
    live: BTreeMap::new(),
    trace: VecDeque::new(),
    device_bytes: 0,
    trap: None,
});

pub fn with_pools<T>(work: impl FnOnce(&mut Pools) -> T) -> T {
    untracked(|| work(&mut lock(&POOLS)))
}

/// Has the allocation that takes the device pools more than `bytes` above their present level call
/// the function. `None` takes that back.
pub fn set_trap(trap: Option<(u64, Box<dyn FnOnce() + Send>)>) {
    with_pools(|pools| {
        pools.trap = trap.map(|(bytes, spring)| (pools.device_bytes + bytes, spring))
    });
}

pub(super) fn observe(Observed { change, is_pinned, device, address, bytes }: Observed) {
    let (change, space) = match change {
        probe::Change::Reserved => (Change::Reserved, Space::Segments { is_pinned }),
        probe::Change::Unreserved => (Change::Unreserved, Space::Segments { is_pinned }),
        probe::Change::GivenOut => (Change::GivenOut, Space::Blocks { is_pinned }),
        probe::Change::TakenBack => (Change::TakenBack, Space::Blocks { is_pinned }),
    };
    let sprung = with_pools(|pools| {
        let (start, is_new) =
            (address as usize, matches!(change, Change::Reserved | Change::GivenOut));
        let ended = pools.live.remove(&(space, start));
        ended.inspect(|(block, _)| block.site.note_freed(block.bytes as u64));
        let made = is_new.then(|| {
            let segment = pools.live.range(..=(Space::Segments { is_pinned }, start)).next_back();
            let device = device.or(segment.map(|(_, &(_, device))| device)).unwrap_or(0);
            (RecordedBlock::made_here(space, start, bytes as usize), device)
        });
        pools.live.extend(made.map(|made| ((space, start), made)));
        if space == (Space::Blocks { is_pinned: false }) {
            let bytes_of = |entry: Option<(RecordedBlock, u32)>| {
                entry.map_or(0, |(block, _)| block.bytes as u64)
            };
            pools.device_bytes = pools.device_bytes + bytes_of(made) - bytes_of(ended);
        }
        if let Some(entry) = made.or(ended).filter(|_| !is_pinned) {
            pools.trace.drain(..pools.trace.len().saturating_sub(TRACE_MAX));
            pools.trace.push_back((change, Extent { time: now(), ..extent_of(&entry) }));
        }
        pools.trap.take_if(|(level, _)| pools.device_bytes > *level)
    });
    if let Some((_, spring)) = sprung {
        untracked(spring);
    }
}

fn extent_of(
    &(RecordedBlock { start, bytes, site, made_at }, device): &(RecordedBlock, u32),
) -> Extent {
    Extent { device, address: start as u64, bytes: bytes as u64, stack: site.number, time: made_at }
}

impl Pools {
    fn between(
        &self,
        space: Space,
        start: usize,
        end: usize,
    ) -> impl Iterator<Item = &(RecordedBlock, u32)> {
        self.live.range((space, start)..(space, end)).map(|(_, entry)| entry)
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
