//! What a subject says of its own pools must agree with what the tracker has counted.

use std::cell::Cell;

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe::{self as probe, Memory};
use leakgate_report::words::grouped;

use crate::subject::{Adapter, Measure, Statistic};

/// One kind of memory, as the tracker has it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Tracked {
    blocks: i64,
    bytes: i64,
    segments: i64,
    reserved_bytes: i64,
    /// How many segments there have ever been.
    reservations: u64,
    /// How many blocks have ever been given out.
    allocations: u64,
}

fn tracked() -> [Tracked; 2] {
    probe::with_pool_statistics(|statistics| {
        [&statistics.device, &statistics.pinned].map(|memory| Tracked {
            blocks: memory.in_use.count() as i64,
            bytes: memory.in_use.bytes as i64,
            segments: memory.reserved.count() as i64,
            reserved_bytes: memory.reserved.bytes as i64,
            reservations: memory.reserved.inserted,
            allocations: memory.in_use.inserted,
        })
    })
}

pub struct Audit {
    /// What the process held before the subject had anything.
    others: [Tracked; 2],
    /// As of the latest audit that passed. Reading the statistics is slow, so it waits for a change.
    audited: Cell<[Tracked; 2]>,
}

impl Audit {
    /// `None` if an earlier program has left something, so that the subject's share cannot be told.
    pub fn start(subject: &dyn Adapter) -> Option<Self> {
        let mut is_empty = true;
        subject.statistics(&mut |statistic| is_empty &= statistic.current == 0);
        is_empty.then(tracked).map(|others| Self { others, audited: others.into() })
    }

    /// The first statistic that cannot be true. A busy thread may be between two updates.
    pub fn check(&self, subject: &dyn Adapter) -> Option<Finding> {
        let (now, mut finding) = (tracked(), None);
        if now != self.audited.get() {
            subject.statistics(&mut |statistic| {
                let place = usize::from(statistic.memory == Memory::Pinned);
                finding =
                    finding.take().or_else(|| judge(statistic, now[place], self.others[place]));
            });
        }
        if finding.is_none() {
            self.audited.set(now);
        }
        finding
    }
}

fn judge(statistic: Statistic, now: Tracked, others: Tracked) -> Option<Finding> {
    let (blocks, bytes) = (now.blocks - others.blocks, now.bytes - others.bytes);
    let (segments, reserved) =
        (now.segments - others.segments, now.reserved_bytes - others.reserved_bytes);
    let (least, most) = match statistic.measure {
        Measure::BlocksInUse => (blocks, blocks),
        Measure::BlocksHeld => (blocks, blocks + reserved - bytes),
        Measure::BytesHeld => (bytes, reserved),
        Measure::Free => (0, reserved - bytes),
        Measure::Segments => (segments, segments),
        Measure::BytesReserved => (reserved, reserved),
    };
    let Statistic { name, current, .. } = statistic;
    let fault = match current {
        _ if least == most && current != least => format!("and the tracker has {}", grouped(least)),
        _ if current < least => format!("and the tracker has at least {}", grouped(least)),
        _ if current > most => format!("and the tracker has at most {}", grouped(most)),
        _ if !statistic.is_consistent => "which its own peak or totals contradict".into(),
        _ => return None,
    };
    let resource =
        if statistic.memory == Memory::Pinned { Resource::Pinned } else { Resource::Device };
    let message = format!("the subject's statistic `{name}` is {}, {fault}", grouped(current));
    Some(Finding::new(Kind::Allocator, resource, Cause::Statistic(name.into()), message))
}
