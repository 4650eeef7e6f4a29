//! The tokens that were given up before they expired.

use std::collections::BTreeSet;

use brine_protocol::{Timestamp, TokenId};
use serde::Serialize;

const MAX_LOGOUTS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Logouts {
    by_expiry: BTreeSet<(Timestamp, TokenId)>,
    /// The latest expiry among those that were forgotten. No token that expires by then is
    /// honoured, so neither a wrong clock nor the limit can bring one back.
    forgotten_until: Option<Timestamp>,
}

impl Logouts {
    pub fn holds(&self, token: TokenId, expires: Timestamp) -> bool {
        Some(expires) <= self.forgotten_until || self.by_expiry.contains(&(expires, token))
    }

    pub(crate) fn add(&mut self, token: TokenId, expires: Timestamp, now: Timestamp) {
        self.by_expiry.insert((expires, token));
        while let Some(&(first, _)) = self.by_expiry.first()
            && (first < now || self.by_expiry.len() > MAX_LOGOUTS)
        {
            self.by_expiry.pop_first();
            self.forgotten_until = self.forgotten_until.max(Some(first));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_ahead_brings_no_token_back() {
        let (at, mut logouts) = (Timestamp::from_micros, Logouts::default());
        let [early, late, live] = [1, 2, 3].map(|n| TokenId([n; 16]));
        logouts.add(early, at(10), at(0));
        assert!(logouts.holds(early, at(10)) && !logouts.holds(live, at(10)));
        logouts.add(late, at(20), at(1000));
        assert!(logouts.by_expiry.is_empty());
        assert!(logouts.holds(early, at(10)) && logouts.holds(late, at(20)));
        assert!(!logouts.holds(live, at(21)));
    }
}
