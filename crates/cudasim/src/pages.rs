//! The host memory behind a simulated allocation. It costs nothing until it is touched.

use std::sync::{Mutex, MutexGuard, PoisonError};

use leakgate_probe::mapping;

use super::span;

/// Nothing else lies this near behind an allocation, so an access there is told as an overrun.
/// It is also a whole number of pages on any system.
pub(super) const GAP: usize = 64 << 10;
/// What `cuMemAlloc` promises, and more.
const ALIGNMENT: u64 = 512;

/// Mappings for a power of two bytes, up to a small segment's, are kept for reuse: the system
/// calls and page faults of a new one cost more than a whole tiny program.
const FREE_LISTS: usize = 22;
const SHELVED_MAX: usize = 32;
/// One that was used further is not kept, or the free lists would slowly become resident in full.
const WRITTEN_MAX: usize = 64 << 10;

/// It has a fixed size, since it is also used where the heap is being counted.
struct FreeList {
    mappings: [u64; SHELVED_MAX],
    count: usize,
}

static SPARE: [Mutex<FreeList>; FREE_LISTS] =
    [const { Mutex::new(FreeList { mappings: [0; SHELVED_MAX], count: 0 }) }; FREE_LISTS];

fn free_list(bytes: usize) -> Option<MutexGuard<'static, FreeList>> {
    let free_list = SPARE.get(bytes.ilog2() as usize).filter(|_| bytes.is_power_of_two())?;
    Some(free_list.lock().unwrap_or_else(PoisonError::into_inner))
}

/// All zero when new.
pub(super) struct Pages {
    mapping: u64,
    /// Less the gap.
    bytes: usize,
    /// From here on it is still zero.
    written: usize,
    /// It lies in an [`AddressRange`], which owns the mapping.
    is_part: bool,
}

/// Addresses that are reserved for mappings of virtual memory management.
pub struct AddressRange {
    _pages: Pages,
    pub start: u64,
    pub bytes: usize,
}

impl AddressRange {
    pub fn new(bytes: usize, alignment: usize) -> Option<Self> {
        let pages = Pages::new(bytes.checked_add(alignment)?)?;
        Some(Self {
            start: pages.address().next_multiple_of(alignment as u64),
            _pages: pages,
            bytes,
        })
    }

    /// `None` unless these are whole pages inside it.
    pub(super) fn part(&self, start: u64, bytes: usize) -> Option<Pages> {
        let is_inside =
            start >= self.start && span(start, bytes).end <= self.start + self.bytes as u64;
        (is_inside && (start | bytes as u64).is_multiple_of(GAP as u64)).then(|| Pages {
            mapping: start,
            bytes,
            written: 0,
            is_part: true,
        })
    }
}

impl Pages {
    pub fn new(bytes: usize) -> Option<Self> {
        let bytes = bytes.max(1).checked_next_multiple_of(GAP)?;
        let shelved =
            free_list(bytes).filter(|free_list| free_list.count > 0).map(|mut free_list| {
                free_list.count -= 1;
                free_list.mappings[free_list.count]
            });
        let mapping = shelved.or_else(|| mapping::map(bytes.checked_add(GAP)?))?;
        Some(Self { mapping, bytes, written: 0, is_part: false })
    }

    pub fn address(&self) -> u64 {
        self.mapping.next_multiple_of(ALIGNMENT)
    }

    pub fn is_part(&self) -> bool {
        self.is_part
    }

    pub fn is_zero_from(&self, offset: usize) -> bool {
        offset >= self.written
    }

    /// Notes that the first `bytes` may no longer be zero.
    pub fn note_written(&mut self, bytes: usize) {
        self.written = bytes.clamp(self.written, self.bytes);
    }

    /// Gives up the contents and keeps the addresses. One that holds little is left as it is, to the
    /// bounds checks.
    pub fn poison(&mut self) {
        if self.is_part {
            // SAFETY: these are whole pages of our own, and they read as zeros when next mapped.
            unsafe { mapping::discard(self.mapping, self.bytes) };
        } else if self.written > WRITTEN_MAX {
            // SAFETY: this is our own mapping, and with so much written it is never shelved.
            unsafe { mapping::poison(self.mapping, self.bytes + GAP) };
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        match free_list(self.bytes) {
            _ if self.is_part => {}
            Some(mut free_list) if free_list.count < SHELVED_MAX && self.written <= WRITTEN_MAX => {
                // Or what a racing read sees would depend on the programs that ran before.
                // SAFETY: this is our own mapping, and it was not poisoned.
                unsafe { (self.address() as *mut u8).write_bytes(0, self.written) };
                let top = free_list.count;
                free_list.mappings[top] = self.mapping;
                free_list.count += 1;
            }
            // SAFETY: this is our own mapping.
            _ => unsafe { mapping::unmap(self.mapping, self.bytes + GAP) },
        }
    }
}
