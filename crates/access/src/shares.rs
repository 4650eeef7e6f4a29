//! Something limited, such as connections, of which no one party can take all.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use brine_protocol::share::has_share;
use parking_lot::Mutex;

/// Gives each party what [`has_share`] allows.
pub struct Shares<K>(Arc<Mutex<Holdings<K>>>);

struct Holdings<K> {
    capacity: usize,
    total: usize,
    by_party: HashMap<K, usize>,
}

/// An amount that one party holds, until this is dropped.
pub struct Share<K: Clone + Eq + Hash> {
    holdings: Arc<Mutex<Holdings<K>>>,
    party: K,
    amount: usize,
}

impl<K: Clone + Eq + Hash> Shares<K> {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Holdings {
            capacity,
            total: 0,
            by_party: HashMap::new(),
        })))
    }

    /// An amount of one, unless the party has its share already.
    pub fn take(&self, party: K) -> Option<Share<K>> {
        let mut share = Share {
            holdings: self.0.clone(),
            party,
            amount: 0,
        };
        share.resize(1).then_some(share)
    }
}

impl<K: Clone + Eq + Hash> Share<K> {
    /// Returns false, and changes nothing, if that would be more than the party's share.
    pub fn resize(&mut self, amount: usize) -> bool {
        let holdings = &mut *self.holdings.lock();
        let own = holdings.by_party.get(&self.party).unwrap_or(&0) - self.amount + amount;
        let total = holdings.total - self.amount + amount;
        if amount > self.amount && !has_share(own - 1, total - 1, holdings.capacity) {
            return false;
        }
        (self.amount, holdings.total) = (amount, total);
        match own {
            0 => holdings.by_party.remove(&self.party),
            _ => holdings.by_party.insert(self.party.clone(), own),
        };
        true
    }
}

impl<K: Clone + Eq + Hash> Drop for Share<K> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_party_leaves_room_for_another_and_gives_back_what_it_drops() {
        let shares = Shares::new(100);
        let greedy: Vec<_> = std::iter::from_fn(|| shares.take("greedy")).collect();
        assert_eq!(greedy.len(), 75);
        let mut other = shares.take("other").unwrap();
        assert!(other.resize(19) && !other.resize(20));
        drop(greedy);
        assert!(other.resize(75) && !other.resize(76));
        drop(other);
        assert!(shares.0.lock().by_party.is_empty());
    }
}
