//! Counts what the process holds, from outside the code under test, and finds who holds it.

mod block_watch;
mod c_heap;
mod counters;
mod driver_library;
pub mod explain;
mod heap;
mod interpreter;
mod os;
pub mod python;
pub mod record;
mod sampler;
mod screen;
mod thread_counters;
mod unwind;

pub use block_watch::BlockWatch;
pub use c_heap::prepare_child;
pub use counters::*;
pub use driver_library::{LIBRARY_VARIABLE, attach_to_driver_library};
pub use heap::{Heap, HeapPeak, poison_freed_blocks};
pub use interpreter::InterpreterCounts;
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
pub use os::{
    Call, Export, available_memory, children_of, field, file_at, intercept_past_exports,
    malloc_bytes, page_bytes, resident_bytes_in, stat_field,
};
pub use os::{
    LoadedFile, Others, ProcessMemory, ThreadView, at_exit, loaded_files, main_thread_is_busy,
};
pub use sampler::{Resident, ResidentGrowth, Rise, Sampler, Series, Verdict, Worker};
pub use screen::Screen;
