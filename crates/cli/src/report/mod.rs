//! What each command reports.

pub(crate) mod campaign;
#[cfg(leakgate_exec)]
pub(crate) mod execution;
pub(crate) mod listing;
pub(crate) mod score;
pub(crate) mod search;
