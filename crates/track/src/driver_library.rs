//! Receives from the `libcuda.so` of `leakgate exec` what the process takes from the driver.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{env, mem};

use leakgate_probe::driver_event::{DriverEvent, IS_ATTACHED, Role, announce};
use leakgate_probe::private::untracked;

use super::record::{AllocationSite, Space};
use super::{LoadedFile, os};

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

/// Tells the host memory that NVIDIA's driver takes for itself from the program's.
pub(super) struct DriverCode(Vec<LoadedFile>);

const DRIVER_FILES: [&str; 2] = ["libcuda.so", "libnvidia-"];

fn is_one_of(file: &LoadedFile, starts: [&str; 2]) -> bool {
    let name = file.path.file_name().unwrap_or_default().as_encoded_bytes();
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}

impl DriverCode {
    /// `None` if it is not loaded.
    pub fn find() -> Option<Self> {
        let files = os::loaded_files();
        files.iter().any(|file| is_one_of(file, DRIVER_FILES)).then_some(Self(files))
    }

    /// Whether it calls the allocator at this site, directly or through the C and C++ libraries.
    pub fn allocates_at(&self, site: &AllocationSite) -> bool {
        let file_at =
            |address: usize| self.0.iter().find(|file| file.segment_of(address).is_some());
        let hooks = file_at(driver_bytes as fn() -> _ as usize).map(|file| file.bias);
        let files = site.addresses.iter().copied().filter_map(file_at);
        let mut callers = files.skip_while(|file| Some(file.bias) == hooks);
        matches!(site.space, Space::Malloc | Space::Mapped)
            && callers
                .find(|file| !is_one_of(file, ["libc.so", "libstdc++.so"]))
                .is_some_and(|file| is_one_of(file, DRIVER_FILES))
    }
}

/// The address space that the driver has mapped. `None` for a real one, which does not say.
pub(super) fn driver_bytes() -> Option<i64> {
    match LIBRARY_BYTES.get() {
        Some(Some(bytes)) => Some(bytes.load(Relaxed)),
        _ => (!IS_ATTACHED.load(Relaxed)).then_some(0),
    }
}
