//! Systems on which only the Rust heap is counted.

use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::process::Command;
use std::ptr::NonNull;

use super::{LoadedFile, MallocBytes, ThreadView, Usage};

/// # Safety
/// None here. It has the signature of Linux's.
pub unsafe fn chunk_bytes(_block: *mut u8) -> usize {
    0
}

pub fn malloc_bytes() -> Option<MallocBytes> {
    None
}

pub fn has_countable_malloc() -> bool {
    false
}

pub struct Process;

impl Process {
    pub fn open() -> io::Result<Self> {
        Err(io::Error::other("they are counted on Linux only"))
    }

    pub fn usage(&self) -> io::Result<Usage> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub fn running_threads() -> Option<usize> {
    None
}

pub fn descendants() -> Option<(i64, i64)> {
    None
}

pub fn main_thread_is_busy() -> bool {
    false
}

pub fn descriptor_limit() -> i64 {
    i64::MAX
}

pub fn thread_limit() -> i64 {
    i64::MAX
}

pub fn loaded_gpu_libraries() -> Vec<&'static str> {
    Vec::new()
}

pub fn library_symbol(_library: &OsStr, _name: &CStr) -> Option<NonNull<c_void>> {
    None
}

pub fn die_with_parent(_command: &mut Command) {}

/// So nothing is recorded, and no stack is walked.
pub fn is_switched_on(_name: &CStr) -> bool {
    false
}

pub fn loaded_files() -> Vec<LoadedFile> {
    Vec::new()
}

pub fn walk_stack(_visit: &mut dyn FnMut(usize, usize) -> bool) {}

pub struct Others;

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

pub fn intercept_malloc(_listener: Option<&'static super::MallocListener>) -> bool {
    false
}

pub fn exported_symbol(_address: usize) -> Option<(String, Option<String>)> {
    None
}
