//! Systems on which only the Rust heap is counted.

use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::process::Command;
use std::ptr::NonNull;

use super::{LoadedFile, MallocBytes, Region, Symbol, ThreadView, Usage};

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

pub fn descendants() -> Option<Vec<u32>> {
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
        _files: &[LoadedFile],
        work: impl FnOnce(&[&ThreadView], Vec<String>) -> T,
    ) -> T {
        work(&[], Vec::new())
    }
}

pub fn intercept() -> bool {
    false
}

pub fn restore() {}

pub fn is_loader_locked() -> bool {
    false
}

pub fn has_thread_locals() -> bool {
    true
}

pub fn forget_entering_threads() {}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub fn global_address(_name: &CStr) -> Option<usize> {
    None
}

pub fn global_symbol(_name: &CStr) -> Option<Symbol> {
    None
}

pub fn file_at(_address: usize) -> Option<LoadedFile> {
    None
}

pub fn thread_id() -> u32 {
    0
}

pub fn is_open(_descriptor: usize) -> bool {
    false
}

pub fn at_fork(_before: extern "C" fn(), _in_parent: extern "C" fn(), _in_child: extern "C" fn()) {}

pub fn at_exit(_handler: fn() -> Option<i32>) {}

pub fn data_bytes(_process: u32) -> i64 {
    0
}

pub fn available_memory() -> Option<i64> {
    None
}

pub fn resident_bytes_in(_range: std::ops::Range<usize>) -> i64 {
    0
}

pub fn private_and_data_bytes(_process: u32, _except: usize) -> Option<(i64, i64)> {
    None
}

pub fn trim_malloc() {}

pub fn partly_filled_bytes() -> i64 {
    0
}

pub struct ProcessMemory;

impl ProcessMemory {
    pub fn of(_process: u32, _except: std::ops::Range<usize>) -> Self {
        Self
    }

    pub fn own() -> Self {
        Self
    }

    pub fn regions(&self) -> &[Region] {
        &[]
    }

    pub fn scan(&self, _visit: impl FnMut(&[usize]) -> bool) -> bool {
        false
    }

    pub fn read(&self, _address: usize, _words: &mut [usize]) -> bool {
        false
    }

    pub fn chunk_bytes(&self, _pointer: usize, _most: usize) -> Option<usize> {
        None
    }
}

pub fn has_children() -> bool {
    false
}
