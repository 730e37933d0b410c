//! How far a loop may grow before it is stopped to protect the machine.

use leakgate_core::finding::Resource;
use leakgate_core::steady::Stop;

use super::Series;
use crate::{Unit, os};

pub(super) const BYTES_BUDGET: i64 = 1 << 30;
const PROCESSES_BUDGET: i64 = 64;
/// The machine's room is read once RSS has risen this far.
const RISE_WORTH_ASKING: i64 = 16 << 20;

pub(super) enum Excess {
    /// It ends a loop that has shown growth.
    Soft(Stop),
    /// It ends any loop.
    Hard(Stop),
}

pub(super) struct Limits {
    /// For each counter.
    budgets: Vec<i64>,
    lowest_resident: i64,
    /// Half of the memory that the process could get.
    resident_budget: Option<i64>,
}

impl Limits {
    pub fn new(series: &[Series]) -> Self {
        Self {
            budgets: series.iter().map(budget).collect(),
            lowest_resident: i64::MAX,
            resident_budget: None,
        }
    }

    pub fn excess(
        &mut self,
        series: &[Series],
        resident_bytes: Option<i64>,
        available: impl FnOnce() -> Option<i64>,
    ) -> Option<Excess> {
        let mut soft = None;
        for (index, (series, &budget)) in series.iter().zip(&self.budgets).enumerate() {
            if series.floor.latest().saturating_sub(series.floor.at(1)) > budget {
                match series.counter.unit {
                    Unit::Count => return Some(Excess::Hard(Stop::Limit(index))),
                    Unit::Bytes => soft = soft.or(Some(Stop::Limit(index))),
                }
            }
        }
        if let Some(resident) = resident_bytes {
            self.lowest_resident = self.lowest_resident.min(resident);
            let rise = resident - self.lowest_resident;
            let half_of_room = || available().map_or(i64::MAX, |room| (room + rise) / 2);
            if rise > RISE_WORTH_ASKING
                && rise > *self.resident_budget.get_or_insert_with(half_of_room)
            {
                return Some(Excess::Hard(Stop::MemoryLimit));
            }
            soft = soft.or((rise > BYTES_BUDGET).then_some(Stop::MemoryLimit));
        }
        soft.map(Excess::Soft)
    }
}

fn budget(Series { counter, start, .. }: &Series) -> i64 {
    // A process that already holds many may use half of what is left.
    let half_of =
        |limit: i64| if *start < limit / 4 { limit / 2 - start } else { (limit - start) / 2 };
    match (&counter.resource, counter.unit) {
        // It may be only reserved.
        (Resource::Mapped, _) => i64::MAX,
        (_, Unit::Bytes) => BYTES_BUDGET,
        (Resource::Threads, _) => half_of(os::thread_limit()),
        (Resource::Processes, _) => PROCESSES_BUDGET,
        (Resource::Descriptors, _) => half_of(os::descriptor_limit()),
        _ => i64::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_cgroup_stops_a_loop_at_half_of_its_room() {
        let (mut limits, mut rss) = (Limits::new(&[]), (0..).map(|mib: i64| mib << 20));
        let room = |used| Some((400 << 20) - used);
        let stopped = rss.find(|&used| limits.excess(&[], Some(used), || room(used)).is_some());
        assert_eq!(stopped, Some(201 << 20));
    }
}
