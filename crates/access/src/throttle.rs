//! Limits how often each of many parties may do something.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// The most parties whose used turns are remembered. While there are this many, new ones must wait.
const MAX_PARTIES: usize = 100_000;

/// Each party has `burst` turns, and gets one back in each `period`.
#[derive(Debug)]
pub struct Throttle<K> {
    burst: u32,
    period: Duration,
    /// When each party will have all its turns again.
    rested_at: HashMap<K, Instant>,
    swept_at: Option<Instant>,
}

impl<K: Eq + Hash> Throttle<K> {
    pub fn new(burst: u32, period: Duration) -> Self {
        Self {
            burst,
            period,
            rested_at: HashMap::new(),
            swept_at: None,
        }
    }

    /// Takes a turn, or says how long it is until the next.
    pub fn take(&mut self, party: K, now: Instant) -> Result<(), Duration> {
        let sweep_every = self.period * self.burst;
        if self.swept_at.is_none_or(|then| now >= then + sweep_every) {
            self.rested_at.retain(|_, rested_at| *rested_at > now);
            self.swept_at = Some(now);
        }
        if self.rested_at.len() >= MAX_PARTIES && !self.rested_at.contains_key(&party) {
            return Err(sweep_every);
        }
        let rested_at = self.rested_at.entry(party).or_insert(now);
        let next = now.max(*rested_at) + self.period;
        match (next - now).saturating_sub(self.period * self.burst) {
            Duration::ZERO => {
                *rested_at = next;
                Ok(())
            }
            wait => Err(wait),
        }
    }

    /// Gives back a turn that should not count after all.
    pub fn give_back(&mut self, party: &K) {
        if let Some(rested_at) = self.rested_at.get_mut(party) {
            *rested_at = rested_at.checked_sub(self.period).unwrap_or(*rested_at);
        }
    }
}
