//! The shared libraries that `leakgate exec` gives a program, as bytes. `build.rs` builds them.

pub struct SharedLibrary {
    pub name: &'static str,
    /// It lets a program that links to it load, and does nothing else.
    pub only_loads: bool,
    pub bytes: &'static [u8],
}

/// The driver, and then the stubs of NVIDIA's other libraries. Empty where `exec` is not supported.
pub static LIBRARIES: &[SharedLibrary] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

/// The source of `sitecustomize.py`.
pub const PYTHON_HOOK: &str = include_str!("../stubs/sitecustomize.py");
