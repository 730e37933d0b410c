//! `leakgate._native`: the counters, the steady-state rule and the reports, for the Python package.

mod check;
mod explain;
mod messages;
mod tap;

use std::path::PathBuf;

use check::PythonCheck;
use leakgate_core::known::Known;
use leakgate_probe::private::untracked;
use leakgate_track::python::api::{Gil, Object};
use leakgate_track::python::{self, Markers};
use leakgate_track::{Error, InterpreterCounts, record};
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyTypeError};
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
struct Session(Option<PythonCheck>);

impl Session {
    fn check(&mut self) -> PyResult<&mut PythonCheck> {
        self.0.as_mut().ok_or_else(|| PyRuntimeError::new_err("the session is closed"))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn open(settings: &str) -> PyResult<Self> {
        PythonCheck::open(decode(settings)?).map(Some).map(Self).map_err(os_error)
    }

    fn next_pass(
        &mut self,
        pools: Vec<i64>,
        objects: i64,
        storages: (i64, i64),
        libraries: Vec<i64>,
        own: Vec<i64>,
        collected: [i64; 2],
    ) -> PyResult<Option<usize>> {
        let counts = InterpreterCounts::new(objects, &pools, Some(storages));
        self.check()?.next_pass(counts, &libraries, &own, collected).map_err(os_error)
    }

    fn readings(&mut self) -> PyResult<String> {
        Ok(encode(self.check()?.readings()))
    }

    /// Call it once the passes are over. Says whether any site is suspect.
    fn judge(&mut self) -> PyResult<bool> {
        let check = self.check()?;
        Ok(untracked(|| check.judge()))
    }

    fn search<'py>(&mut self, roots: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (check, gil) = (self.check()?, Gil::take());
        // SAFETY: `roots` is alive.
        let found =
            untracked(|| check.search(&gil, &unsafe { gil.borrowed(roots.as_ptr().cast()) }));
        // SAFETY: the reference is given up to it.
        let bound = |it: Object| unsafe { Bound::from_owned_ptr(roots.py(), it.into_raw().cast()) };
        found.map(bound).map_err(|error| PyErr::from_value(bound(error)))
    }

    fn conclude(&mut self, evidence: &str) -> PyResult<String> {
        let (check, evidence) = (self.check()?, decode(evidence)?);
        Ok(untracked(|| encode(check.conclude(evidence))))
    }

    /// Takes the hooks out.
    fn close(&mut self) {
        self.0 = None;
    }
}

#[pymodule(name = "_native")]
mod native {
    use super::*;

    #[pymodule_export]
    use super::Session;
    #[pymodule_export]
    use super::tap::Tap;

    /// Takes the addresses of code objects, and says whether this interpreter's frames can be read.
    #[pyfunction]
    fn attach(running: usize, bases: [usize; 2], own: usize) -> bool {
        untracked(|| python::attach(Some(Markers { running, bases, own })))
    }

    /// The number and the Python stack of the site that made an object, if it is tracked.
    #[pyfunction]
    fn site_of(object: &Bound<'_, PyAny>) -> Option<(usize, Vec<(&'static str, u32)>)> {
        let starts = [0, 16, 32].map(|header| object.as_ptr() as usize - header);
        let site = untracked(|| starts.into_iter().find_map(record::site_at))?;
        Some((site.number, site.python.iter().map(|it| (it.file.as_str(), it.line)).collect()))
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
