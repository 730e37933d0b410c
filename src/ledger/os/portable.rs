//! Systems on which only the Rust heap is counted.

use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::process::Command;
use std::ptr::NonNull;

use super::{LoadedFile, MallocBytes, ThreadView, Usage};

/// # Safety
/// None here. It has the signature of Linux's.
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

pub(crate) fn descendants() -> Option<(i64, i64)> {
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

/// So nothing is recorded, and no stack is walked.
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

    pub fn pause_for<T>(
        self,
        _name: String,
        work: impl FnOnce(&[&ThreadView], Vec<String>) -> T,
    ) -> T {
        work(&[], Vec::new())
    }
}

#[cfg(feature = "__python")]
pub(crate) fn intercept_malloc(_listener: Option<&'static super::MallocListener>) -> bool {
    false
}

#[cfg(feature = "__python")]
pub(crate) fn exported_symbol(_address: usize) -> Option<(String, Option<String>)> {
    None
}
