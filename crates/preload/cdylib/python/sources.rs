//! The part of the Python package that the library carries, so that the interpreter needs no wheel.

use std::ffi::CString;

use leakgate_track::python::api::{Gil, Object, api};

use super::functions;
use crate::connection;

macro_rules! sources {
    ($($module:literal)*) => { [$(($module, include_str!(concat!("../../python/", $module, ".py")))),*] };
}

const AGENT: &str = include_str!("../../python/_agent.py");
const MODULES: [(&str, &str); 13] = sources! {
    "_counts" "_cycles" "_garbage" "_growth" "_holders" "_messages" "_references" "_roots" "_steps"
    "_watched" "_providers/__init__" "_providers/arrow" "_providers/jax"
};

/// Gives its `Agent`.
pub fn start_agent(gil: &Gil) -> Result<Object, Object> {
    const FILE_INPUT: i32 = 257;
    // Otherwise it would get those of the code that it interrupts, and `namedtuple` runs code with none.
    // SAFETY: it takes a C string, and gives a borrowed reference to a module that is always there.
    let builtins = unsafe { gil.borrowed((api().PyImport_AddModule)(c"builtins".as_ptr())) };
    let globals = gil.dict([("__builtins__", builtins)]);
    let source = CString::new(AGENT).unwrap_or_default();
    // SAFETY: the first takes C strings, and the second code and dictionaries.
    unsafe {
        let name = c"<leakgate>/_agent.py".as_ptr();
        let code = gil.owning(|api| (api.Py_CompileString)(source.as_ptr(), name, FILE_INPUT))?;
        gil.owning(|api| (api.PyEval_EvalCode)(code.raw(), globals.raw(), globals.raw()))?;
    }
    let directory = connection::directory();
    let arguments = [
        functions::all(gil),
        gil.dict(MODULES.map(|(name, text)| (name, gil.text(text)))),
        gil.text(&directory.map(|it| it.step_name()).unwrap_or_default()),
        gil.flag(directory.is_some_and(|it| it.shows_samples.is_set())),
    ];
    globals.get(gil, "get")?.call(gil, [gil.text("Agent")])?.call(gil, arguments)
}

/// False for `KeyboardInterrupt` and `SystemExit`.
pub fn is_exception(_: &Gil, error: &Object) -> bool {
    // SAFETY: that variable has a type.
    unsafe {
        (api().PyType_IsSubtype)(error.type_address(), *(api().PyExc_Exception as *const usize))
            != 0
    }
}
