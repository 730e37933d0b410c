//! The interpreter inside this process, with a library imported.

use std::ffi::{CStr, CString};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use leakgate_probe::driver_event::IS_ATTACHED;
use leakgate_track::python::api::{self, Gil, Object, api};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::{Installation, Package, objects, python_name};
use crate::program::{Dialect, Op};
use crate::subject::Failure;
use crate::subject::error::on_one_line;

macro_rules! sources {
    ($($module:literal $file:literal)*) => {
        [$(($module, include_str!(concat!("../../../python/", $file)))),*]
    };
}

/// The command carries them, so the interpreter needs no wheel.
const SOURCES: [(&str, &str); 4] = sources! {
    "leakgate._counts" "_counts.py"
    "leakgate._cycles" "_cycles.py"
    "leakgate._references" "_references.py"
    "leakgate._subjects.driver" "_subjects/driver.py"
};

const IMPORTER: &str = "\
import importlib.util, sys

class Carried:
    def find_spec(self, name, path, target=None):
        if name in sources:
            return importlib.util.spec_from_loader(name, self, is_package=not sources[name])

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(sources[module.__name__], module.__name__, 'exec'), vars(module))

sys.meta_path.insert(0, Carried())
";

pub struct Interpreter {
    package: Package,
    pub(super) driver: Object,
    pub(super) library: Object,
    /// The function for each operation that the library has, in the order of the table.
    pub(super) operations: Vec<Option<Object>>,
    /// Asking starts the GPU's driver, which must not be done before a fork.
    gpus: OnceLock<usize>,
}

/// Starts the interpreter in this process, as if `executable` had been run.
fn initialise(library: &Path, executable: &CStr) -> Result<(), String> {
    // SAFETY: the interpreter named this library as its own. Extensions look for its symbols globally.
    unsafe {
        let library = Library::open(Some(library), RTLD_NOW | RTLD_GLOBAL).map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), |it| it.to_string())
        })?;
        let library = ManuallyDrop::new(library);
        api::bind(|name| Some(library.get::<api::Raw>(name).ok()?.into_raw() as usize))
            .map_err(|name| format!("it lacks `{name}`"))?;
        let program = (api().Py_DecodeLocale)(executable.as_ptr(), std::ptr::null_mut());
        (api().Py_SetProgramName)(program);
        (api().Py_InitializeEx)(0);
        (api().PyEval_SaveThread)();
    }
    Ok(())
}

impl Interpreter {
    /// Once in a process.
    pub fn start(installation: &Installation) -> Result<&'static Self, String> {
        let Installation { package, executable, library, .. } = installation;
        let program = CString::new(executable.as_os_str().as_bytes()).unwrap_or_default();
        initialise(library, &program)
            .map_err(|cause| format!("cannot load `{}`: {cause}", library.display()))?;
        let gil = Gil::take();
        let started = Self::import(&gil, *package).map_err(|error| {
            let (name, words) = (package.name(), on_one_line(&error.to_text(&gil)));
            format!(
                "`{}` cannot import {name}: {words}; `--python` picks another interpreter",
                executable.display()
            )
        })?;
        Ok(Box::leak(Box::new(started)))
    }

    fn import(gil: &Gil, package: Package) -> Result<Self, Object> {
        let own = format!("leakgate._subjects.{}", package.name());
        let others = [("leakgate", ""), ("leakgate._subjects", ""), (&*own, package.operations())];
        let sources = SOURCES.into_iter().chain(others).map(|(name, text)| (name, gil.text(text)));
        let globals = gil.dict([("sources", gil.dict(sources))]);
        gil.import(c"builtins")?.get(gil, "exec")?.call(gil, [gil.text(IMPORTER), globals])?;
        let driver = gil.import(c"leakgate._subjects.driver")?;
        let library = driver.get(gil, "start")?.call(gil, [gil.text(package.name())])?;
        let operations = Op::ALL.iter().map(|&op| library.get(gil, python_name(op)).ok()).collect();
        let live = gil.import(c"sys")?.get(gil, "getallocatedblocks")?.call(gil, [])?;
        objects::start_counting(gil, live.number(gil) as i64);
        Ok(Self { package, driver, library, operations, gpus: OnceLock::new() })
    }

    /// As `fork(2)`, with what the interpreter needs around it.
    ///
    /// # Safety
    /// No other thread holds a lock that the child will need.
    pub unsafe fn fork(&self) -> libc::pid_t {
        let _gil = Gil::take();
        // SAFETY: the lock is held, and the caller vouches for the rest.
        unsafe {
            (api().PyOS_BeforeFork)();
            let child = libc::fork();
            (if child == 0 { api().PyOS_AfterFork_Child } else { api().PyOS_AfterFork_Parent })();
            child
        }
    }

    /// Call it on the thread that runs programs.
    pub fn settle_on_this_thread(&self) {
        Gil::stay();
    }

    /// With its version.
    pub fn title(&self) -> String {
        let gil = Gil::take();
        let title = self.call(&gil, &self.library, "title", []);
        title.map_or(self.package.name().into(), |title| title.to_text(&gil))
    }

    pub fn dialect(&self) -> Dialect {
        let gpus = *self.gpus.get_or_init(|| {
            let gil = Gil::take();
            self.call(&gil, &self.library, "gpus", []).map_or(0, |gpus| gpus.number(&gil) as usize)
        });
        Dialect {
            has_values: gpus == 0 || !IS_ATTACHED.load(Relaxed),
            ..self.package.dialect(gpus)
        }
    }

    pub(super) fn call<const N: usize>(
        &self,
        gil: &Gil,
        module: &Object,
        function: &str,
        arguments: [Object; N],
    ) -> Result<Object, Failure> {
        let result = module.get(gil, function).and_then(|function| function.call(gil, arguments));
        result.map_err(|error| self.failure(gil, error))
    }

    pub(super) fn failure(&self, gil: &Gil, error: Object) -> Failure {
        let holds = |test| {
            let answer =
                self.library.get(gil, test).and_then(|it| it.call(gil, [error.share(gil)]));
            answer.is_ok_and(|answer| answer.number(gil) != 0.0)
        };
        let words = || on_one_line(&error.to_text(gil));
        if holds("is_out_of_memory") {
            Failure::OutOfMemory
        } else if holds("is_unsupported") {
            Failure::Unsupported(words())
        } else {
            let class = error.get(gil, "__class__").and_then(|class| class.get(gil, "__name__"));
            let class = class.unwrap_or_else(|error| error).to_text(gil);
            Failure::Error(on_one_line(&format!("{class}: {}", error.to_text(gil))))
        }
    }
}
