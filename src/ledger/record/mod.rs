//! Recording: every live block, with the stack that made it.
//!
//! It is chosen once, by the first allocation, since a block from before would be invisible to the
//! search for holders.

mod blocks;
mod pools;
mod sites;
mod trails;
mod unwind;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[cfg(feature = "full")]
pub(crate) use blocks::is_start_of_block;
pub(crate) use blocks::{Block, with_blocks_frozen};
pub(super) use blocks::{heap_block_ends, heap_block_starts};
#[cfg(feature = "full")]
pub(crate) use pools::set_trap;
pub(crate) use pools::{Usage, with_pools};
pub(crate) use sites::{Site, Space, all_sites, now, time_of_peak};
pub(crate) use trails::Trails;

use super::heap::Extra;
use super::os;
use crate::probe::lock;

/// `1` in a process's environment makes it record, and `0` keeps a test's own process from it.
pub(crate) const VARIABLE: &str = "LEAKGATE_RECORD";

static STATEMENT: AtomicU32 = AtomicU32::new(0);

pub(super) fn decide() {
    if os::is_switched_on(c"LEAKGATE_RECORD") {
        crate::probe::observe_with(pools::observe);
        Extra::Record.switch_on();
    }
}

pub(crate) fn is_on() -> bool {
    Extra::Record.is_on()
}

/// Marks what is allocated from now on with a line of a `.leak` program. 0 is none.
#[cfg(feature = "full")]
pub(crate) fn set_statement(line: u32) {
    STATEMENT.store(line, Relaxed);
}

fn statement() -> u32 {
    STATEMENT.load(Relaxed)
}
