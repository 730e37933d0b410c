//! Counts the memory of `cuMemCreate`. It lives until its last release and its last unmapping, in either order.

use std::collections::BTreeMap;

use leakgate_cudasim::span;
use leakgate_journal::ResourceKind;

use crate::machine::Properties;

/// Such memory has no address of its own, so it is counted at one that nothing else can have.
const FIRST_ADDRESS: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub enum HandleEffect {
    /// Where it puts the handle, and the bytes.
    Creates(*const u64, usize, *const Properties),
    Retains(*const u64),
    Releases(u64),
    /// The address, and the handle.
    Maps(u64, u64),
    Unmaps(u64, usize),
}

/// What the counts know it by.
pub type Key = (ResourceKind, u64);

#[derive(Default)]
pub struct Handles {
    /// Each with its references: the releases that are due, and its mappings.
    live: BTreeMap<u64, (Key, usize)>,
    mappings: BTreeMap<u64, u64>,
    bytes_ever: u64,
}

impl Handles {
    pub fn create(&mut self, handle: u64, resource_kind: ResourceKind, bytes: usize) -> Key {
        let key = (resource_kind, FIRST_ADDRESS + self.bytes_ever);
        self.bytes_ever += bytes as u64;
        self.live.insert(handle, (key, 1));
        key
    }

    pub fn key_of(&self, handle: u64) -> Option<Key> {
        self.live.get(&handle).map(|&(key, _)| key)
    }

    /// One that was imported from another process is not known, and is left alone.
    pub fn retain(&mut self, handle: u64) {
        self.live.entry(handle).and_modify(|(_, references)| *references += 1);
    }

    pub fn map(&mut self, address: u64, handle: u64) {
        self.mappings.insert(address, handle);
        self.retain(handle);
    }

    /// Gives it if that was its last reference.
    pub fn release(&mut self, handle: u64) -> Option<Key> {
        let is_last = |_: &u64, (_, references): &mut (Key, usize)| {
            *references -= 1;
            *references == 0
        };
        self.live.extract_if(handle..=handle, is_last).next().map(|(_, (key, _))| key)
    }

    /// Gives those that have ended.
    pub fn unmap(&mut self, address: u64, bytes: usize) -> Vec<Key> {
        let unmapped = Vec::from_iter(self.mappings.extract_if(span(address, bytes), |_, _| true));
        unmapped.into_iter().filter_map(|(_, handle)| self.release(handle)).collect()
    }
}
