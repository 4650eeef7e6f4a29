//! One order of decisions for a record, although two masters may both believe that they drive it.
//!
//! A driver takes a ballot above all that it has seen, and writes a claim. After each write has
//! reached a majority, it reads from a majority, and stops if it finds a higher ballot. Of two that
//! write and then read, one sees the other. So a new driver finds every entry that an earlier one
//! may have acted on, and goes on from the highest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A count, and a number that only one run of one master has.
pub type Ballot = (u64, u64);

/// Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogEntry {
    pub ballot: Ballot,
    /// Its place in the log, from 1. A claim has 0.
    pub place: u64,
    /// The ballot of the entry before it.
    pub after: Ballot,
    #[serde(with = "serde_bytes")]
    pub decisions: Vec<u8>,
}

/// The entries of one record that a master has read, in any order.
#[derive(Debug, Default)]
pub struct Log {
    entries: BTreeMap<(Ballot, u64), LogEntry>,
    highest: Ballot,
}

impl Log {
    pub fn add(&mut self, entry: LogEntry) {
        self.highest = self.highest.max(entry.ballot);
        if entry.place > 0 {
            self.entries.insert((entry.ballot, entry.place), entry);
        }
    }

    pub fn highest(&self) -> Ballot {
        self.highest
    }

    pub fn claim(&self, driver: u64) -> LogEntry {
        LogEntry {
            ballot: (self.highest.0.saturating_add(1), driver),
            place: 0,
            after: Ballot::default(),
            decisions: Vec::new(),
        }
    }

    /// The highest entry of which none before it is missing, after those. An entry with a gap before
    /// it was never acted on, as a driver first has a majority store all that it builds on.
    pub fn chain(&self) -> Vec<&LogEntry> {
        let back_from = |tip| {
            let before = |entry: &&LogEntry| self.entries.get(&(entry.after, entry.place - 1));
            let mut chain = Vec::from_iter(std::iter::successors(Some(tip), before));
            chain.reverse();
            (chain[0].place == 1).then_some(chain)
        };
        self.entries
            .values()
            .rev()
            .find_map(back_from)
            .unwrap_or_default()
    }

    /// Lets go of the entries. A driver needs only to know of a higher ballot.
    pub fn forget_entries(&mut self) {
        self.entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain_of(entries: &[(u64, u64, u64)]) -> Vec<(u64, u64)> {
        let mut log = Log::default();
        for &(ballot, place, after) in entries {
            log.add(LogEntry {
                ballot: (ballot, 0),
                place,
                after: (after, 0),
                decisions: Vec::new(),
            });
        }
        log.chain()
            .iter()
            .map(|entry| (entry.ballot.0, entry.place))
            .collect()
    }

    #[test]
    fn what_a_deposed_driver_wrote_too_late_is_left_out() {
        let entries = [
            (1, 1, 0),
            (2, 0, 0),
            (2, 2, 1),
            (1, 2, 1),
            (1, 3, 1),
            (3, 0, 0),
        ];
        assert_eq!(chain_of(&entries), [(1, 1), (2, 2)]);
    }

    #[test]
    fn an_entry_after_a_gap_is_left_out() {
        assert_eq!(chain_of(&[(1, 1, 0), (2, 3, 1)]), [(1, 1)]);
        assert_eq!(chain_of(&[(2, 3, 1)]), []);
    }
}
