//! Bytes read as decisions. Zero is always the simplest, and is what comes after the end.

pub(super) struct Choices<'a>(&'a [u8]);

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn are_left(&self) -> bool {
        !self.0.is_empty()
    }

    /// `bound` is from 1 to 256.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % bound)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// Mostly one of the last few.
    pub fn pick_recent<T: Clone>(&mut self, options: &[T]) -> T {
        let reach = if self.one_in(3) { options.len() } else { options.len().min(2) };
        options[options.len() - 1 - self.below(reach)].clone()
    }
}
