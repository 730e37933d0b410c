//! `leakgate._native`, as the wheel has it.

mod tap;

use leakgate_track::python::api::{self, Gil};
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

/// It keeps the harness's own memory out of the C heap's count.
#[global_allocator]
static HEAP: leakgate_track::Heap = leakgate_track::Heap::new();

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    api::bind_to_process().ok_or(PyImportError::new_err("this interpreter is not CPython"))?;
    let functions = leakgate_pycheck::functions(&Gil::take()).into_raw();
    // SAFETY: the reference is given up to it.
    let functions = unsafe { Bound::from_owned_ptr(module.py(), functions.cast()) };
    module.dict().call_method1("update", (functions,))?;
    module.add_class::<tap::Tap>()
}
