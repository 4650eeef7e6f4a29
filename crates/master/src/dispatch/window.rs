//! Bounds the bytes of large messages that are on the bus at once, and serves the rest in order.
//!
//! Without it they would all crawl along together, with each minion's heartbeats behind them.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use brine_protocol::Timestamp;

const BYTES: usize = 48 << 20;

/// A transfer loses its place after this long, or once nothing has moved for a lull. Its minion may
/// be dead.
const LEASE: Duration = Duration::from_secs(10);
const LULL: Duration = Duration::from_secs(1);

pub(super) struct Window<K> {
    queue: VecDeque<K>,
    /// The bytes that each in the queue wants.
    waiting: HashMap<K, usize>,
    open: HashMap<K, (usize, Timestamp)>,
    open_bytes: usize,
    has_moved: bool,
    moved_at: Timestamp,
}

impl<K: Clone + Eq + Hash> Window<K> {
    pub(super) fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            waiting: HashMap::new(),
            open: HashMap::new(),
            open_bytes: 0,
            has_moved: false,
            moved_at: Timestamp::from_micros(0),
        }
    }

    /// One that is waiting keeps its place in the queue, and one under way is left alone.
    pub(super) fn ask(&mut self, key: K, bytes: usize) {
        if !self.open.contains_key(&key) && self.waiting.insert(key.clone(), bytes).is_none() {
            self.queue.push_back(key);
        }
    }

    /// The next that may go, if there is room.
    pub(super) fn admit(&mut self, now: Timestamp) -> Option<K> {
        let has_room = self.open_bytes < BYTES;
        let key = self.queue.pop_front_if(|_| has_room)?;
        let bytes = self.waiting.remove(&key)?;
        self.open_bytes += bytes;
        self.open.insert(key.clone(), (bytes, now));
        Some(key)
    }

    pub(super) fn finish(&mut self, key: &K) {
        if let Some((bytes, _)) = self.open.remove(key) {
            self.open_bytes -= bytes;
            self.has_moved = true;
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.has_moved) {
            self.moved_at = now;
        }
        let is_stuck = !self.queue.is_empty() && self.moved_at.plus(LULL) <= now;
        let lease = if is_stuck { LULL } else { LEASE };
        for (_, (bytes, _)) in self
            .open
            .extract_if(|_, (_, since)| since.plus(lease) <= now)
        {
            self.open_bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfers_go_in_order_as_others_finish_or_stall() {
        let (mut window, start) = (Window::new(), Timestamp::from_micros(0));
        let admitted = |window: &mut Window<u8>, now| {
            window.tick(now);
            Vec::from_iter(std::iter::from_fn(|| window.admit(now)))
        };
        for key in [1, 2, 3, 4, 3, 5, 6] {
            window.ask(key, BYTES / 2);
        }
        assert_eq!(admitted(&mut window, start), [1, 2]);
        window.ask(1, 1);
        window.finish(&2);
        assert_eq!(admitted(&mut window, start.plus(2 * LULL)), [3]);
        assert_eq!(admitted(&mut window, start.plus(3 * LULL)), [4, 5]);
        window.finish(&4);
        assert_eq!(admitted(&mut window, start.plus(3 * LULL)), [6]);
        assert!(admitted(&mut window, start.plus(2 * LEASE)).is_empty());
        assert_eq!(window.open_bytes, 0);
    }
}
