//! Recording: every live block, with the stack that made it.
//!
//! It is chosen once, by the first allocation, since a block from before would be invisible to the
//! search for holders.

mod blocks;
mod pools;
mod site_history;
mod sites;
mod unwind;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use blocks::is_start_of_block;
pub use blocks::{RecordedBlock, with_blocks_frozen};
pub(super) use blocks::{heap_block_ends, heap_block_starts};
use leakgate_probe::lock;
pub use pools::set_trap;
pub use pools::{Usage, with_pools};
pub use site_history::SiteHistory;
pub use sites::{AllocationSite, Space, all_sites, now, time_of_peak};

use super::heap::Extra;
use super::os;

/// `1` in a process's environment makes it record, and `0` keeps a test's own process from it.
pub const VARIABLE: &str = "LEAKGATE_RECORD";

static STATEMENT: AtomicU32 = AtomicU32::new(0);

pub(super) fn decide() {
    if os::is_switched_on(c"LEAKGATE_RECORD") {
        leakgate_probe::observe_with(pools::observe);
        Extra::Record.switch_on();
    }
}

pub fn is_on() -> bool {
    Extra::Record.is_on()
}

/// Marks what is allocated from now on with a line of a `.leak` program. 0 is none.
pub fn set_statement(line: u32) {
    STATEMENT.store(line, Relaxed);
}

fn statement() -> u32 {
    STATEMENT.load(Relaxed)
}
