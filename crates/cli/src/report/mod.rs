//! What each command reports.

#[cfg(leakgate_exec)]
pub(crate) mod execution;
pub(crate) mod listing;
pub(crate) mod replay;
pub(crate) mod score;
pub(crate) mod search;
pub(crate) mod sweep;
#[cfg(leakgate_exec)]
pub(crate) mod watch;
