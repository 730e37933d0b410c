//! What the operating system can tell about this process.
//!
//! `--cfg leakgate_portable` builds the fallback on Linux too, so that it is tested.

cfg_select! {
    all(target_os = "linux", not(leakgate_portable)) => {
        mod linux;
        pub(crate) use linux::*;
    }
    _ => {
        mod portable;
        pub(crate) use portable::*;
    }
}

/// What `malloc` has given out.
#[derive(Clone, Copy)]
pub(crate) struct MallocBytes {
    pub in_use: i64,
    /// The part of `in_use` that has mappings of its own.
    pub mapped: i64,
}

/// One look at the process.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub threads: i64,
    pub descriptors: i64,
    /// Address space, less the heap that `sbrk` grows.
    pub mapped_bytes: i64,
}
