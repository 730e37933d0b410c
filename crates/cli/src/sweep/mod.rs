//! A fuzzer with no model, over a catalogue of Python calls.
//!
//! The cases, their mutations and the oracles are in the Python package's `_sweep`. This supervises
//! the workers that run them, and shrinks, confirms and groups what they find.

mod campaign;
mod identity;
mod protocol;
mod triage;
pub(crate) mod worker;

use std::io;

pub(crate) use campaign::Sweep;
use leakgate_fuzzer::subject::python::Runtime;
pub(crate) use protocol::{Reply, Request};
use serde::{Deserialize, Serialize};

pub(crate) const BUILT_IN: [&str; 2] = ["torch", "numpy"];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Catalogue {
    pub runtime: Runtime,
    /// One of [`BUILT_IN`], or the absolute path of a user's file.
    pub source: String,
}

#[derive(Clone)]
pub(crate) enum Failure {
    BadInput(String),
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}
