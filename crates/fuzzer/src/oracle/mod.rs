//! One file for each kind of finding. An oracle states what a correct subject must do.

pub mod allocator;
pub mod crash;
pub mod deleter;
pub mod early_release;
pub mod error;
pub mod growth;
pub mod late_release;
pub mod painted_stack;
pub mod peak;
pub mod race;
pub mod residue;
pub mod stack_depth;
pub mod statistics;
pub mod wrong_value;
