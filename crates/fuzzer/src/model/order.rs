//! What orders the work on streams, to tell when a program races through its own fault.
//!
//! It counts only the orderings that a program asks for. A subject may make more.

use smallvec::SmallVec;

/// Something that does its work in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Host,
    Default(usize),
    /// Where the collectives of a GPU run.
    Side(usize),
    Stream(u64),
}

/// The uses of one storage that later ones may conflict with.
pub(super) struct Uses {
    /// Where its block is used next, once it is free.
    home: Lane,
    uses: SmallVec<[Use; 2]>,
    /// The allocator waits for these before the block is used again.
    recorded: SmallVec<[Lane; 1]>,
}

#[derive(Clone, Copy)]
struct Use {
    lane: Lane,
    time: u64,
    writes: bool,
}

impl Uses {
    pub fn new(home: Lane) -> Self {
        Self { home, uses: SmallVec::new(), recorded: SmallVec::new() }
    }

    pub fn is_recorded(&self) -> bool {
        !self.recorded.is_empty()
    }

    pub fn record(&mut self, lane: Lane) {
        if lane != self.home && !self.recorded.contains(&lane) {
            self.recorded.push(lane);
        }
    }
}

#[derive(Default)]
pub(super) struct Order {
    pub has_race: bool,
    now: u64,
    /// The host has seen all work up to this time finish.
    all_seen: u64,
    /// The later work of the first lane comes after what the second had at this time.
    waits: Vec<(Lane, Lane, u64)>,
    open_streams: Vec<u64>,
    /// The lanes that are behind a stall, each with the frees that wait for it.
    stalled: Vec<(Lane, u64)>,
}

impl Order {
    pub fn open_stream(&mut self) -> Lane {
        self.now += 1;
        self.open_streams.push(self.now);
        Lane::Stream(self.now)
    }

    /// Dropping a stream waits for it.
    pub fn close_stream(&mut self, lane: Lane) {
        self.wait(Lane::Host, lane);
        self.open_streams.retain(|&open| Lane::Stream(open) != lane);
        self.waits.retain(|&(waiter, awaited, _)| waiter != lane && awaited != lane);
    }

    pub fn has_streams(&self) -> bool {
        !self.open_streams.is_empty()
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn synchronize_all(&mut self) {
        self.all_seen = self.now;
        self.waits.clear();
        self.stalled.clear();
    }

    pub fn wait(&mut self, waiter: Lane, awaited: Lane) {
        let inherited: SmallVec<[_; 4]> =
            self.waits.iter().filter(|wait| wait.0 == awaited).copied().collect();
        for (_, lane, time) in inherited {
            self.note(waiter, lane, time);
        }
        self.wait_until(waiter, awaited, self.now);
    }

    /// Orders the later work of `waiter` after what `awaited` had at `time`.
    pub fn wait_until(&mut self, waiter: Lane, awaited: Lane, time: u64) {
        self.note(waiter, awaited, time);
        if waiter == Lane::Host {
            self.stalled.retain(|&(lane, _)| lane != awaited);
        } else {
            self.spread_stall(awaited, waiter);
        }
    }

    fn note(&mut self, waiter: Lane, awaited: Lane, time: u64) {
        match self.waits.iter_mut().find(|wait| (wait.0, wait.1) == (waiter, awaited)) {
            Some(wait) => wait.2 = time.max(wait.2),
            None => self.waits.push((waiter, awaited, time)),
        }
    }

    pub fn stall(&mut self, lane: Lane) {
        if !self.is_stalled(lane) {
            self.stalled.push((lane, 0));
        }
    }

    pub fn is_stalled(&self, lane: Lane) -> bool {
        self.stalled.iter().any(|&(stalled, _)| stalled == lane)
    }

    pub fn spread_stall(&mut self, from: Lane, to: Lane) {
        if self.is_stalled(from) {
            self.stall(to);
        }
    }

    /// How many frees wait behind stalls. Each holds its block until the stall ends.
    pub fn backlog(&self) -> u64 {
        self.stalled.iter().map(|&(_, frees)| frees).sum()
    }

    fn is_before(&self, earlier: Use, lane: Lane) -> bool {
        let is_closed =
            matches!(earlier.lane, Lane::Stream(id) if !self.open_streams.contains(&id));
        let covers = |&(waiter, awaited, time): &(Lane, Lane, u64)| {
            [lane, Lane::Host].contains(&waiter) && awaited == earlier.lane && time >= earlier.time
        };
        [lane, Lane::Host].contains(&earlier.lane)
            || earlier.time <= self.all_seen
            || is_closed
            || self.waits.iter().any(covers)
    }

    pub fn has_stall(&self) -> bool {
        !self.stalled.is_empty()
    }

    /// Whether another lane than its own may still be using the storage.
    pub fn is_in_flight(&self, storage: &Uses) -> bool {
        storage.uses.iter().any(|&earlier| !self.is_before(earlier, storage.home))
    }

    pub fn touch(&mut self, storage: &mut Uses, lane: Lane, writes: bool) {
        self.now += 1;
        let conflicts =
            |earlier: &Use| (writes || earlier.writes) && !self.is_before(*earlier, lane);
        self.has_race |= storage.uses.iter().any(conflicts);
        storage.uses.retain(|earlier| {
            (earlier.lane, earlier.writes) != (lane, writes)
                && !self.is_before(*earlier, Lane::Host)
        });
        if lane != Lane::Host {
            storage.uses.push(Use { lane, time: self.now, writes });
        }
    }

    /// Unless `is_fresh`, the storage may have died before some of the waits that there are now.
    pub fn free(&mut self, storage: &Uses, is_fresh: bool) {
        let is_safe = |earlier: &Use| {
            earlier.lane == storage.home
                || storage.recorded.contains(&earlier.lane)
                || is_fresh && self.is_before(*earlier, storage.home)
        };
        self.has_race |= !storage.uses.iter().all(is_safe);
        for (lane, frees) in &mut self.stalled {
            *frees += u64::from(storage.recorded.contains(lane));
        }
    }
}
