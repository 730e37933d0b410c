//! The host memory behind a simulated allocation. It costs nothing until it is touched.

pub(super) use platform::Pages;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod platform {
    use std::sync::atomic::Ordering::Relaxed;

    use crate::probe::private::MAPPED_BYTES;

    // Declared here, as the simulator keeps to `std` so that it can be built as a library alone.
    unsafe extern "C" {
        fn mmap(at: u64, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> i64;
        fn munmap(at: u64, bytes: usize) -> i32;
        safe fn getpagesize() -> i32;
    }
    const NO_ACCESS: i32 = 0;
    const READ_WRITE: i32 = 3;
    const PRIVATE_ANONYMOUS_UNRESERVED: i32 = 0x4022;
    const FIXED: i32 = 0x10;

    pub struct Pages {
        address: u64,
        bytes: usize,
    }

    impl Pages {
        pub fn new(bytes: usize) -> Option<Self> {
            let bytes = bytes.checked_next_multiple_of(getpagesize() as usize)?;
            // SAFETY: a new anonymous mapping disturbs nothing.
            let address =
                unsafe { mmap(0, bytes, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0) };
            (address != -1).then(|| {
                MAPPED_BYTES.fetch_add(bytes as i64, Relaxed);
                Self { address: address as u64, bytes }
            })
        }

        pub fn address(&self) -> u64 {
            self.address
        }

        /// Gives up the contents and keeps the addresses, which then fault when touched.
        pub fn poison(&mut self) {
            let flags = PRIVATE_ANONYMOUS_UNRESERVED | FIXED;
            // SAFETY: this replaces only our own mapping.
            unsafe { mmap(self.address, self.bytes, NO_ACCESS, flags, -1, 0) };
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            MAPPED_BYTES.fetch_sub(self.bytes as i64, Relaxed);
            // SAFETY: this is our own mapping.
            unsafe { munmap(self.address, self.bytes) };
        }
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod platform {
    use std::alloc::{GlobalAlloc, Layout, System};

    pub struct Pages {
        address: u64,
        layout: Layout,
    }

    impl Pages {
        pub fn new(bytes: usize) -> Option<Self> {
            let layout = Layout::from_size_align(bytes.max(1), 512).ok()?;
            // SAFETY: the size is not zero.
            let address = unsafe { System.alloc(layout) } as u64;
            (address != 0).then(|| Self { address, layout })
        }

        pub fn address(&self) -> u64 {
            self.address
        }

        /// Fills the start with bits that are not a number in any float type.
        pub fn poison(&mut self) {
            // SAFETY: this is our own block.
            unsafe { (self.address as *mut u8).write_bytes(0xff, self.layout.size().min(1 << 20)) };
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: this is our own block.
            unsafe { System.dealloc(self.address as *mut u8, self.layout) };
        }
    }
}
