//! The library that `leakgate watch` preloads and `libcuda.so` loads, as bytes. `build.rs` builds it.

/// Empty where those commands are not supported.
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
