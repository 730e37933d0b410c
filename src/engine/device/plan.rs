//! Launch plans: an index space with its dimensions merged wherever every operand allows it.

use std::hash::BuildHasher;
use std::sync::Mutex;

use rustc_hash::FxBuildHasher;

use crate::engine::lock;
use crate::sim::kernel::Plan;

const CACHED_MAX: usize = 64;

/// Each shape has one place in a table of fixed size, so the cache never grows.
pub(in crate::engine) struct PlanCache(Mutex<Vec<(Plan, Plan)>>);

impl PlanCache {
    pub fn new() -> Self {
        let scalar = Plan::default();
        Self(Mutex::new(vec![(scalar, merged(&scalar)); CACHED_MAX]))
    }

    pub fn merged(&self, plan: &Plan) -> Plan {
        if plan.rank <= 1 {
            return merged(plan);
        }
        let place = FxBuildHasher.hash_one((plan.shape, plan.strides)) as usize % CACHED_MAX;
        let entry = &mut lock(&self.0)[place];
        if entry.0 != *plan {
            *entry = (*plan, merged(plan));
        }
        entry.1
    }
}

/// The same elements in the same order, with at least one dimension and as few as possible.
fn merged(plan: &Plan) -> Plan {
    let mut merged = Plan::default();
    let mut rank = 0;
    for dim in (0..plan.rank as usize).filter(|&dim| plan.shape[dim] != 1) {
        let continues_last = rank > 0
            && (0..3).all(|operand| {
                merged.strides[operand][rank - 1] == plan.strides[operand][dim] * plan.shape[dim]
            });
        if continues_last {
            merged.shape[rank - 1] *= plan.shape[dim];
        } else {
            merged.shape[rank] = plan.shape[dim];
            rank += 1;
        }
        for operand in 0..3 {
            merged.strides[operand][rank - 1] = plan.strides[operand][dim];
        }
    }
    if rank == 0 {
        merged.shape[0] = 1;
    }
    Plan { rank: rank.max(1) as i64, ..merged }
}
