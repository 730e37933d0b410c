//! What a simulated GPU holds, and the checks that all work passes as it is queued.

use std::collections::BTreeMap;
use std::ops::Range;

use leakgate_probe::driver_event::DriverEvent;

use super::history::Use;
use super::memory::Allocations;
use super::pages::Pages;
use super::streams::{Mark, Stalls, Streams, Work};
use super::{Caller, DriverBlock, DriverError, EventId, Fault, Misuse, Place, Setup, StreamId};

pub(super) struct State {
    pub allocations: Allocations,
    pub streams: Streams,
    /// Each with how often it has been queried.
    pub events: BTreeMap<EventId, (Mark, u32)>,
    pub events_created: u64,
    pub caller: Caller,
    pub first_fault: Option<Fault>,
    /// The first since it was last taken.
    pub misuse: Option<Misuse>,
    pub listener: fn(DriverEvent),
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self {
            allocations: Allocations::new(setup),
            streams: Streams::new(setup.seed),
            events: BTreeMap::new(),
            events_created: 0,
            caller: Caller::default(),
            first_fault: None,
            misuse: None,
            listener: setup.listener,
        }
    }

    /// Gives the error of a call that the driver refuses.
    fn report(&mut self, misuse: Misuse) -> DriverError {
        self.first_fault.get_or_insert(misuse.fault);
        (self.listener)(DriverEvent::Fault(misuse.fault));
        self.misuse.get_or_insert(misuse);
        DriverError::INVALID_VALUE
    }

    pub fn insert(&mut self, place: Place, start: u64, bytes: usize, pages: Option<Pages>) {
        let block = DriverBlock { start, bytes, place, made_by: self.caller, freed_by: None };
        self.allocations.insert(block, pages);
        let (is_pinned, device) =
            if let Place::Device(device) = place { (false, device as u32) } else { (true, 0) };
        (self.listener)(DriverEvent::Reserved {
            is_pinned,
            device,
            address: start,
            bytes: bytes as u64,
        });
    }

    /// A free is a write of the whole block, in the order of a stream or else of the host.
    pub fn free(&mut self, address: u64, on: Option<StreamId>) -> Result<(), DriverError> {
        let allocation = match self.allocations.starting_at(address) {
            Ok(allocation) => allocation,
            Err(misuse) => return Err(self.report(misuse)),
        };
        let (block, range) = (allocation.block, address..allocation.block.end());
        let rival = allocation.history.rival_of(Use::new(&range, true), on, &self.streams);
        self.streams.run_until(allocation.history.last_uses(), Stalls::Hold);
        if rival.is_some() {
            self.report(Misuse { fault: Fault::Race, range, block: Some(block), rival });
        }
        self.allocations.free(address, self.caller, &self.streams);
        (self.listener)(DriverEvent::Unreserved {
            is_pinned: block.place == Place::Pinned,
            address,
        });
        Ok(())
    }

    /// It is over before the host queues anything else, so it leaves no history.
    pub fn access_from_host(&mut self, range: Range<u64>, writes: bool) {
        if !range.is_empty() && self.check_bounds(&range).is_ok() {
            let allocation = self.allocations.containing(range.start);
            let rival = allocation.history.rival_of(Use::new(&range, writes), None, &self.streams);
            if rival.is_some() {
                let block = Some(allocation.block);
                self.report(Misuse { fault: Fault::HostRace, range, block, rival });
            }
        }
    }

    pub fn check_bounds(&mut self, range: &Range<u64>) -> Result<(), DriverError> {
        match self.allocations.check_bounds(range) {
            Err(misuse) if !range.is_empty() => Err(self.report(misuse)),
            _ => Ok(()),
        }
    }

    /// Whether `range` lies in a simulated block, in a part that has never been written.
    pub fn is_zero(&mut self, range: &Range<u64>) -> bool {
        let (mut rest, mut is_zero) =
            (range.clone(), !range.is_empty() && self.allocations.check_bounds(range).is_ok());
        while is_zero && let Some((piece, allocation)) = self.allocations.take_piece(&mut rest) {
            let offset = (piece.start - allocation.block.start) as usize;
            is_zero = allocation.pages.as_ref().is_some_and(|pages| pages.is_zero_from(offset));
        }
        is_zero
    }

    pub fn submit(
        &mut self,
        stream: StreamId,
        work: Work,
        reads: &[Range<u64>],
        writes: Range<u64>,
    ) -> Result<(), DriverError> {
        let accesses = || {
            let all = reads.iter().map(|range| (range, false)).chain([(&writes, true)]);
            all.filter(|(range, _)| !range.is_empty())
        };
        accesses().try_for_each(|(range, _)| self.check_bounds(range))?;
        let changes_data = !matches!(work, Work::Elsewhere);
        let now = self.streams.enqueue(stream, work)?;
        for (range, writes) in accesses() {
            let mut rest = range.clone();
            while let Some((range, allocation)) = self.allocations.take_piece(&mut rest) {
                let (block, this) = (allocation.block, Use::new(&range, writes));
                if let Some(pages) = allocation.pages.as_mut().filter(|_| writes && changes_data) {
                    pages.note_written((range.end - block.start) as usize);
                }
                let rival = allocation.history.rival_of(this, Some(stream), &self.streams);
                allocation.history.note(this, now, self.caller, &self.streams);
                if rival.is_some() {
                    self.report(Misuse { fault: Fault::Race, range, block: Some(block), rival });
                }
            }
        }
        Ok(())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        for DriverBlock { place, start, .. } in self.allocations.live() {
            (self.listener)(DriverEvent::Unreserved {
                is_pinned: place == Place::Pinned,
                address: start,
            });
        }
        (self.listener)(DriverEvent::Streams(-(self.streams.open_count() as i64)));
        (self.listener)(DriverEvent::Events(-(self.events.len() as i64)));
    }
}
