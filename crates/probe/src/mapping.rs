//! Address space for the harness and the simulator. It costs nothing until it is touched.

pub use platform::*;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(leakgate_portable)
))]
mod platform {
    use std::sync::atomic::Ordering::Relaxed;

    use libc::*;

    use crate::private::{MAPPED_BYTES, untracked};

    const UNRESERVED: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

    /// The most that is worth asking for, for a range that will stay mostly empty.
    pub const SPARSE_BYTES_MAX: usize = 32 << 30;

    /// A new range of zeros.
    pub fn map(bytes: usize) -> Option<u64> {
        // SAFETY: a new anonymous mapping disturbs nothing.
        let address = untracked(|| unsafe {
            mmap(std::ptr::null_mut(), bytes, PROT_READ | PROT_WRITE, UNRESERVED, -1, 0)
        });
        (address != MAP_FAILED).then(|| {
            MAPPED_BYTES.fetch_add(bytes as i64, Relaxed);
            address as u64
        })
    }

    /// # Safety
    /// The range is one from [`map`], which nobody uses again.
    pub unsafe fn unmap(address: u64, bytes: usize) {
        MAPPED_BYTES.fetch_sub(bytes as i64, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { munmap(address as _, bytes) };
    }

    /// Gives up the contents and keeps the addresses, which then fault when touched.
    ///
    /// # Safety
    /// As for [`unmap`].
    pub unsafe fn poison(address: u64, bytes: usize) {
        // SAFETY: this replaces only our own mapping.
        untracked(|| unsafe {
            mmap(address as _, bytes, PROT_NONE, UNRESERVED | MAP_FIXED, -1, 0)
        });
    }

    /// # Safety
    /// These are whole pages from [`map`], whose contents nobody needs.
    pub unsafe fn discard(address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { madvise(address as _, bytes, MADV_DONTNEED) };
    }
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(leakgate_portable)
)))]
mod platform {
    use std::alloc::{GlobalAlloc, Layout, System};

    pub const SPARSE_BYTES_MAX: usize = 1 << 30;
    /// With no more than `calloc`'s own alignment, the system hands out zeros without writing them.
    const ALIGNMENT: usize = 8;

    pub fn map(bytes: usize) -> Option<u64> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?;
        // SAFETY: the size is not zero.
        let address = unsafe { System.alloc_zeroed(layout) } as u64;
        (address != 0).then_some(address)
    }

    /// # Safety
    /// The range is one from [`map`], which nobody uses again.
    pub unsafe fn unmap(address: u64, bytes: usize) {
        // SAFETY: `map` made the block with this layout.
        unsafe {
            System.dealloc(address as _, Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT))
        };
    }

    /// Fills the start with bits that are not a number in any float type.
    ///
    /// # Safety
    /// As for [`unmap`].
    pub unsafe fn poison(address: u64, bytes: usize) {
        // SAFETY: this is our own block.
        unsafe { (address as *mut u8).write_bytes(0xff, bytes.min(1 << 20)) };
    }

    /// # Safety
    /// None here.
    pub unsafe fn discard(_address: u64, _bytes: usize) {}
}
