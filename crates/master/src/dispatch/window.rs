//! Bounds the bytes of large messages that are on the bus at once, and has the rest wait.
//!
//! Without it they would all crawl along together, with each minion's heartbeats behind them.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use brine_protocol::Timestamp;

const BYTES: usize = 48 << 20;

/// Once nothing has finished for a lull, the window widens: dead minions may be filling it. It goes
/// no further than this, as the link may simply be slow.
const LULL: Duration = Duration::from_secs(1);
const BYTES_WHEN_STUCK: usize = 3 * BYTES;

/// A transfer stops counting after this long.
const LEASE: Duration = Duration::from_secs(20);

pub(super) struct Window<K> {
    /// By order of magnitude and then by arrival, so that a huge job holds up no modest one.
    queue: BTreeMap<(u32, u64), K>,
    arrivals: u64,
    /// The bytes that each in the queue wants.
    waiting: HashMap<K, usize>,
    open: HashMap<K, (usize, Timestamp)>,
    open_bytes: usize,
    /// When one last went or finished, unless that was since the last tick.
    moved_at: Option<Timestamp>,
    limit: usize,
}

impl<K: Clone + Eq + Hash> Window<K> {
    pub(super) fn new() -> Self {
        Self {
            queue: BTreeMap::new(),
            arrivals: 0,
            waiting: HashMap::new(),
            open: HashMap::new(),
            open_bytes: 0,
            moved_at: None,
            limit: BYTES,
        }
    }

    /// One that is waiting keeps its place in the queue, and one under way is left alone.
    pub(super) fn ask(&mut self, key: K, bytes: usize) {
        if !self.open.contains_key(&key) && self.waiting.insert(key.clone(), bytes).is_none() {
            self.arrivals += 1;
            self.queue
                .insert((bytes.max(1).ilog10(), self.arrivals), key);
        }
    }

    /// The next that may go, if there is room.
    pub(super) fn admit(&mut self, now: Timestamp) -> Option<K> {
        if self.open_bytes >= self.limit {
            return None;
        }
        let (_, key) = self.queue.pop_first()?;
        let bytes = self.waiting.remove(&key)?;
        self.open_bytes += bytes;
        self.open.insert(key.clone(), (bytes, now));
        self.moved_at = None;
        Some(key)
    }

    pub(super) fn finish(&mut self, key: &K) {
        if let Some((bytes, _)) = self.open.remove(key) {
            self.open_bytes -= bytes;
            self.moved_at = None;
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        let is_stuck = self.moved_at.get_or_insert(now).plus(LULL) <= now && !self.queue.is_empty();
        self.limit = if is_stuck { BYTES_WHEN_STUCK } else { BYTES };
        let expired = self
            .open
            .extract_if(|_, (_, since)| since.plus(LEASE) <= now);
        self.open_bytes -= expired.map(|(_, (bytes, _))| bytes).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::from_micros(0);

    fn admitted(window: &mut Window<u8>, after: Duration) -> Vec<u8> {
        window.tick(START.plus(after));
        std::iter::from_fn(|| window.admit(START.plus(after))).collect()
    }

    #[test]
    fn transfers_go_in_order_as_others_finish_and_modest_ones_go_first() {
        let mut window = Window::new();
        for key in [1, 2, 3, 4, 3] {
            window.ask(key, BYTES / 2);
        }
        assert_eq!(admitted(&mut window, Duration::ZERO), [1, 2]);
        window.ask(1, 1);
        window.ask(5, BYTES / 1000);
        window.finish(&2);
        assert_eq!(admitted(&mut window, Duration::ZERO), [5, 3]);
    }

    #[test]
    fn a_stall_widens_the_window_once_and_a_lease_frees_it() {
        let mut window = Window::new();
        (0..5).for_each(|key| window.ask(key, BYTES));
        let by_lull: Vec<_> = (0..10).map(|n| admitted(&mut window, n * LULL)).collect();
        assert_eq!(by_lull[..3], [vec![0], vec![], vec![1, 2]]);
        assert!(by_lull[3..].iter().all(Vec::is_empty));
        assert_eq!(admitted(&mut window, LEASE), [3]);
    }
}
