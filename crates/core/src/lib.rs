//! Findings and their fingerprints, `leakgate.toml`, and the rule that says whether a counter is steady.

pub mod dlpack_abi;
pub mod finding;
pub mod known;
pub mod steady;
pub mod terms;
pub mod unwatched;
