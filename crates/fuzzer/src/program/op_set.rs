//! A set of operations, with room for as many as the table has.

use serde::{Deserialize, Serialize};

use super::Op;

const WORDS: usize = Op::ALL.len().div_ceil(64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpSet([u64; WORDS]);

impl OpSet {
    pub const ALL: Self = {
        let (mut all, mut index) = (Self([0; WORDS]), 0);
        while index < Op::ALL.len() {
            all.insert(Op::ALL[index]);
            index += 1;
        }
        all
    };

    pub const fn insert(&mut self, op: Op) {
        self.0[op as usize / 64] |= 1 << (op as usize % 64);
    }

    pub fn contains(self, op: Op) -> bool {
        self.0[op as usize / 64] & 1 << (op as usize % 64) != 0
    }

    /// In the order of the table.
    pub fn iter(self) -> impl Iterator<Item = Op> {
        Op::ALL.iter().copied().filter(move |&op| self.contains(op))
    }

    pub fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl FromIterator<Op> for OpSet {
    fn from_iter<I: IntoIterator<Item = Op>>(ops: I) -> Self {
        let mut set = Self::default();
        ops.into_iter().for_each(|op| set.insert(op));
        set
    }
}
