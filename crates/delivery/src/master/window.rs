//! Bounds the bytes of large messages that are on the bus at once, and has the rest wait.
//!
//! Without it they would all crawl along together, with each minion's heartbeats behind them.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use brine_protocol::Timestamp;

/// The bytes in flight are limited to what the bus has carried in about this long. A transfer then
/// takes about this long on a bus of any speed, which is well before a minion gives its master up.
const DELAY: Duration = Duration::from_secs(2);
const NARROWEST: usize = 4 << 20;
const WIDEST: usize = 48 << 20;

/// If nothing has finished for `LULL`, dead minions may be filling the window, so it widens to
/// `WHEN_STUCK` times its narrowest. It widens no further, as the link may simply be slow.
const LULL: Duration = Duration::from_secs(1);
const WHEN_STUCK: usize = 3;

/// A transfer stops counting after this long.
const LEASE: Duration = Duration::from_secs(20);

pub(super) struct Window<K> {
    /// By order of magnitude and then by arrival. The magnitudes take turns, so that a huge job
    /// holds up no modest one, nor a stream of modest ones a huge one.
    queue: BTreeMap<(u32, u64), K>,
    last_magnitude: u32,
    arrivals: u64,
    /// The bytes that each in the queue wants.
    waiting: HashMap<K, usize>,
    open: HashMap<K, (usize, Timestamp)>,
    open_bytes: usize,
    /// The bytes that have finished, fading over [`DELAY`].
    finished: usize,
    ticked_at: Option<Timestamp>,
    /// When a transfer last started or ended. `None` if that was since the last tick.
    moved_at: Option<Timestamp>,
    is_stuck: bool,
}

impl<K: Clone + Eq + Hash> Window<K> {
    pub(super) fn new() -> Self {
        Self {
            queue: BTreeMap::new(),
            last_magnitude: 0,
            arrivals: 0,
            waiting: HashMap::new(),
            open: HashMap::new(),
            open_bytes: 0,
            finished: 0,
            ticked_at: None,
            moved_at: None,
            is_stuck: false,
        }
    }

    /// Queues a transfer. One that is queued already keeps its turn, and one under way is left alone.
    pub(super) fn ask(&mut self, key: K, bytes: usize) {
        if !self.open.contains_key(&key) && self.waiting.insert(key.clone(), bytes).is_none() {
            self.arrivals += 1;
            self.queue
                .insert((bytes.max(1).ilog10(), self.arrivals), key);
        }
    }

    pub(super) fn holds(&self, key: &K) -> bool {
        self.open.contains_key(key) || self.waiting.contains_key(key)
    }

    /// The next transfer that may go, if there is room.
    pub(super) fn admit(&mut self, now: Timestamp) -> Option<K> {
        let least = NARROWEST * if self.is_stuck { WHEN_STUCK } else { 1 };
        if self.open_bytes >= self.finished.clamp(least, WIDEST) {
            return None;
        }
        let larger = self.queue.range((self.last_magnitude + 1, 0)..);
        let (&index, _) = larger.chain(&self.queue).next()?;
        self.last_magnitude = index.0;
        let key = self.queue.remove(&index)?;
        let bytes = self.waiting.remove(&key)?;
        self.open_bytes += bytes;
        self.open.insert(key.clone(), (bytes, now));
        self.moved_at = None;
        Some(key)
    }

    /// A paced transfer has at most `in_flight` bytes on the bus. Once it has proved slow, it counts
    /// as no more than that, so that minions on slow links keep no others waiting.
    pub(super) fn narrow(&mut self, key: &K, in_flight: usize, now: Timestamp) {
        if let Some((bytes, since)) = self.open.get_mut(key)
            && since.plus(LULL) <= now
        {
            let spare = bytes.saturating_sub(in_flight);
            *bytes -= spare;
            self.open_bytes -= spare;
        }
    }

    /// The transfer has arrived.
    pub(super) fn finish(&mut self, key: &K) {
        self.finished = self.finished.saturating_add(self.cancel(key));
    }

    /// Takes a transfer out of the window, and returns its bytes. Unlike [`Self::finish`], this does not
    /// count towards the speed of the bus.
    pub(super) fn cancel(&mut self, key: &K) -> usize {
        let Some((bytes, _)) = self.open.remove(key) else {
            return 0;
        };
        self.open_bytes -= bytes;
        self.moved_at = None;
        bytes
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        let passed = self.ticked_at.replace(now).and_then(|then| now.since(then));
        let kept = (-passed.unwrap_or_default().div_duration_f64(DELAY)).exp();
        self.finished = (self.finished as f64 * kept) as usize;
        self.is_stuck =
            self.moved_at.get_or_insert(now).plus(LULL) <= now && !self.queue.is_empty();
        let expired = self
            .open
            .extract_if(|_, (_, since)| since.plus(LEASE) <= now);
        self.open_bytes -= expired.map(|(_, (bytes, _))| bytes).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const START: Timestamp = Timestamp::from_micros(0);

    fn admitted(window: &mut Window<u32>, after: Duration) -> Vec<u32> {
        window.tick(START.plus(after));
        std::iter::from_fn(|| window.admit(START.plus(after))).collect()
    }

    #[test]
    fn transfers_go_in_order_and_sizes_take_turns() {
        let mut window = Window::new();
        for key in [1, 2, 3, 4, 3] {
            window.ask(key, NARROWEST / 2);
        }
        assert_eq!(admitted(&mut window, Duration::ZERO), [1, 2]);
        window.ask(1, 1);
        (5..7).for_each(|key| window.ask(key, NARROWEST / 1000));
        window.finish(&2);
        assert_eq!(admitted(&mut window, Duration::ZERO), [5, 3]);
    }

    #[test]
    fn a_stall_widens_the_window_once_and_a_lease_frees_it() {
        let mut window = Window::new();
        (0..5).for_each(|key| window.ask(key, NARROWEST));
        let by_lull: Vec<_> = (0..10).map(|n| admitted(&mut window, n * LULL)).collect();
        assert_eq!(by_lull[..3], [vec![0], vec![], vec![1, 2]]);
        assert!(by_lull[3..].iter().all(Vec::is_empty));
        assert_eq!(admitted(&mut window, LEASE), [3]);
    }

    #[test]
    fn the_bus_stays_busy_and_its_queue_short_at_any_speed() {
        const TICK: Duration = Duration::from_millis(250);
        for each_tick in [1, 8, 64] {
            let (mut window, mut on_the_bus) = (Window::new(), VecDeque::new());
            (0..10_000).for_each(|key| window.ask(key, 256 << 10));
            for tick in 0..100 {
                on_the_bus.extend(admitted(&mut window, tick * TICK));
                assert!(on_the_bus.len() >= each_tick || tick < 4, "it idles");
                assert!(on_the_bus.len() / each_tick <= 16, "it takes over 4 s");
                let arrived = on_the_bus.drain(..each_tick.min(on_the_bus.len()));
                arrived.for_each(|key| window.finish(&key));
            }
        }
    }
}
