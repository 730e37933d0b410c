//! What the library needs from the loader.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{dlopen, dlsym};

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string.
        let handle = unsafe { dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        (!handle.is_null()).then_some(Self(handle as usize))
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name is a C string.
        Some(unsafe { dlsym(self.0 as *mut c_void, name.as_ptr()) } as usize).filter(|&at| at != 0)
    }
}

pub fn own_path() -> Option<PathBuf> {
    // SAFETY: a `dladdr` that succeeds gives a C string.
    let path = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(own_path as fn() -> _ as *const c_void, &mut found) != 0;
        is_found.then(|| CStr::from_ptr(found.dli_fname))?
    };
    std::path::absolute(OsStr::from_bytes(path.to_bytes())).ok()
}
