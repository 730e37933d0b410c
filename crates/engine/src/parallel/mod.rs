//! Spreading tensors over devices, and bringing them back.

mod all_reduce;
mod broadcast;
mod data_parallel;
mod group;
mod nested;
mod watchdog;

pub use all_reduce::{Work, all_reduce, all_reduce_into};
pub use broadcast::{broadcast, replicate};
pub use data_parallel::DataParallel;
pub use nested::{Nested, gather, scatter};
pub(super) use watchdog::Watchdog;
