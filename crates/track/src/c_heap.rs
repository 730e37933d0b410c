//! The C heap: what `malloc` has given out, less the part that holds the Rust heap.

use std::hint::black_box;
use std::process::Command;

use super::heap::Extra;
use super::os::{self, MallocBytes};
use super::thread_counters::{self, Field};

pub(super) const TUNABLES: &str = "GLIBC_TUNABLES";
/// glibc counts the chunks in a thread's cache as in use, so only this makes the count exact.
pub(super) const NO_THREAD_CACHE: &str = "glibc.malloc.tcache_count=0";

/// Sets up a child process so that its C heap can be counted exactly, and it ends with its parent.
pub fn prepare_child(command: &mut Command) {
    let tunables = match std::env::var(TUNABLES) {
        Ok(theirs) if !theirs.is_empty() => format!("{theirs}:{NO_THREAD_CACHE}"),
        _ => NO_THREAD_CACHE.to_owned(),
    };
    command.env(TUNABLES, tunables);
    os::die_with_parent(command);
}

/// How the Rust heap shows in `malloc`'s figures.
#[derive(Clone, Copy, PartialEq)]
enum RustShare {
    /// As chunks whose sizes `Heap` counts.
    Chunks,
    /// Through a wrapped allocator, with an overhead that can only be estimated.
    Estimated,
    /// Not at all: the wrapped allocator has memory of its own.
    Apart,
}

#[derive(Clone, Copy)]
pub(super) struct CHeap {
    rust_share: RustShare,
    /// Stands for the chunks from before they were counted. It shifts the level, never a rise.
    uncounted: i64,
}

impl CHeap {
    /// Must be called where allocations are counted, as it tries the global allocator.
    pub fn open() -> Option<Self> {
        const TRIAL_BYTES: usize = 1 << 20;
        if !os::has_countable_malloc() {
            return None;
        }
        Extra::Chunks.switch_on();
        let (chunks, before) =
            (thread_counters::total(Field::ChunkBytesAllocated), os::malloc_bytes()?);
        let trial = black_box(Vec::<u8>::with_capacity(TRIAL_BYTES));
        let rust_share = if thread_counters::total(Field::ChunkBytesAllocated) != chunks {
            RustShare::Chunks
        } else if os::malloc_bytes()?.in_use - before.in_use >= TRIAL_BYTES as i64 / 2 {
            RustShare::Estimated
        } else {
            RustShare::Apart
        };
        drop(trial);
        let counted = thread_counters::total(Field::ChunkBytesAllocated)
            - thread_counters::total(Field::ChunkBytesFreed);
        Some(Self { rust_share, uncounted: estimated_rust_share() - counted })
    }

    pub fn is_exact(&self) -> bool {
        let tunables = std::env::var(TUNABLES).unwrap_or_default();
        let last_setting = tunables.rsplit(':').find(|setting| setting.contains("tcache_count"));
        self.rust_share != RustShare::Estimated && last_setting == Some(NO_THREAD_CACHE)
    }

    /// The C heap's bytes, and the figures of `malloc` that they came from.
    pub fn read(&self) -> Option<(i64, MallocBytes)> {
        // In this order, a block that another thread handles meanwhile can only raise the result.
        let chunks_allocated = thread_counters::total(Field::ChunkBytesAllocated);
        let malloc = os::malloc_bytes()?;
        let rust = match self.rust_share {
            RustShare::Chunks => {
                chunks_allocated - thread_counters::total(Field::ChunkBytesFreed) + self.uncounted
            }
            RustShare::Estimated => estimated_rust_share(),
            RustShare::Apart => 0,
        };
        Some((malloc.in_use - rust, malloc))
    }
}

fn estimated_rust_share() -> i64 {
    const CHUNK_OVERHEAD: i64 = 16;
    let (bytes, blocks) = thread_counters::live();
    bytes + CHUNK_OVERHEAD * blocks
}
