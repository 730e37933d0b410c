//! How much of the host's heap a subject may have in use between two statements.
//!
//! Beside the tensors on the CPU it has handles, nodes and tables, whose sizes are its own affair. So the
//! bound allows each several times what the engine takes, and sees only what is large beside that.

use super::Model;
use super::store::Object;
use crate::program::Device;

/// The first nodes of the allocators' tables.
const START_BYTES: u64 = 12 << 10;
/// For each live handle, storage and node.
const OBJECT_BYTES: u64 = 1024;
/// For each thread of a loader, and each batch that is on order.
const WORKER_BYTES: u64 = 2048;
/// What may stay in tables and free lists for each storage, and each argument, that there has ever been.
pub(super) const STORAGE_TRACE_BYTES: u64 = 256;
pub(super) const ARGUMENT_TRACE_BYTES: u64 = 64;
const HOOK_BYTES: u64 = 512;

impl Model {
    /// What is allowed beside the tensors' own bytes, less what loaders add. It is quick to work out.
    pub fn host_overhead_allowed(&self) -> u64 {
        let footprint = self.footprint();
        let objects = footprint.handles + footprint.storages + footprint.nodes;
        START_BYTES + OBJECT_BYTES * objects + HOOK_BYTES * self.hooks_made + self.host_overhead
    }

    /// `None` where [`Self::bytes_allowed`] gives none.
    pub fn host_bytes_allowed(&self) -> Option<u64> {
        let loaders = self.store.objects.iter().map(|(_, object)| match object {
            Object::Loader(loader) | Object::Iterator(loader) => loader.threads_and_orders(),
            _ => 0,
        });
        let tensors = self.bytes_allowed(|device| device == Device::Cpu)?;
        Some(tensors + self.host_overhead_allowed() + WORKER_BYTES * loaders.sum::<u64>())
    }
}
