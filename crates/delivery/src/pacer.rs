//! Sends large messages in parts, and keeps about a second of them on the link.
//!
//! The bus delivers in order. Without this, a heartbeat would wait behind a whole large message,
//! and on a slow link the session would end before that message did.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::parts::{Part, Position};

/// The bytes that may be unacknowledged: at first and at least, and at most. On the thinnest link the first
/// take half a second each way, which leaves a new session time for a heartbeat even at an interval of one second.
const NARROWEST: usize = 8 << 10;
const WIDEST: usize = 2 << 20;

/// The window grows while parts are acknowledged within `QUICK`, and shrinks while they take
/// longer than `SLOW`.
const QUICK: Duration = Duration::from_millis(750);
const SLOW: Duration = Duration::from_millis(1500);

/// After this long without an acknowledgement, the parts count as lost. After this long without
/// any part, the link may have changed, and the window starts over.
const SILENCE: Duration = Duration::from_secs(10);

/// It only paces. If a part is lost, its whole message is, and the owner sends that again.
pub(crate) struct Pacer<K> {
    /// The last parts of the first messages may be on their way already.
    queue: VecDeque<Queued<K>>,
    last_message: u64,
    in_flight: VecDeque<Flight>,
    window: usize,
    moved_at: Duration,
}

struct Queued<K> {
    key: K,
    number: u64,
    bytes: Arc<[u8]>,
    sent: usize,
}

struct Flight {
    position: Position,
    bytes: usize,
    sent_at: Duration,
}

impl<K> Default for Pacer<K> {
    fn default() -> Self {
        Self {
            queue: VecDeque::new(),
            last_message: 0,
            in_flight: VecDeque::new(),
            window: NARROWEST,
            moved_at: Duration::ZERO,
        }
    }
}

impl<K: PartialEq> Pacer<K> {
    /// Does nothing if a message with this key is still under way.
    pub(crate) fn push(&mut self, key: K, encode: impl FnOnce() -> Arc<[u8]>) {
        if self.queue.iter().all(|queued| queued.key != key) {
            self.last_message += 1;
            self.queue.push_back(Queued {
                key,
                number: self.last_message,
                bytes: encode(),
                sent: 0,
            });
        }
    }

    pub(crate) fn retain(&mut self, mut is_wanted: impl FnMut(&K) -> bool) {
        self.queue.retain(|queued| is_wanted(&queued.key));
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.queue.iter().map(|queued| &queued.key)
    }

    pub(crate) fn holds_more_than(&self, bytes: usize) -> bool {
        self.queue.iter().any(|queued| queued.bytes.len() > bytes)
    }

    pub(crate) fn window(&self) -> usize {
        self.window
    }

    /// The parts that may go now.
    pub(crate) fn take_due(&mut self, now: Duration) -> Vec<Part> {
        if now >= self.moved_at + SILENCE {
            self.window = NARROWEST;
            self.in_flight.clear();
            self.queue.retain(|queued| queued.sent < queued.bytes.len());
        }
        let mut open: usize = self.in_flight.iter().map(|flight| flight.bytes).sum();
        let mut parts = Vec::new();
        for queued in &mut self.queue {
            while queued.sent < queued.bytes.len() && open < self.window {
                let part = Part::of(queued.number, &queued.bytes, queued.sent, self.window / 4);
                let bytes = part.bytes.len();
                queued.sent += bytes;
                open += bytes;
                self.in_flight.push_back(Flight {
                    position: part.position(),
                    bytes,
                    sent_at: now,
                });
                self.moved_at = now;
                parts.push(part);
            }
        }
        parts
    }

    /// When to call [`Self::take_due`] again, if no acknowledgement comes.
    pub(crate) fn wake_at(&self) -> Duration {
        match self.in_flight.is_empty() {
            true => Duration::MAX,
            false => self.moved_at + SILENCE,
        }
    }

