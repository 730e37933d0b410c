//! Systems on which only the Rust heap is counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::process::Command;

use super::{MallocBytes, Usage};

pub(crate) fn reserve_private_range() -> (usize, usize) {
    let reserve = |length: usize| {
        let layout = Layout::from_size_align(length, 4096).ok()?;
        // SAFETY: the size is not zero.
        let start = unsafe { System.alloc(layout) } as usize;
        (start != 0).then_some((start, length))
    };
    (24..=30).rev().find_map(|power| reserve(1 << power)).unwrap_or((0, 0))
}

pub(crate) unsafe fn discard_pages(_start: *mut u8, _bytes: usize) {}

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

pub(crate) fn die_with_parent(_command: &mut Command) {}
