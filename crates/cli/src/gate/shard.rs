//! Splits the work among machines.

/// One of several parts of the work that have nothing in common.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    /// From 0.
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn of<T>(self, all: Vec<T>) -> Vec<T> {
        all.into_iter().skip(self.index as usize).step_by(self.count as usize).collect()
    }
}