    /// The parts up to `position` have arrived. Returns the keys of the messages that this ends.
    pub(crate) fn heard(&mut self, position: Position, now: Duration) -> Vec<K> {
        while let Some(flight) = self
            .in_flight
            .pop_front_if(|flight| flight.position <= position)
        {
            self.moved_at = now;
            self.window = match now.saturating_sub(flight.sent_at) {
                took if took < QUICK => (self.window + flight.bytes).min(WIDEST),
                took if took > SLOW => self.window.saturating_sub(flight.bytes / 2).max(NARROWEST),
                _ => self.window,
            };
        }
        let has_arrived = |queued: &mut Queued<K>| {
            let (message, end) = (queued.number, queued.bytes.len());
            queued.sent == end && Position { message, end } <= position
        };
        let arrived = std::iter::from_fn(|| self.queue.pop_front_if(has_arrived));
        arrived.map(|queued| queued.key).collect()
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::parts::Assembly;

    use super::*;

    /// Sends `size` bytes over a link with this rate and round trip. Returns how long that took, and
    /// the longest that another message would have waited behind the parts.
    fn transfer(size: usize, bytes_a_second: f64, round_trip: Duration) -> (Duration, Duration) {
        let whole: Arc<[u8]> = (0..size).map(|at| (at % 251) as u8).collect();
        let (mut pacer, mut assembly) = (Pacer::default(), Assembly::default());
        pacer.push((), || whole.clone());
        let (mut now, mut free_at, mut longest_wait) = Default::default();
        let mut answers = VecDeque::new();
        loop {
            for part in pacer.take_due(now) {
                let crossing = Duration::from_secs_f64(part.bytes.len() as f64 / bytes_a_second);
                free_at = now.max(free_at) + crossing;
                longest_wait = Duration::max(longest_wait, free_at - now);
                answers.push_back((free_at + round_trip, part.position()));
                if let Some(arrived) = assembly.add(part, size) {
                    assert_eq!(arrived, *whole);
                    return (free_at, longest_wait);
                }
            }
            let (at, position) = answers.pop_front().unwrap();
            now = at;
            pacer.heard(position, now);
        }
    }

    #[test]
    fn a_slow_link_is_kept_full_and_holds_nothing_up_for_long() {
        for kbit in [128, 256, 1000, 10_000] {
            for round_trip in [1, 300].map(Duration::from_millis) {
                let rate = f64::from(kbit) * 125.0;
                let (took, wait) = transfer(rate as usize * 60, rate, round_trip);
                assert!(took < Duration::from_secs(65), "{kbit} kbit/s: {took:?}");
                assert!(
                    wait < Duration::from_millis(2100),
                    "{kbit} kbit/s: {wait:?}"
                );
            }
        }
    }

    #[test]
    fn the_first_parts_take_half_a_second_on_the_thinnest_link() {
        let mut pacer = Pacer::default();
        pacer.push((), || vec![0; 1 << 20].into());
        let bytes: usize = pacer
            .take_due(Duration::ZERO)
            .iter()
            .map(|part| part.bytes.len())
            .sum();
        assert_eq!(bytes * 8, (128 << 10) / 2);
    }

    #[test]
    fn a_message_under_way_is_not_queued_again_and_lost_acknowledgements_end_it() {
        let mut pacer = Pacer::default();
        let push = |pacer: &mut Pacer<u8>| pacer.push(1, || vec![0; 100].into());
        push(&mut pacer);
        assert_eq!(pacer.take_due(SLOW).len(), 1);
        push(&mut pacer);
        assert_eq!(pacer.take_due(SLOW), []);
        assert_eq!(pacer.take_due(pacer.wake_at()), []);
        push(&mut pacer);
        let now = SLOW + SILENCE;
        let [part] = &pacer.take_due(now)[..] else {
            panic!("it is not sent again")
        };
        assert_eq!(pacer.heard(part.position(), now), [1]);
    }
}
