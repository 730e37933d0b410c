//! Address space for the harness and the simulator. It costs nothing until it is touched.
//!
//! The system calls are declared here, as `libcuda.so` is built from `std` alone.

// Most of it is for the simulator.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

pub(crate) use platform::*;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(leakgate_portable)
))]
mod platform {
    use std::sync::atomic::Ordering::Relaxed;

    use crate::probe::private::MAPPED_BYTES;

    unsafe extern "C" {
        fn mmap(at: u64, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> i64;
        fn munmap(at: u64, bytes: usize) -> i32;
        fn madvise(at: u64, bytes: usize, advice: i32) -> i32;
    }
    const NO_ACCESS: i32 = 0;
    const READ_WRITE: i32 = 3;
    const PRIVATE_ANONYMOUS_UNRESERVED: i32 = 0x4022;
    const FIXED: i32 = 0x10;
    const NOT_NEEDED: i32 = 4;

    /// The most that is worth asking for, for a range that will stay mostly empty.
    pub(crate) const SPARSE_BYTES_MAX: usize = 32 << 30;

    /// A new range of zeros.
    pub(crate) fn map(bytes: usize) -> Option<u64> {
        // SAFETY: a new anonymous mapping disturbs nothing.
        let address = unsafe { mmap(0, bytes, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0) };
        (address != -1).then(|| {
            MAPPED_BYTES.fetch_add(bytes as i64, Relaxed);
            address as u64
        })
    }

    /// # Safety
    /// The range is one from [`map`], which nobody uses again.
    pub(crate) unsafe fn unmap(address: u64, bytes: usize) {
        MAPPED_BYTES.fetch_sub(bytes as i64, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { munmap(address, bytes) };
    }

    /// Gives up the contents and keeps the addresses, which then fault when touched.
    ///
    /// # Safety
    /// As for [`unmap`].
    pub(crate) unsafe fn poison(address: u64, bytes: usize) {
        // SAFETY: this replaces only our own mapping.
        unsafe { mmap(address, bytes, NO_ACCESS, PRIVATE_ANONYMOUS_UNRESERVED | FIXED, -1, 0) };
    }

    /// # Safety
    /// These are whole pages from [`map`], whose contents nobody needs.
    pub(crate) unsafe fn discard(address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { madvise(address, bytes, NOT_NEEDED) };
    }
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(leakgate_portable)
)))]
mod platform {
    use std::alloc::{GlobalAlloc, Layout, System};

    pub(crate) const SPARSE_BYTES_MAX: usize = 1 << 30;
    /// With no more than `calloc`'s own alignment, the system hands out zeros without writing them.
    const ALIGNMENT: usize = 8;

    pub(crate) fn map(bytes: usize) -> Option<u64> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?;
        // SAFETY: the size is not zero.
        let address = unsafe { System.alloc_zeroed(layout) } as u64;
        (address != 0).then_some(address)
    }

    /// # Safety
    /// The range is one from [`map`], which nobody uses again.
    pub(crate) unsafe fn unmap(address: u64, bytes: usize) {
        // SAFETY: `map` made the block with this layout.
        unsafe {
            System.dealloc(address as _, Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT))
        };
    }

    /// Fills the start with bits that are not a number in any float type.
    ///
    /// # Safety
    /// As for [`unmap`].
    pub(crate) unsafe fn poison(address: u64, bytes: usize) {
        // SAFETY: this is our own block.
        unsafe { (address as *mut u8).write_bytes(0xff, bytes.min(1 << 20)) };
    }

    /// # Safety
    /// None here.
    pub(crate) unsafe fn discard(_address: u64, _bytes: usize) {}
}
