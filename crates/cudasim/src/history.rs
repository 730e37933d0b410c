//! Which streams have used which parts of one allocation, and whether a new use races with them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Caller;
use super::streams::{Moment, StreamId, Streams};

/// For each stream, the last tick at which it read or wrote each range, and who asked for that.
#[derive(Default)]
pub(super) struct History(BTreeMap<StreamId, BTreeMap<Use, (u64, Caller)>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Use {
    start: u64,
    end: u64,
    writes: bool,
}

impl Use {
    pub fn new(range: &Range<u64>, writes: bool) -> Self {
        Self { start: range.start, end: range.end, writes }
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes || other.writes) && self.start < other.end && other.start < self.end
    }
}

impl History {
    /// Who made an earlier use that nothing orders before `this`, on a stream or else on the host.
    pub fn rival_of(
        &mut self,
        this: Use,
        on: Option<StreamId>,
        streams: &Streams,
    ) -> Option<Caller> {
        let mut rival = None;
        self.0.retain(|&stream, uses| {
            if Some(stream) != on {
                let known = on.map_or(0, |on| streams.tick_known_to(on, stream));
                uses.retain(|other, &mut (tick, caller)| {
                    // What the host has seen finish comes before everything that it queues later.
                    let is_open = !streams.host_saw(Moment { stream, tick });
                    if is_open && tick > known && other.conflicts_with(this) {
                        rival = Some(caller);
                    }
                    is_open
                });
            }
            !uses.is_empty()
        });
        rival
    }

    pub fn note(&mut self, this: Use, now: Moment, caller: Caller, streams: &Streams) {
        let uses = self.0.entry(now.stream).or_default();
        let is_new = uses.insert(this, (now.tick, caller)).is_none();
        // A pool's segment is used at ever new places, and no other stream may come to clear them.
        if is_new && uses.len() >= 64 && uses.len().is_power_of_two() {
            uses.retain(|_, &mut (tick, _)| !streams.host_saw(Moment { tick, ..now }));
        }
    }

    pub fn has_run(&self, streams: &Streams) -> bool {
        self.last_uses().into_iter().all(|moment| streams.has_run(moment))
    }

    pub fn last_uses(&self) -> Vec<Moment> {
        let last = |(&stream, uses): (_, &BTreeMap<_, (u64, _)>)| {
            Some(Moment { stream, tick: uses.values().map(|&(tick, _)| tick).max()? })
        };
        self.0.iter().filter_map(last).collect()
    }
}
