//! What the engine's allocators say of themselves, with what each figure stands for.

use leakgate_engine::{Engine, PoolStats, Stat};
use leakgate_fuzzer::subject::{Measure, Statistic};
use leakgate_probe::Memory;
use smallvec::SmallVec;

type Field = fn(&PoolStats) -> Stat;

const DEVICE: [(&str, Field, Measure); 9] = [
    ("allocation", |it| it.allocation, Measure::BlocksInUse),
    ("allocated_bytes", |it| it.allocated_bytes, Measure::BytesHeld),
    ("active", |it| it.active, Measure::BlocksHeld),
    ("active_bytes", |it| it.active_bytes, Measure::BytesHeld),
    ("requested_bytes", |it| it.requested_bytes, Measure::BytesHeld),
    ("segment", |it| it.segment, Measure::Segments),
    ("reserved_bytes", |it| it.reserved_bytes, Measure::BytesReserved),
    ("inactive_split", |it| it.inactive_split, Measure::Free),
    ("inactive_split_bytes", |it| it.inactive_split_bytes, Measure::Free),
];

fn sum(
    memory: Memory,
    name: &'static str,
    measure: Measure,
    parts: impl IntoIterator<Item = Stat>,
) -> Statistic {
    let zero = Statistic { memory, name, measure, current: 0, is_consistent: true };
    parts.into_iter().fold(zero, |sum, part| Statistic {
        current: sum.current.wrapping_add(part.current as i64),
        is_consistent: sum.is_consistent
            && part.allocated.checked_sub(part.freed) == Some(part.current as u64)
            && (part.current as u64..=part.allocated).contains(&(part.peak as u64)),
        ..sum
    })
}

pub(super) fn of(engine: &Engine, report: &mut dyn FnMut(Statistic)) {
    let gpus = (0..engine.device_count()).filter_map(|gpu| engine.memory_stats(gpu).ok());
    let gpus: SmallVec<[_; 2]> = gpus.collect();
    for (name, field, measure) in DEVICE {
        report(sum(Memory::Device, name, measure, gpus.iter().map(|it| field(&it.all))));
        let pools = gpus.iter().flat_map(|it| [field(&it.small_pool), field(&it.large_pool)]);
        report(sum(Memory::Device, name, measure, pools));
    }
    let pinned = engine.pinned_stats();
    for (name, stat, measure) in [
        ("allocations", pinned.allocations, Measure::Segments),
        ("allocated_bytes", pinned.allocated_bytes, Measure::BytesReserved),
        ("active_requests", pinned.active_requests, Measure::BlocksHeld),
        ("active_bytes", pinned.active_bytes, Measure::BytesHeld),
    ] {
        report(sum(Memory::Pinned, name, measure, [stat]));
    }
}
