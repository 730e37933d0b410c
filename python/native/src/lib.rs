//! `leakgate._native`: the counters, the steady-state rule and the reports, for the Python package.

mod check;
mod messages;
mod tap;

use std::path::PathBuf;

use check::PythonCheck;
use leakgate_core::finding::Origin;
use leakgate_core::known::Known;
use leakgate_probe::private::untracked;
use leakgate_track::explain::python;
use leakgate_track::{Error, InterpreterCounts, native as c_heap};
use pyo3::exceptions::{PyOSError, PyTypeError};
use pyo3::prelude::*;

/// It keeps the harness's own memory out of the C heap's count.
#[global_allocator]
static HEAP: leakgate_track::Heap = leakgate_track::Heap::new();

fn decode<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    untracked(|| serde_json::from_str(json))
        .map_err(|error| PyTypeError::new_err(error.to_string()))
}

fn encode(message: impl serde::Serialize) -> String {
    serde_json::to_string(&message).expect("a message has no map")
}

fn os_error(error: Error) -> PyErr {
    PyOSError::new_err(error.to_string())
}

/// `_session.py` wraps it.
#[pyclass(unsendable)]
struct Session(PythonCheck);

#[pymethods]
impl Session {
    #[new]
    fn open(settings: &str) -> PyResult<Self> {
        PythonCheck::open(decode(settings)?).map(Self).map_err(os_error)
    }

    fn next_pass(
        &mut self,
        pools: Vec<i64>,
        objects: i64,
        storages: (i64, i64),
        own: Vec<i64>,
        collected: [i64; 2],
    ) -> PyResult<Option<usize>> {
        let counts = InterpreterCounts::new(objects, &pools, Some(storages));
        self.0.next_pass(counts, &own, collected).map_err(os_error)
    }

    fn readings(&self) -> String {
        encode(self.0.readings())
    }

    fn judge(&mut self) -> String {
        encode(self.0.judge())
    }

    fn conclude(&mut self, evidence: &str) -> PyResult<String> {
        Ok(encode(self.0.conclude(decode(evidence)?)))
    }
}

#[pymodule(name = "_native")]
mod native {
    use super::*;

    #[pymodule_export]
    use super::Session;
    #[pymodule_export]
    use super::tap::Tap;

    #[pyfunction]
    fn follow_blocks() {
        c_heap::follow_blocks();
    }

    #[pyfunction]
    fn set_site(site: u32) {
        c_heap::set_site(site);
    }

    #[pyfunction]
    fn set_pass(passes: u32) {
        c_heap::set_pass(passes);
    }

    /// Stops following. For each site: what it leaves in a pass, in words, bytes and blocks.
    #[pyfunction]
    fn survivors() -> Vec<(u32, String, f64, f64)> {
        let origins = python::native_origins();
        c_heap::stop();
        let row = |Origin { allocation, bytes, blocks }| {
            (allocation.statement.unwrap_or(0), allocation.kind.name().into(), bytes, blocks)
        };
        origins.into_iter().map(row).collect()
    }

    /// A warning for each entry of `test` in `leakgate.toml` that has none of the `seen` fingerprints.
    #[pyfunction]
    fn unmatched(test: &str, folders: Vec<PathBuf>, seen: Vec<String>) -> Vec<String> {
        let seen = Vec::from_iter(seen.iter().map(String::as_str));
        let known = Known::find_near(&folders).unwrap_or_default();
        known.unmatched(Some(test), &seen).iter().map(|entry| entry.warning()).collect()
    }

    /// Makes up for references that the code under test has dropped and never owned.
    #[pyfunction]
    fn add_references(object: &Bound<'_, PyAny>, count: usize) {
        (0..count).for_each(|_| std::mem::forget(object.clone()));
    }
}
