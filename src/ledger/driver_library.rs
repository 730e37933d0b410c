//! Hears from the `libcuda.so` of `leakgate exec` what the process takes from the driver.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{env, mem};

use super::os;
use crate::probe::notice::{HEARS_LIBRARY, Notice, Role, announce};
use crate::probe::private::unseen;

/// Under `leakgate exec`, the path of its library.
pub(crate) const LIBRARY_VARIABLE: &str = "LEAKGATE_EXEC";

/// It tells the listener of all that is held already, and gives the library's count of mapped bytes.
type Attach = extern "C" fn(Role, extern "C" fn(Notice)) -> &'static AtomicI64;

static LIBRARY_BYTES: OnceLock<Option<&AtomicI64>> = OnceLock::new();

/// Does nothing outside `leakgate exec`, or a second time.
pub(crate) fn attach_to_driver_library(role: Role) {
    let attach = || {
        let symbol = os::library_symbol(&env::var_os(LIBRARY_VARIABLE)?, c"leakgate_attach_v1")?;
        HEARS_LIBRARY.store(true, Relaxed);
        // SAFETY: a symbol of this name has this type.
        Some(unsafe { mem::transmute::<*mut c_void, Attach>(symbol.as_ptr()) }(role, announce))
    };
    LIBRARY_BYTES.get_or_init(|| unseen(attach));
}

/// The address space that the library has mapped for itself and for simulated memory.
pub(super) fn library_bytes() -> i64 {
    LIBRARY_BYTES.get().copied().flatten().map_or(0, |bytes| bytes.load(Relaxed))
}
