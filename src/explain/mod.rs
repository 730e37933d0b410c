//! Says where a finding comes from.

mod symbols;

pub(crate) use symbols::{Symbols, demangled};
