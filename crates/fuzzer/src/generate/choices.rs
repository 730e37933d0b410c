//! Bytes read as decisions.

use std::hash::BuildHasher;

use fastrand::Rng;
use rustc_hash::FxBuildHasher;

/// The input has a chunk of this many bytes for the program as a whole, and then one for each top-level
/// statement. So a change to one chunk leaves the statements before it as they were, and most after it.
pub(super) const CHUNK_BYTES: usize = 48;

pub(super) struct Choices<'a> {
    bytes: &'a [u8],
    /// It takes over where the bytes end.
    rest: Rng,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, rest: Rng::with_seed(FxBuildHasher.hash_one(bytes)) }
    }

    /// `bound` is from 1 to 256.
    pub fn below(&mut self, bound: usize) -> usize {
        let byte = self.bytes.split_off_first().copied().unwrap_or_else(|| self.rest.u8(..));
        usize::from(byte) % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// Mostly one of the last few.
    pub fn pick_recent<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.recent(options.len())].clone()
    }

    /// The same as an index.
    pub fn recent(&mut self, count: usize) -> usize {
        let reach = if self.one_in(3) { count } else { count.min(2) };
        count - 1 - self.below(reach)
    }
}
