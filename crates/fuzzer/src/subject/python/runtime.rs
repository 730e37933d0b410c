//! Finds a Python, and starts it inside this process.

use std::env;
use std::ffi::{CStr, CString, OsString};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use leakgate_track::python::api::{self, Gil, Object, api};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use serde::{Deserialize, Serialize};

use crate::subject::error::on_one_line;

/// The stable ABI has had `PyUnicode_AsUTF8AndSize` since then.
const OLDEST: (u32, u32) = (3, 10);

/// It prints the version, the executable, the shared library if there is one, and whether it has a GIL.
const QUERY: &str = "\
import json, os, sys, sysconfig
setting = lambda name: sysconfig.get_config_var(name) or ''
folders = [setting('LIBDIR'), os.path.join(sys.base_prefix, 'lib')]
names = ['libpython%s.so%s' % (setting('LDVERSION'), ending) for ending in ('.1.0', '')]
paths = [os.path.join(folder, name) for folder in folders for name in names]
library = next(filter(os.path.exists, paths), None)
print(json.dumps([sys.version_info[:2], sys.executable, library, not setting('Py_GIL_DISABLED')]))
";

const IMPORTER: &str = "\
import importlib.util, sys

class Carried:
    def find_spec(self, name, path, target=None):
        if name in sources:
            is_package = any(other.startswith(name + '.') for other in sources)
            return importlib.util.spec_from_loader(name, self, is_package=is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__file__ = '<leakgate>/%s.py' % module.__name__.partition('.')[2].replace('.', '/')
        exec(compile(sources[module.__name__], module.__file__, 'exec'), vars(module))

sys.meta_path.insert(0, Carried())
";

/// The library of `crates/fork-server`.
const FORK_SERVER: &str = "libleakgate_fork_server.so";

/// Its arguments are that library and then those of a fork server. It undoes what sets `python -c`
/// apart from an embedded interpreter.
const LOADER: &str = "\
import sys
sys.path[:] = filter(None, sys.path)
import ctypes, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
(_, library, _, preloaded), sys.argv = sys.argv, ['']
ctypes.CDLL(library).leakgate_fork_server(preloaded.encode())
";

/// How Python and leakgate come to be in one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Linkage {
    /// leakgate loads this `libpython`.
    Embedded(PathBuf),
    /// Python loads this [`FORK_SERVER`].
    AsExtension(PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runtime {
    /// As the user gave it.
    pub given: Option<PathBuf>,
    executable: PathBuf,
    linkage: Linkage,
}

/// # Safety
/// `library` has CPython's symbols.
unsafe fn bind(library: Library) -> Result<(), String> {
    let library = ManuallyDrop::new(library);
    // SAFETY: the caller's promise, and it is never closed.
    unsafe { api::bind(|name| Some(library.get::<api::Raw>(name).ok()?.into_raw() as usize)) }
        .map_err(|name| format!("it lacks `{name}`"))
}

/// Starts the interpreter in this process, as if `executable` had been run.
fn initialise(library: &Path, executable: &CStr) -> Result<(), String> {
    // SAFETY: the interpreter named this library as its own. Extensions look for its symbols globally.
    unsafe {
        let library = Library::open(Some(library), RTLD_NOW | RTLD_GLOBAL).map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), |it| it.to_string())
        })?;
        bind(library)?;
        let program = (api().Py_DecodeLocale)(executable.as_ptr(), std::ptr::null_mut());
        (api().Py_SetProgramName)(program);
        (api().Py_InitializeEx)(0);
        (api().PyEval_SaveThread)();
    }
    Ok(())
}

