//! Lets the wheel put blocks of the C heap down to lines of Python.

use leakgate_core::finding::Origin;
use leakgate_track::explain::python;
use leakgate_track::native;

/// Starts following the blocks of the C heap.
pub fn follow_blocks() {
    native::follow_blocks();
}

/// From now on, blocks are put down to this site.
pub fn set_site(site: u32) {
    native::set_site(site);
}

/// So many passes are over since [`follow_blocks`].
pub fn set_pass(passes: u32) {
    native::set_pass(passes);
}

/// Stops following. For each site: what it leaves in a pass, in words, bytes and blocks.
pub fn survivors() -> Vec<(u32, String, f64, f64)> {
    let origins = python::native_origins();
    native::stop();
    let row = |it: Origin| {
        (it.allocation.statement.unwrap_or(0), it.allocation.what, it.bytes, it.blocks)
    };
    origins.into_iter().map(row).collect()
}
