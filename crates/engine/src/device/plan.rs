//! Launch plans: an index space with its dimensions merged wherever every operand allows it.

use std::hash::BuildHasher;

use leakgate_cudasim::kernel::Plan;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock;
use crate::planted::Bug;
use crate::sync::Mutex;

const CACHED_MAX: usize = 64;

pub(crate) struct PlanCache {
    /// Each shape has one place in a table of fixed size, so the cache never grows.
    table: Mutex<Vec<(Plan, Plan)>>,
    /// The planted cache, from which nothing is ever evicted.
    unbounded: Option<Mutex<FxHashMap<Plan, Plan>>>,
}

impl PlanCache {
    pub fn new(planted: Option<Bug>) -> Self {
        let scalar = Plan::default();
        Self {
            table: Mutex::new(vec![(scalar, merged(&scalar)); CACHED_MAX]),
            unbounded: (planted == Some(Bug::PlanCacheByShape)).then(Mutex::default),
        }
    }

    /// If not, operands that are all contiguous can do without it.
    pub fn wants_every_shape(&self) -> bool {
        self.unbounded.is_some()
    }

    pub fn merged(&self, plan: &Plan) -> Plan {
        if let Some(plans) = &self.unbounded {
            return *lock(plans).entry(*plan).or_insert_with(|| merged(plan));
        }
        if plan.rank <= 1 {
            return merged(plan);
        }
        let place = FxBuildHasher.hash_one((plan.shape, plan.strides)) as usize % CACHED_MAX;
        let entry = &mut lock(&self.table)[place];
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
