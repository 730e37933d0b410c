//! `leakgate._native`: the ledger, the steady-state rule and the reports, for the Python package.

mod tap;

use std::path::PathBuf;

use leakgate_check::c_blocks;
use leakgate_check::hosted::{self, Hosted, Reading};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// It keeps the harness's own memory out of the C heap's count.
#[global_allocator]
static HEAP: leakgate_track::Heap = leakgate_track::Heap::new();

#[pyclass(unsendable)]
struct Session(Hosted);

#[pymethods]
impl Session {
    #[new]
    fn open(options: &str) -> PyResult<Self> {
        Hosted::open(options).map(Self).map_err(PyOSError::new_err)
    }

    fn next_pass(
        &mut self,
        pools: Vec<i64>,
        objects: i64,
        storages: (i64, i64),
        own: Vec<i64>,
        collected: [i64; 2],
    ) -> PyResult<Option<usize>> {
        self.0
            .next_pass(Reading { pools, objects, storages, own, collected })
            .map_err(PyOSError::new_err)
    }

    fn readings(&self) -> String {
        self.0.readings()
    }

    fn judge(&mut self) -> String {
        self.0.judge()
    }

    fn conclude(&mut self, evidence: &str) -> String {
        self.0.conclude(evidence)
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
        c_blocks::follow_blocks();
    }

    #[pyfunction]
    fn set_site(site: u32) {
        c_blocks::set_site(site);
    }

    #[pyfunction]
    fn set_pass(passes: u32) {
        c_blocks::set_pass(passes);
    }

    #[pyfunction]
    fn survivors() -> Vec<(u32, String, f64, f64)> {
        c_blocks::survivors()
    }

    #[pyfunction]
    fn unmatched(test: &str, folders: Vec<PathBuf>, seen: Vec<String>) -> Vec<String> {
        hosted::unmatched(test, &folders, &Vec::from_iter(seen.iter().map(String::as_str)))
    }

    /// Makes up for references that the code under test has dropped and never owned.
    #[pyfunction]
    fn add_references(object: &Bound<'_, PyAny>, count: usize) {
        (0..count).for_each(|_| std::mem::forget(object.clone()));
    }
}
