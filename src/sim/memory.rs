//! The simulator's allocations, and the check of every access against them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::pages::Pages;
use super::streams::{Moment, StreamId, Streams};
use super::{DriverError, Fault, Place};
use crate::probe::{self, Memory};

/// How many freed allocations keep their addresses, so that a use of one is told from a stray.
const QUARANTINED_MAX: usize = 16;

pub(super) struct Allocations {
    capacity: usize,
    used_by_device: Vec<usize>,
    limit_by_device: Vec<usize>,
    live: BTreeMap<u64, Allocation>,
    quarantined: VecDeque<(Range<u64>, Pages)>,
    /// How many more allocations succeed before the injected failure.
    pub successes_left: Option<usize>,
}

pub(super) struct Allocation {
    place: Place,
    bytes: usize,
    pages: Pages,
    /// For each stream, the last tick at which it read or wrote each range.
    uses: BTreeMap<StreamId, BTreeMap<Use, u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    start: u64,
    end: u64,
    writes: bool,
}

impl Use {
    fn conflicts_with(self, other: Self) -> bool {
        (self.writes || other.writes) && self.start < other.end && other.start < self.end
    }
}

fn memory_at(place: Place) -> Memory {
    match place {
        Place::Device(_) => Memory::Device,
        Place::Pinned => Memory::Pinned,
    }
}

impl Allocations {
    pub fn new(devices: usize, capacity: usize) -> Self {
        Self {
            capacity,
            used_by_device: vec![0; devices],
            limit_by_device: vec![capacity; devices],
            live: BTreeMap::new(),
            quarantined: VecDeque::new(),
            successes_left: None,
        }
    }

    pub fn devices(&self) -> usize {
        self.used_by_device.len()
    }

    pub fn limit(&mut self, spare: Option<usize>) {
        for (limit, used) in self.limit_by_device.iter_mut().zip(&self.used_by_device) {
            *limit = spare.map_or(self.capacity, |spare| used.saturating_add(spare));
        }
    }

    pub fn allocate(&mut self, place: Place, bytes: usize) -> Result<u64, DriverError> {
        if bytes == 0 {
            return Err(DriverError::InvalidValue);
        }
        if let Some(left) = self.successes_left {
            self.successes_left = left.checked_sub(1);
            if left == 0 {
                return Err(DriverError::OutOfMemory);
            }
        }
        if let Place::Device(device) = place {
            let limit = self.limit_by_device.get(device).ok_or(DriverError::InvalidDevice)?;
            if bytes > limit.saturating_sub(self.used_by_device[device]) {
                return Err(DriverError::OutOfMemory);
            }
        }
        let mut pages = Pages::new(bytes).ok_or(DriverError::OutOfMemory)?;
        match place {
            Place::Device(device) => self.used_by_device[device] += bytes,
            // The host writes there without telling us.
            Place::Pinned => pages.note_written(bytes),
        }
        let address = pages.address();
        self.live.insert(address, Allocation { place, bytes, pages, uses: BTreeMap::new() });
        probe::with_books(|books| books.of(memory_at(place)).reserve(address, bytes as u64));
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Result<(), Fault> {
        let Some(Allocation { place, bytes, mut pages, .. }) = self.live.remove(&address) else {
            return Err(if self.was_freed(address) { Fault::DoubleFree } else { Fault::StrayFree });
        };
        if let Place::Device(device) = place {
            self.used_by_device[device] -= bytes;
        }
        probe::with_books(|books| books.of(memory_at(place)).unreserve(address));
        pages.poison();
        if self.quarantined.len() == QUARANTINED_MAX {
            self.quarantined.pop_front();
        }
        self.quarantined.push_back((address..address + bytes as u64, pages));
        Ok(())
    }

    fn was_freed(&self, address: u64) -> bool {
        self.quarantined.iter().any(|(range, _)| range.contains(&address))
    }

    pub fn check_bounds(&self, range: &Range<u64>) -> Result<(), Fault> {
        match self.live.range(..=range.start).next_back() {
            Some((start, allocation)) if range.end <= start + allocation.bytes as u64 => Ok(()),
            _ if self.was_freed(range.start) => Err(Fault::UseAfterFree),
            _ => Err(Fault::OutOfBounds),
        }
    }

    /// The allocation of an access that is in bounds.
    pub fn touch(&mut self, range: &Range<u64>, writes: bool) -> &mut Allocation {
        let (start, allocation) =
            self.live.range_mut(..=range.start).next_back().expect("the bounds were checked");
        if writes {
            allocation.pages.note_written((range.end - start) as usize);
        }
        allocation
    }
}

impl Allocation {
    /// Notes an access, and says whether it races with an earlier one.
    pub fn races(
        &mut self,
        range: &Range<u64>,
        writes: bool,
        now: Moment,
        streams: &Streams,
    ) -> bool {
        let this = Use { start: range.start, end: range.end, writes };
        let mut races = false;
        self.uses.retain(|&stream, uses| {
            if stream != now.stream {
                // What the host has seen finish comes before everything that it queues later.
                uses.retain(|_, &mut tick| !streams.host_saw(Moment { stream, tick }));
                let known = streams.tick_known_to(now.stream, stream);
                races |=
                    uses.iter().any(|(other, &tick)| tick > known && other.conflicts_with(this));
            }
            !uses.is_empty()
        });
        self.uses.entry(now.stream).or_default().insert(this, now.tick);
        races
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        for (&address, allocation) in &self.live {
            probe::with_books(|books| books.of(memory_at(allocation.place)).unreserve(address));
        }
    }
}
