//! An ordered map for blocks, most of which go before the next one comes.

use std::collections::BTreeMap;

pub struct AddressMap<V> {
    /// Out of the tree, where it could split a node and merge it again each time. Its address is
    /// inverted, so that the search for holders does not take the map's owner for the block's.
    latest: Option<(u64, V)>,
    earlier: BTreeMap<u64, V>,
}

impl<V> Default for AddressMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> AddressMap<V> {
    pub const fn new() -> Self {
        Self { latest: None, earlier: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.earlier.len() + usize::from(self.latest.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `address` has no entry yet. Gives the entry that was the latest until now.
    #[inline]
    pub fn insert(&mut self, address: u64, value: V) -> Option<&V> {
        let (inverted, value) = self.latest.replace((!address, value))?;
        Some(self.earlier.entry(!inverted).insert_entry(value).into_mut())
    }

    #[inline]
    pub fn remove(&mut self, address: u64) -> Option<V> {
        match self.latest.take_if(|(inverted, _)| !*inverted == address) {
            Some((_, value)) => Some(value),
            None => self.earlier.remove(&address),
        }
    }

    /// Takes the entry that was inserted last, if it is still there and `is_wanted`.
    #[inline]
    pub fn take_latest_if(&mut self, is_wanted: impl FnOnce(&V) -> bool) -> Option<V> {
        self.latest.take_if(|(_, value)| is_wanted(value)).map(|(_, value)| value)
    }

    pub fn get(&self, address: u64) -> Option<&V> {
        match self.latest() {
            Some((at, value)) if at == address => Some(value),
            _ => self.earlier.get(&address),
        }
    }

    #[inline]
    pub fn last_before(&self, limit: u64) -> Option<(u64, &V)> {
        let earlier = match self.earlier.last_key_value() {
            Some((&at, _)) if at >= limit => self.earlier.range(..limit).next_back(),
            last => last,
        };
        match (earlier.map(|(&at, value)| (at, value)), self.latest().filter(|it| it.0 < limit)) {
            (Some(earlier), Some(latest)) if earlier.0 > latest.0 => Some(earlier),
            (earlier, latest) => latest.or(earlier),
        }
    }

    /// In no order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.earlier.values().chain(self.latest().map(|(_, value)| value))
    }

    /// The entry that was inserted last, unless it has been removed.
    #[inline]
    pub fn latest(&self) -> Option<(u64, &V)> {
        self.latest.as_ref().map(|(inverted, value)| (!inverted, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_tree_does() {
        let (mut map, mut tree) = (AddressMap::new(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..10_000 {
            let [changed, asked] = [(); 2].map(|()| random.u64(..12));
            assert_eq!(map.remove(changed), tree.remove(&changed));
            if random.bool() {
                map.insert(changed, step);
                tree.insert(changed, step);
            }
            let before = tree.range(..asked).next_back().map(|(&at, value)| (at, value));
            assert_eq!((map.get(asked), map.last_before(asked)), (tree.get(&asked), before));
            assert_eq!((map.len(), map.values().count()), (tree.len(), tree.len()));
        }
    }
}
