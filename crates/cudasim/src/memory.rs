//! The simulator's allocations, and the check of every access against them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::history::History;
use super::pages::{GAP, Pages};
use super::streams::Streams;
use super::{Caller, DriverBlock, DriverError, Fault, Misuse, Place, Setup};

/// Leaves most of the address space free, however large the freed blocks are.
const QUARANTINED_BYTES_MAX: u64 = 1 << 40;

pub(super) struct Allocations {
    capacity: usize,
    used_by_device: Vec<usize>,
    limit_by_device: Vec<usize>,
    live: BTreeMap<u64, Allocation>,
    /// Freed allocations keep their addresses for a while, so that a use of one can be told.
    quarantined: BTreeMap<u64, Allocation>,
    /// Their addresses, the oldest first.
    quarantine_order: VecDeque<u64>,
    quarantined_bytes: u64,
    quarantined_max: usize,
    /// How many more allocations succeed before the injected failure.
    pub successes_left: Option<usize>,
}

pub(super) struct Allocation {
    pub block: DriverBlock,
    /// `None` for memory that a real driver holds.
    pub pages: Option<Pages>,
    pub history: History,
}

impl Allocation {
    /// Its memory is a handle's, which is what counts against the capacity.
    fn is_mapping(&self) -> bool {
        self.pages.as_ref().is_some_and(Pages::is_part)
    }
}

impl Allocations {
    pub fn new(setup: &Setup) -> Self {
        Self {
            capacity: setup.capacity,
            used_by_device: vec![0; setup.devices],
            limit_by_device: vec![setup.capacity; setup.devices],
            live: BTreeMap::new(),
            quarantined: BTreeMap::new(),
            quarantine_order: VecDeque::new(),
            quarantined_bytes: 0,
            quarantined_max: setup.quarantined_max,
            successes_left: None,
        }
    }

    pub fn devices(&self) -> usize {
        self.used_by_device.len()
    }

    pub fn live(&self) -> impl Iterator<Item = DriverBlock> {
        self.live.values().map(|allocation| allocation.block)
    }

    pub fn limit(&mut self, spare: Option<usize>) {
        for (limit, used) in self.limit_by_device.iter_mut().zip(&self.used_by_device) {
            *limit = spare.map_or(self.capacity, |spare| used.saturating_add(spare));
        }
    }

    pub fn spare_bytes(&self, device: usize) -> Result<usize, DriverError> {
        let limit = self.limit_by_device.get(device).ok_or(DriverError::INVALID_DEVICE)?;
        Ok(limit.saturating_sub(self.used_by_device[device]))
    }

    pub fn admit(&mut self, place: Place, bytes: usize) -> Result<(), DriverError> {
        if bytes == 0 {
            return Err(DriverError::INVALID_VALUE);
        }
        let is_injected = self.successes_left == Some(0);
        self.successes_left = self.successes_left.and_then(|left| left.checked_sub(1));
        match place {
            _ if is_injected => Err(DriverError::OUT_OF_MEMORY),
            Place::Device(device) if bytes > self.spare_bytes(device)? => {
                Err(DriverError::OUT_OF_MEMORY)
            }
            _ => Ok(()),
        }
    }

    /// Takes `bytes` from the capacity of a device, or gives them back if they are negative.
    pub fn charge(&mut self, place: Place, bytes: isize) {
        if let Place::Device(device) = place {
            self.used_by_device[device] = self.used_by_device[device].saturating_add_signed(bytes);
        }
    }

    pub fn insert(&mut self, block: DriverBlock, pages: Option<Pages>) {
        let allocation = Allocation { block, pages, history: History::default() };
        if !allocation.is_mapping() {
            self.charge(block.place, block.bytes as isize);
        }
        self.live.insert(block.start, allocation);
    }

    /// For addresses that go back to the system, and may next be anybody's.
    pub fn forget_freed(&mut self, range: Range<u64>) {
        self.quarantine_order.retain(|address| !range.contains(address));
        for (_, freed) in self.quarantined.extract_if(range, |_, _| true) {
            self.quarantined_bytes -= freed.block.bytes as u64;
        }
    }

    /// The live allocation that starts at `address`, for a free.
    pub fn starting_at(&mut self, address: u64) -> Result<&mut Allocation, Misuse> {
        let block = self.block_near(address);
        let was_freed = block.is_some_and(|block| block.freed_by.is_some());
        let fault = if was_freed { Fault::DoubleFree } else { Fault::StrayFree };
        let misuse = Misuse { fault, range: address..address, block, rival: None };
        self.live.get_mut(&address).ok_or(misuse)
    }

    /// `address` is where a live allocation starts.
    pub fn free(&mut self, address: u64, caller: Caller, streams: &Streams) {
        let mut freed = self.live.remove(&address).expect("it was looked up");
        if !freed.is_mapping() {
            self.charge(freed.block.place, -(freed.block.bytes as isize));
        }
        freed.block.freed_by = Some(caller);
        if freed.history.has_run(streams) {
            freed.history = History::default();
            freed.pages.iter_mut().for_each(Pages::poison);
        }
        self.quarantined_bytes += freed.block.bytes as u64;
        // A real driver gives out an address again at once.
        match self.quarantined.insert(address, freed) {
            Some(replaced) => self.quarantined_bytes -= replaced.block.bytes as u64,
            None => self.quarantine_order.push_back(address),
        }
        while (self.quarantined.len() > self.quarantined_max
            || self.quarantined_bytes > QUARANTINED_BYTES_MAX)
            && let Some(oldest) = self
                .quarantine_order
                .pop_front_if(|oldest| self.quarantined[oldest].history.has_run(streams))
            && let Some(evicted) = self.quarantined.remove(&oldest)
        {
            self.quarantined_bytes -= evicted.block.bytes as u64;
        }
    }

    /// The block, live or freed, that `address` lies in or else just behind.
    pub fn block_near(&self, address: u64) -> Option<DriverBlock> {
        let last_before = [&self.live, &self.quarantined]
            .map(|allocations| Some(allocations.range(..=address).next_back()?.1.block));
        let within =
            |gap| last_before.into_iter().flatten().find(|block| address < block.end() + gap);
        within(0).or_else(|| within(GAP as u64))
    }

    pub fn check_bounds(&self, range: &Range<u64>) -> Result<(), Misuse> {
        let mut start = range.start;
        while let Some((_, allocation)) = self.live.range(..=start).next_back() {
            let end = allocation.block.end();
            if range.end <= end {
                return Ok(());
            }
            // An access may go on from one mapping into the next.
            if end <= start || !allocation.is_mapping() {
                break;
            }
            start = end;
        }
        let block = self.block_near(start);
        let was_freed = block.is_some_and(|block| block.freed_by.is_some());
        let fault = if was_freed { Fault::UseAfterFree } else { Fault::OutOfBounds };
        Err(Misuse { fault, range: range.clone(), block, rival: None })
    }

    /// The start of an access that is in bounds, as far as it lies in one allocation, with that allocation.
    pub fn take_piece(&mut self, range: &mut Range<u64>) -> Option<(Range<u64>, &mut Allocation)> {
        let allocation = (!range.is_empty()).then(|| self.containing(range.start))?;
        let end = range.end.min(allocation.block.end());
        Some((std::mem::replace(&mut range.start, end)..end, allocation))
    }

    /// The allocation of an access that is in bounds.
    pub fn containing(&mut self, address: u64) -> &mut Allocation {
        self.live.range_mut(..=address).next_back().expect("the bounds were checked").1
    }
}
