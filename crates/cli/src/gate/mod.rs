//! Campaigns over programs, each run in a supervised process of its own.

mod channel;
mod command_line;
mod cover;
mod driver;
#[cfg(leakgate_exec)]
pub(crate) mod exec;
mod fuzz;
pub(crate) mod nursery;
mod pursuit;
mod replay;
mod saving;
mod score;
mod search;
mod self_test;
pub mod specimens;
mod suite;
mod supervisor;
pub(crate) mod targets;
mod tested;
#[cfg(test)]
mod tests;
pub(crate) mod worker;

pub(crate) use driver::DriverName;
pub(crate) use fuzz::Fuzz;
pub(crate) use replay::{Observer, Settings, Suite, replay};
pub(crate) use saving::check_writable;
pub(crate) use score::{leak_sanitizer, score};
pub(crate) use search::Sequence;
pub(crate) use self_test::self_test;
pub(crate) use suite::{BadInput, Case, bug_named, built_in_cases, find_programs, load};
pub(crate) use supervisor::Supervisor;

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
