//! The tracker: every live allocation, with the stack that made it.
//!
//! A check tracks for as long as it runs. The search for holders needs the Rust heap's earlier blocks
//! too, and so a process that records from its first allocation.

mod blocks;
mod fork;
pub(crate) mod peak;
mod ranges;
pub mod sampling;
mod site_history;
mod sites;

use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub use blocks::{RecordedBlock, is_start_of_block, site_at, with_blocks_frozen};
pub(crate) use blocks::{
    Taken, block_ends, block_starts, clear_new, put_back, resized_bytes, take_block,
};
use leakgate_probe::lock;
use leakgate_probe::private::untracked;
pub use ranges::{Usage, set_trap, with_ranges};
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
pub(crate) use ranges::{handle_ends, handle_starts, map, unmap};
pub use site_history::{SiteHistory, SiteRise};
pub(crate) use sites::SMALL_OBJECT_MAX;
pub use sites::{AllocationSite, Space, all_sites, limit_sites, now, time_of_peak};

use super::heap::Extra;
use super::os;

/// `1` in a process's environment makes it record from its start, and `0` keeps it from tracking at all.
pub const VARIABLE: &str = "LEAKGATE_RECORD";

static STATEMENT: AtomicU32 = AtomicU32::new(0);
static IS_FROM_START: AtomicBool = AtomicBool::new(false);
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static IS_INTERCEPTING: AtomicBool = AtomicBool::new(false);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static SKIPS_STACKS: AtomicBool = AtomicBool::new(false);
static KEEPS_HOOKS: AtomicBool = AtomicBool::new(false);

pub(super) fn decide() {
    if os::is_switched_on(c"LEAKGATE_RECORD") {
        leakgate_probe::observe_with(ranges::observe);
        fork::register_handlers();
        IS_FROM_START.store(true, Relaxed);
        Extra::Record.switch_on();
    }
}

/// False if the user has switched tracking off.
pub fn is_wanted() -> bool {
    untracked(|| std::env::var_os(VARIABLE).is_none_or(|value| value != "0"))
}

/// Whether the process has recorded the Rust heap and the pools from its start.
#[inline]
pub fn is_on() -> bool {
    IS_FROM_START.load(Relaxed)
}

#[inline]
pub(crate) fn is_intercepting() -> bool {
    IS_INTERCEPTING.load(Relaxed)
}

#[inline]
fn takes_new_blocks(space: Space) -> bool {
    !IS_PAUSED.load(Relaxed) || space.is_recorded_from_start()
}

fn stop_in_child(is_table_locked: bool) {
    if sampling::is_on() && !is_table_locked {
        return sampling::go_on_in_child();
    }
    sampling::stop();
    if is_table_locked {
        IS_FROM_START.store(false, Relaxed);
    }
    if !is_on() {
        Extra::Record.switch_off();
    }
}

/// Tracks `malloc`, `mmap`, threads and descriptors, for as long as it lives.
pub struct Tracking {
    process: u32,
}

impl Tracking {
    /// `None` if this system has no hooks, or another is running.
    pub fn start() -> Option<Self> {
        if IS_TAKEN.swap(true, Relaxed) {
            return None;
        }
        let tracking = Self { process: std::process::id() };
        fork::register_handlers();
        untracked(forget_temporary);
        IS_PAUSED.store(false, Relaxed);
        IS_INTERCEPTING.store(untracked(os::intercept), Relaxed);
        is_intercepting().then_some(tracking)
    }

    /// For a screening, which asks only how much survives. Patching every library takes far longer
    /// than that does, so the hooks stay in from now on, and pass calls on while nothing tracks.
    pub fn without_stacks() -> Option<Self> {
        let tracking = Self::start()?;
        KEEPS_HOOKS.store(true, Relaxed);
        SKIPS_STACKS.store(true, Relaxed);
        Some(tracking)
    }

    /// What survives from [`Self::without_stacks`] in Python's allocator, in `malloc` and in mappings:
    /// its bytes, its blocks, and how many blocks from before have been freed there.
    pub fn survivors(&self) -> [[i64; 3]; 3] {
        // A call may have loaded a library.
        untracked(os::intercept);
        let (sites, older) = (untracked(sites::stackless), blocks::older_freed());
        [Space::Python { is_object: true }, Space::Malloc, Space::Mapped].map(|space| {
            let alike = sites.iter().filter(|it| discriminant(&it.space) == discriminant(&space));
            let [bytes, blocks] =
                [0, 1].map(|unit| alike.clone().map(|it| it.live()[unit] as i64).sum());
            [bytes, blocks, space.heap().map_or(0, |heap| older[heap][1])]
        })
    }

    /// Tracks the Rust heap too, if the process does not record it anyway.
    pub fn with_rust_heap(self) -> Self {
        Extra::Record.switch_on();
        self
    }

    /// From now on it only sees blocks end.
    pub fn pause(&self) {
        IS_PAUSED.store(true, Relaxed);
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return;
        }
        IS_INTERCEPTING.store(false, Relaxed);
        SKIPS_STACKS.store(false, Relaxed);
        peak::follow(false);
        if !is_on() {
            Extra::Record.switch_off();
        }
        untracked(|| {
            if !KEEPS_HOOKS.load(Relaxed) {
                os::restore();
            }
            forget_temporary();
        });
        IS_TAKEN.store(false, Relaxed);
    }
}

fn forget_temporary() {
    blocks::forget(|space| !space.is_recorded_from_start());
    with_ranges(|ranges| ranges.forget(|space| !space.is_recorded_from_start()));
}

/// In no order. `visit` must neither make nor free a tracked block.
pub fn for_each_block(mut visit: impl FnMut(RecordedBlock)) {
    untracked(|| blocks::for_each(&mut visit));
    with_ranges(|ranges| ranges.all().for_each(visit));
}

/// Marks what is allocated from now on with a line of a `.leak` program. 0 is none.
pub fn set_statement(line: u32) {
    STATEMENT.store(line, Relaxed);
}

fn statement() -> u32 {
    STATEMENT.load(Relaxed)
}
