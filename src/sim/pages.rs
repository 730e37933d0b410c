//! The host memory behind a simulated allocation. It costs nothing until it is touched.

pub(super) use platform::Pages;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod platform {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Mutex, MutexGuard, PoisonError};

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

    /// Mappings of a power of two bytes, up to a small segment's, are kept for reuse: the system
    /// calls and page faults of a new one cost more than a whole tiny program.
    const SHELVES: usize = 22;
    const SHELVED_MAX: usize = 32;
    /// One that was used further is not kept, or the shelves would slowly become resident in full.
    const WRITTEN_MAX: usize = 64 << 10;

    /// It has a fixed size, since it is also used where the heap is being counted.
    struct Shelf {
        addresses: [u64; SHELVED_MAX],
        count: usize,
    }

    static SPARE: [Mutex<Shelf>; SHELVES] =
        [const { Mutex::new(Shelf { addresses: [0; SHELVED_MAX], count: 0 }) }; SHELVES];

    fn shelf(bytes: usize) -> Option<MutexGuard<'static, Shelf>> {
        let shelf = SPARE.get(bytes.ilog2() as usize).filter(|_| bytes.is_power_of_two())?;
        Some(shelf.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// All zero when new.
    pub struct Pages {
        address: u64,
        bytes: usize,
        /// From here on it is still zero.
        written: usize,
    }

    impl Pages {
        pub fn new(bytes: usize) -> Option<Self> {
            let bytes = bytes.max(1).checked_next_multiple_of(getpagesize() as usize)?;
            if let Some(mut shelf) = shelf(bytes).filter(|shelf| shelf.count > 0) {
                shelf.count -= 1;
                return Some(Self { address: shelf.addresses[shelf.count], bytes, written: 0 });
            }
            // SAFETY: a new anonymous mapping disturbs nothing.
            let address =
                unsafe { mmap(0, bytes, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0) };
            (address != -1).then(|| {
                MAPPED_BYTES.fetch_add(bytes as i64, Relaxed);
                Self { address: address as u64, bytes, written: 0 }
            })
        }

        pub fn address(&self) -> u64 {
            self.address
        }

        /// Notes that the first `bytes` may no longer be zero.
        pub fn note_written(&mut self, bytes: usize) {
            self.written = bytes.clamp(self.written, self.bytes);
        }

        /// Gives up the contents and keeps the addresses, which then fault when touched. One that
        /// can be reused is left as it is, to the bounds checks.
        pub fn poison(&mut self) {
            if shelf(self.bytes).is_none() {
                let flags = PRIVATE_ANONYMOUS_UNRESERVED | FIXED;
                // SAFETY: this replaces only our own mapping.
                unsafe { mmap(self.address, self.bytes, NO_ACCESS, flags, -1, 0) };
            }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            let has_room = |shelf: &MutexGuard<Shelf>| shelf.count < SHELVED_MAX;
            if let Some(mut shelf) =
                shelf(self.bytes).filter(has_room).filter(|_| self.written <= WRITTEN_MAX)
            {
                // Or what a racing read sees would depend on the programs that ran before.
                // SAFETY: this is our own mapping, and one of this size is never poisoned.
                unsafe { (self.address as *mut u8).write_bytes(0, self.written) };
                let top = shelf.count;
                shelf.addresses[top] = self.address;
                shelf.count += 1;
                return;
            }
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

        pub fn note_written(&mut self, _bytes: usize) {}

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
