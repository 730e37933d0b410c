//! Systems on which only the Rust heap is counted.

use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::ptr::NonNull;
use std::process::Command;

use super::{LoadedFile, MallocBytes, ThreadView, Usage};

pub(crate) unsafe fn chunk_bytes(_block: *mut u8) -> usize {
    0
}

pub(crate) fn malloc_bytes() -> Option<MallocBytes> {
    None
}

pub(crate) fn has_countable_malloc() -> bool {
    false
}

pub(crate) struct Process;

impl Process {
    pub fn open() -> io::Result<Self> {
        Err(io::Error::other("they are counted on Linux only"))
    }

    pub fn usage(&self) -> io::Result<Usage> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub(crate) fn running_threads() -> Option<usize> {
    None
}

pub(crate) fn main_thread_is_busy() -> bool {
    false
}

pub(crate) fn descriptor_limit() -> i64 {
    i64::MAX
}

pub(crate) fn thread_limit() -> i64 {
    i64::MAX
}

pub(crate) fn loaded_gpu_libraries() -> Vec<&'static str> {
    Vec::new()
}

pub(crate) fn library_symbol(_library: &OsStr, _name: &CStr) -> Option<NonNull<c_void>> {
    None
}

pub(crate) fn die_with_parent(_command: &mut Command) {}

/// So nothing is recorded, and what follows is never called.
pub(crate) fn is_switched_on(_name: &CStr) -> bool {
    false
}

pub(crate) fn loaded_files() -> Vec<LoadedFile> {
    Vec::new()
}

pub(crate) fn walk_stack(_visit: &mut dyn FnMut(usize, usize) -> bool) {}

pub(crate) struct Others;

impl Others {
    pub fn list() -> Self {
        Self
    }

    pub fn pause_for<T>(self, _name: String, work: impl FnOnce(&[&ThreadView], Vec<String>) -> T) -> T {
        work(&[], Vec::new())
    }
}
