//! What the operating system can tell about this process.
//!
//! `--cfg leakgate_portable` builds the fallback on Linux too, so that it is tested.

use std::ops::Range;
use std::path::PathBuf;

cfg_select! {
    all(target_os = "linux", not(leakgate_portable)) => {
        mod hooks;
        mod intercept;
        mod interpose;
        mod linux;
        mod loaded;
        mod memory;
        mod pause;
        mod reading;
        pub use hooks::{Call, forget_entering_threads, has_thread_locals, keeping_errno};
        pub use intercept::*;
        pub use interpose::Export;
        pub use linux::*;
        pub use loaded::*;
        pub use memory::*;
        pub use pause::Others;
        pub use reading::ProcessMemory;
    }
    _ => {
        mod portable;
        pub use portable::*;
    }
}

/// What `malloc` has given out.
#[derive(Clone, Copy)]
pub struct MallocBytes {
    pub in_use: i64,
    /// The part of `in_use` that has mappings of its own.
    pub mapped: i64,
    /// What it has taken from the system, and has not given out.
    pub free: i64,
}

#[cfg_attr(any(leakgate_portable, not(target_os = "linux")), allow(dead_code))]
pub struct Symbol {
    pub address: usize,
    pub bytes: usize,
    /// False for a program's PLT entry that stands for a function of a library.
    pub is_defined_there: bool,
}

/// One look at the process.
#[derive(Clone, Copy)]
pub struct Usage {
    pub threads: i64,
    pub descriptors: i64,
    /// Address space, less the heap that `sbrk` grows.
    pub mapped_bytes: i64,
    /// RSS, less the pages of files.
    pub resident_bytes: i64,
}

/// The program, or a library.
#[cfg_attr(any(leakgate_portable, not(target_arch = "x86_64")), allow(dead_code))]
pub struct LoadedFile {
    pub path: PathBuf,
    /// What is added to an address in the file's own terms.
    pub bias: usize,
    pub segments: Vec<Range<usize>>,
    pub writable: Vec<Range<usize>>,
    /// Where `.eh_frame_hdr` is.
    pub unwind_index: Option<usize>,
    /// Those of the thread that asked.
    pub thread_locals: Option<Range<usize>>,
}

impl LoadedFile {
    pub fn segment_of(&self, address: usize) -> Option<&Range<usize>> {
        self.segments.iter().find(|segment| segment.contains(&address))
    }
}

/// A line of `/proc/PID/maps`.
pub struct Region {
    pub range: Range<usize>,
    /// Such as `rw-p`.
    pub rights: String,
    /// Empty for anonymous memory.
    pub name: String,
}

/// A paused thread.
#[derive(Default)]
pub struct ThreadView {
    pub name: String,
    /// The kernel's number for it.
    pub id: u32,
    pub registers: [usize; 32],
    /// The address of one thread-local, the same for each thread.
    pub landmark: usize,
    /// An address within each call and the bottom of its frame, the innermost first.
    pub frames: Vec<(usize, usize)>,
}
