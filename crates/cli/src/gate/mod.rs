//! Replays and fuzzes programs in supervised worker processes.

pub mod bench_support;
pub(crate) mod channel;
mod command_line;
mod dedup;
mod driver;
pub(crate) mod fork_server;
mod fuzz;
mod process;
mod replay;
mod saving;
mod score;
mod search;
mod self_test;
mod shard;
mod suite;
mod supervisor;
pub(crate) mod targets;
mod tested;
#[cfg(test)]
mod tests;
mod triage;
pub(crate) mod worker;

pub(crate) use driver::DriverName;
pub(crate) use fuzz::{Fuzz, counts_of};
pub(crate) use replay::{Observer, Settings, Suite, replay};
pub(crate) use saving::{check_writable, write_file_of};
pub(crate) use score::{leak_sanitizer, score};
pub(crate) use search::Sequence;
pub(crate) use self_test::self_test;
pub(crate) use shard::Shard;
pub(crate) use suite::{BadInput, Case, bug_named, built_in_cases, find_programs, load};
pub(crate) use supervisor::{Ended, Ending, Supervisor};
