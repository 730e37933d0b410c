//! Frees that must wait for the streams that used the block.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leakgate_cudasim::{EventId, StreamId};

use crate::device::Driver;
use crate::{Error, Result};

/// Blocks are known by their addresses.
#[derive(Default)]
pub(super) struct Deferred {
    /// The same pairs in both orders, so that a block and a stream can each find theirs.
    streams_by_block: BTreeSet<(u64, StreamId)>,
    blocks_by_stream: BTreeSet<(StreamId, u64)>,
    /// A queue for each stream, so that a slow one holds back only its own blocks.
    events: BTreeMap<StreamId, VecDeque<(EventId, u64)>>,
    events_left: BTreeMap<u64, usize>,
    has_one_queue: bool,
}

impl Deferred {
    /// The planted form, in which an unfinished event holds back those of every stream.
    pub fn with_one_queue() -> Self {
        Self { has_one_queue: true, ..Self::default() }
    }

    pub fn record_use(&mut self, block: u64, stream: StreamId) {
        self.streams_by_block.insert((block, stream));
        self.blocks_by_stream.insert((stream, block));
    }

    /// Drops the uses of a stream that has finished all its work.
    pub fn forget(&mut self, stream: StreamId) {
        for (_, block) in
            self.blocks_by_stream.extract_if((stream, 0)..=(stream, u64::MAX), |_| true)
        {
            self.streams_by_block.remove(&(block, stream));
        }
    }

    /// Records an event on each stream that used `block`, and says whether there was any.
    pub fn defer(&mut self, driver: &dyn Driver, block: u64) -> Result<bool> {
        if self.streams_by_block.is_empty() && self.events_left.is_empty() {
            return Ok(false);
        }
        let uses = (block, StreamId(0))..=(block, StreamId(u64::MAX));
        for (_, stream) in self.streams_by_block.extract_if(uses, |_| true) {
            self.blocks_by_stream.remove(&(stream, block));
            // Counted first: if recording fails, the block must never be reused.
            *self.events_left.entry(block).or_default() += 1;
            let event = driver.record_event(stream).map_err(Error::driver)?;
            let queue = if self.has_one_queue { StreamId(0) } else { stream };
            self.events.entry(queue).or_default().push_back((event, block));
        }
        Ok(self.events_left.contains_key(&block))
    }

    pub fn is_waiting(&self) -> bool {
        !self.events.is_empty()
    }

    /// Waits for the events, and not for later work or for other streams.
    pub fn wait(&self, driver: &dyn Driver, device: usize) -> Result<()> {
        // The host can wait only for a stream.
        let waiter = driver.create_stream(device).map_err(Error::driver)?;
        let mut events = self.events.values().flatten();
        let waited = events
            .try_for_each(|&(event, _)| driver.wait_for_event(waiter, event))
            .and_then(|()| driver.synchronize_stream(waiter));
        waited.and(driver.destroy_stream(waiter)).map_err(Error::driver)
    }

    /// The blocks whose last event has finished since the last call.
    pub fn finished(&mut self, driver: &dyn Driver) -> Result<Vec<u64>> {
        let mut finished = Vec::new();
        for queue in self.events.values_mut() {
            while let Some(&(event, block)) = queue.front()
                && driver.query_event(event).map_err(Error::driver)?
            {
                queue.pop_front();
                driver.destroy_event(event).map_err(Error::driver)?;
                let left = self.events_left.get_mut(&block).expect("each event was counted");
                *left -= 1;
                if *left == 0 {
                    self.events_left.remove(&block);
                    finished.push(block);
                }
            }
        }
        self.events.retain(|_, queue| !queue.is_empty());
        Ok(finished)
    }
}
