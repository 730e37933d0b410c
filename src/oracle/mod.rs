//! One file for each kind of finding. An oracle states what a correct subject owes.

pub(crate) mod allocator;
pub(crate) mod crash;
pub(crate) mod deleter;
pub(crate) mod early_release;
pub(crate) mod error;
pub(crate) mod gauge;
pub(crate) mod growth;
pub(crate) mod late_release;
pub(crate) mod race;
pub(crate) mod residue;
pub(crate) mod stack_depth;
pub(crate) mod wrong_value;
