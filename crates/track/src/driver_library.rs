//! Receives from the `libcuda.so` of `leakgate exec` what the process takes from the driver.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{env, mem};

use leakgate_probe::driver_event::{DriverEvent, IS_ATTACHED, Role, announce};
use leakgate_probe::private::untracked;

use super::os;

/// Under `leakgate exec`, the path of its library.
pub const LIBRARY_VARIABLE: &str = "LEAKGATE_EXEC";

/// It tells the listener of all that is held already, and gives the driver's count of mapped bytes.
type Attach = extern "C" fn(Role, extern "C" fn(DriverEvent)) -> Option<&'static AtomicI64>;

static LIBRARY_BYTES: OnceLock<Option<&AtomicI64>> = OnceLock::new();

/// Does nothing outside `leakgate exec`, or a second time.
pub fn attach_to_driver_library(role: Role) {
    let attach = || {
        let symbol = os::library_symbol(&env::var_os(LIBRARY_VARIABLE)?, c"leakgate_attach_v1")?;
        IS_ATTACHED.store(true, Relaxed);
        // SAFETY: a symbol of this name has this type.
        (unsafe { mem::transmute::<*mut c_void, Attach>(symbol.as_ptr()) })(role, announce)
    };
    LIBRARY_BYTES.get_or_init(|| untracked(attach));
}

/// The address space that the driver has mapped. `None` for a real one, which does not say.
pub(super) fn driver_bytes() -> Option<i64> {
    match LIBRARY_BYTES.get() {
        Some(Some(bytes)) => Some(bytes.load(Relaxed)),
        _ => (!IS_ATTACHED.load(Relaxed)).then_some(0),
    }
}
