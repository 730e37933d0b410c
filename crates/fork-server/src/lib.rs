//! The command loads `libpython` to run Python in its fork server. An interpreter that has none loads
//! this library instead, which must lie beside the command.

use std::ffi::{CStr, c_char};

#[global_allocator]
static HEAP: leakgate_track::Heap = leakgate_track::Heap::new();

/// # Safety
/// `preloaded` is a C string, and the calling thread has released the GIL.
#[unsafe(no_mangle)]
unsafe extern "C" fn leakgate_fork_server(preloaded: *const c_char) {
    // SAFETY: the caller's promise.
    leakgate_cli::serve_forks(&unsafe { CStr::from_ptr(preloaded) }.to_string_lossy());
}
