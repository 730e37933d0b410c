//! Tells whether a loop grows through its own fault, and which variable holds the memory.

use super::{Footprint, Model};
use crate::program::Variables;

/// What each variable reached, at a few of a loop's passes.
#[derive(Default)]
pub struct VariableSizes {
    counts: Vec<Count>,
}

struct Count {
    pass: usize,
    by_variable: Vec<(String, Footprint)>,
}

/// A variable that reaches more with each pass, and how much more.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub name: String,
    pub bytes_per_pass: f64,
    pub nodes_per_pass: f64,
}

impl VariableSizes {
    /// Call it after each pass. It counts at doubling intervals, and at the last.
    pub fn note(&mut self, model: &mut Model, variables: Variables, pass: usize, is_last: bool) {
        if !(pass.is_power_of_two() || is_last) {
            return;
        }
        let by_variable = variables.iter().map(|(name, value)| {
            let mut handles = Vec::new();
            value.for_each_handle(&mut |handle| handles.push(handle.id));
            (name.to_owned(), model.store.reach(&handles))
        });
        self.counts.push(Count { pass, by_variable: by_variable.collect() });
    }

    pub fn holder(&self) -> Option<Holder> {
        self.holders().into_iter().next()
    }

    /// The variables that gained over each of the last two intervals, those that gained most first.
    pub fn holders(&self) -> Vec<Holder> {
        let Some([first, second, last]) = self.counts.last_chunk() else { return Vec::new() };
        let gains = |before: Footprint, after: Footprint| {
            after.bytes > before.bytes
                || after.nodes > before.nodes
                || after.handles > before.handles
        };
        let holders = last.by_variable.iter().filter_map(|(name, latest)| {
            let (start, middle) = (first.footprint_of(name)?, second.footprint_of(name)?);
            let rate = |from: u64, to: u64| {
                to.saturating_sub(from) as f64 / (last.pass - first.pass) as f64
            };
            (gains(start, middle) && gains(middle, *latest)).then(|| Holder {
                name: name.clone(),
                bytes_per_pass: rate(start.bytes, latest.bytes),
                nodes_per_pass: rate(start.nodes, latest.nodes),
            })
        });
        let gain = |holder: &Holder| holder.bytes_per_pass + holder.nodes_per_pass;
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        holders
    }
}

impl Count {
    fn footprint_of(&self, name: &str) -> Option<Footprint> {
        self.by_variable
            .iter()
            .find(|(variable, _)| variable == name)
            .map(|&(_, footprint)| footprint)
    }
}