impl Runtime {
    /// With no interpreter given, it is `LEAKGATE_PYTHON`, which the wheel sets, or `python3`.
    pub fn find(given: Option<&Path>) -> Result<Self, String> {
        if !cfg!(target_os = "linux") {
            return Err("Python libraries are tested on Linux only".into());
        }
        let python: OsString = given
            .map(OsString::from)
            .or(env::var_os("LEAKGATE_PYTHON"))
            .unwrap_or("python3".into());
        let name = python.display();
        let output = Command::new(&python).args(["-c", QUERY]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            // The system's word for running a folder is "Permission denied".
            let is_folder = given.is_some_and(Path::is_dir);
            let error = if is_folder { "it is a folder".into() } else { error.to_string() };
            format!("cannot run `{name}`: {error}; `--python` takes the path of an interpreter")
        })?;
        let last_line = output.stdout.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        let (version, executable, library, has_gil): ((u32, u32), PathBuf, Option<PathBuf>, bool) =
            serde_json::from_slice(last_line.unwrap_or_default()).map_err(|_| {
                let words = String::from_utf8_lossy(&output.stderr);
                let words = words.lines().last().map_or(String::new(), |line| format!(": {line}"));
                format!("`{name}` did not answer as Python 3 does{words}")
            })?;
        if version < OLDEST {
            let ((major, minor), (_, oldest)) = (version, OLDEST);
            return Err(format!(
                "`{name}` is Python {major}.{minor}, and it takes 3.{oldest} or later"
            ));
        }
        if !has_gil {
            return Err(format!(
                "`{name}` is a free-threaded build, whose objects leakgate cannot track"
            ));
        }
        let fork_server =
            env::current_exe().ok().map(|command| command.with_file_name(FORK_SERVER));
        let extended = fork_server.filter(|path| path.exists()).map(Linkage::AsExtension);
        let linkage = library.map(Linkage::Embedded).or(extended).ok_or_else(|| {
            format!(
                "`{name}` has no shared library, which this build of leakgate needs; use the \
                 command from leakgate's wheel, or on Debian and Ubuntu install `libpython3.{}`",
                version.1
            )
        })?;
        Ok(Self { given: given.map(Path::to_owned), executable, linkage })
    }

    /// What runs a fork server for this interpreter, if the command itself cannot.
    pub fn fork_server_command(&self) -> Option<Command> {
        let Linkage::AsExtension(library) = &self.linkage else { return None };
        let mut command = Command::new(&self.executable);
        command.args(["-c", LOADER]).arg(library);
        Some(command)
    }

    /// conda's interpreter has this folder in its own search path, and conda's libraries rely on it.
    pub fn conda_libraries(&self) -> Option<&Path> {
        let Linkage::Embedded(library) = &self.linkage else { return None };
        library.parent().filter(|folder| folder.with_file_name("conda-meta").is_dir())
    }

    /// Once in a process. `modules` are names and sources, which the command carries so that the
    /// interpreter needs no wheel. `import` then imports the library `name`.
    pub fn start<'a, T>(
        &self,
        modules: impl IntoIterator<Item = (&'a str, &'a str)>,
        name: &str,
        import: impl FnOnce(&Gil) -> Result<T, Object>,
    ) -> Result<T, String> {
        let Self { executable, linkage, .. } = self;
        let program = CString::new(executable.as_os_str().as_bytes()).unwrap_or_default();
        let (loaded, file) = match linkage {
            Linkage::Embedded(library) => (initialise(library, &program), library),
            // SAFETY: this process is the interpreter, which exports its symbols for extensions.
            Linkage::AsExtension(_) => (unsafe { bind(Library::this()) }, executable),
        };
        loaded.map_err(|cause| format!("cannot load `{}`: {cause}", file.display()))?;
        let gil = &Gil::take();
        let sources = gil.dict(modules.into_iter().map(|(name, text)| (name, gil.text(text))));
        let exec = gil.import(c"builtins").and_then(|it| it.get(gil, "exec"));
        let arguments = [gil.text(IMPORTER), gil.dict([("sources", sources)])];
        exec.and_then(|it| it.call(gil, arguments)).and_then(|_| import(gil)).map_err(|error| {
            format!(
                "`{}` cannot import {name}: {}; `--python` picks another interpreter",
                executable.display(),
                on_one_line(&error.to_text(gil)),
            )
        })
    }

    /// As `fork(2)`, with what the interpreter needs around it.
    ///
    /// # Safety
    /// The interpreter has been started, and no other thread holds a lock that the child will need.
    pub unsafe fn fork() -> libc::pid_t {
        let _gil = Gil::take();
        // SAFETY: the lock is held, and the caller vouches for the rest.
        unsafe {
            (api().PyOS_BeforeFork)();
            let child = libc::fork();
            (if child == 0 { api().PyOS_AfterFork_Child } else { api().PyOS_AfterFork_Parent })();
            child
        }
    }
}
