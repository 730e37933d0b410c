//! The temporary folder that holds our `libcuda.so` and the stubs.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, mem};

use leakgate_journal::{Backend, SETTINGS_FILE};
use leakgate_libcuda::{LIBRARIES, SharedLibrary};
use leakgate_track::LIBRARY_VARIABLE;
use tempfile::TempDir;

const DRIVER: &str = LIBRARIES[0].name;
const COMPILER: &str = "libnvrtc.so";
/// Python runs a file of this name as it starts.
const PYTHON_HOOK: &str = "sitecustomize.py";

pub(super) struct Folder(TempDir);

impl Folder {
    pub fn create() -> io::Result<Self> {
        tempfile::Builder::new().prefix("leakgate-exec-").tempdir().map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `tracker` is the path of that library.
    pub fn lay_out(&self, backend: &Backend, tracker: &str) -> io::Result<()> {
        let folder = &self.0;
        fs::write(folder.path().join(SETTINGS_FILE), format!("{tracker}\n{}", backend.to_text()))?;
        let simulates = matches!(backend, Backend::Simulate { .. });
        let is_installed = |name: &str| open(name.as_ref()).is_ok();
        let mut names = LIBRARIES.iter().map(|library| library.name);
        let has_compiler = names.any(|name| name.starts_with(COMPILER) && is_installed(name));
        for &SharedLibrary { name, only_loads, bytes } in LIBRARIES {
            let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let is_wanted = match unversioned {
                _ if !simulates => name == DRIVER,
                // The real compiler needs no GPU.
                COMPILER => !is_installed(name) && !is_installed(unversioned),
                // Such a stub has only the entry points that PyTorch links.
                _ => !(only_loads && is_installed(name)),
            };
            if !is_wanted {
                continue;
            }
            fs::write(folder.path().join(name), bytes)?;
            // Two copies would load as two drivers. Of two versions, the older gets the link.
            let link = folder.path().join(unversioned);
            // Loaders try that name first, so it would hide the real compiler of another version.
            let would_hide = has_compiler && unversioned == COMPILER;
            if !only_loads && !would_hide && !link.exists() {
                symlink(name, link)?;
            }
        }
        if simulates {
            fs::write(folder.path().join(PYTHON_HOOK), leakgate_libcuda::PYTHON_HOOK)?;
        }
        // Where nothing may be run from there, each program would fail in a way of its own.
        open(folder.path().join(DRIVER).as_os_str()).map(drop)
    }

    /// Lets the command load our libraries, and link with them.
    pub fn offer_to(&self, command: &mut Command) -> io::Result<()> {
        let for_python = self.0.path().join(PYTHON_HOOK).exists().then_some("PYTHONPATH");
        for variable in ["LD_LIBRARY_PATH", "LIBRARY_PATH"].into_iter().chain(for_python) {
            let theirs = env::var_os(variable).filter(|folders| !folders.is_empty());
            let folders =
                [self.0.path().into()].into_iter().chain(theirs.iter().flat_map(env::split_paths));
            command.env(variable, env::join_paths(folders).map_err(io::Error::other)?);
        }
        command.env(LIBRARY_VARIABLE, self.0.path().join(DRIVER));
        Ok(())
    }
}

fn open(library: &OsStr) -> io::Result<*mut c_void> {
    let library = CString::new(library.as_bytes())?;
    // SAFETY: the name is a C string, and after a failure so is the message. The library's
    // initialisers run, and it is one that the user's own program would load.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY);
        if handle.is_null() {
            return Err(io::Error::other(CStr::from_ptr(libc::dlerror()).to_string_lossy()));
        }
        Ok(handle)
    }
}

/// The driver that a program would get without us.
pub(crate) fn real_driver() -> Option<PathBuf> {
    let driver = open(DRIVER.as_ref()).ok()?;
    // SAFETY: the handle is open, and a `dladdr` that succeeds gives a C string.
    let path = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(libc::dlsym(driver, c"cuInit".as_ptr()), &mut found) != 0;
        is_found.then(|| CStr::from_ptr(found.dli_fname))?
    };
    std::path::absolute(Path::new(OsStr::from_bytes(path.to_bytes()))).ok()
}
