//! Campaigns over programs, each run in a supervised process of its own.

mod channel;
mod command_line;
mod cover;
mod driver;
#[cfg(leakgate_exec)]
pub(crate) mod exec;
mod fuzz;
pub(crate) mod nursery;
mod process;
mod pursuit;
mod replay;
mod saving;
mod score;
mod search;
mod self_test;
mod shard;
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
pub(crate) use shard::Shard;
pub(crate) use suite::{BadInput, Case, bug_named, built_in_cases, find_programs, load};
pub(crate) use supervisor::Supervisor;
