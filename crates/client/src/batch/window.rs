//! Decides who starts when in a batch run. Times count from its start.

use std::collections::VecDeque;
use std::time::Duration;

pub(super) struct Window<T> {
    waiting: VecDeque<T>,
    free: usize,
    /// When each slot that has been given back may be used again.
    resting: VecDeque<Duration>,
    rest: Duration,
    is_closed: bool,
}

impl<T> Window<T> {
    pub(super) fn new(minions: Vec<T>, slots: usize, rest: Duration) -> Self {
        Self {
            waiting: minions.into(),
            free: slots,
            resting: VecDeque::new(),
            rest,
            is_closed: false,
        }
    }

    /// Those whose turn it is. Each takes a slot.
    pub(super) fn admit(&mut self, now: Duration) -> Vec<T> {
        while self.resting.pop_front_if(|until| *until <= now).is_some() {
            self.free += 1;
        }
        let count = if self.is_closed {
            0
        } else {
            self.free.min(self.waiting.len())
        };
        self.free -= count;
        self.waiting.drain(..count).collect()
    }

    pub(super) fn release(&mut self, now: Duration) {
        self.resting.push_back(now + self.rest);
    }

    /// Nobody else starts.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    /// When time alone will let another start.
    pub(super) fn next_opening(&self) -> Option<Duration> {
        self.resting
            .front()
            .copied()
            .filter(|_| !self.is_closed && !self.waiting.is_empty())
    }

    pub(super) fn into_waiting(self) -> Vec<T> {
        self.waiting.into()
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::work::Size;

    use super::*;

    #[test]
    fn a_share_rounds_down_but_never_to_nobody() {
        let of_ten = |text: &str| text.parse::<Size>().ok().map(|size| size.of(10));
        assert_eq!(
            ["3", "25%", "%30", "0.1%", "100%"].map(of_ten),
            [3, 2, 3, 1, 10].map(Some)
        );
        assert_eq!(
            ["0", "0%", "-1", "101%", "nan%", "1.5", ""].map(of_ten),
            [None; 7]
        );
    }

    #[test]
    fn each_slot_rests_by_itself_and_a_closed_window_admits_nobody() {
        let at = Duration::from_secs;
        let mut window = Window::new(vec![1, 2, 3, 4, 5], 2, at(10));
        assert_eq!(window.admit(at(0)), [1, 2]);
        assert_eq!(
            (window.admit(at(99)), window.next_opening()),
            (vec![], None)
        );
        window.release(at(100));
        window.release(at(105));
        assert_eq!(
            (window.admit(at(109)), window.next_opening()),
            (vec![], Some(at(110)))
        );
        assert_eq!(window.admit(at(110)), [3]);
        window.close();
        assert_eq!(
            (window.admit(at(200)), window.next_opening()),
            (vec![], None)
        );
        assert_eq!(window.into_waiting(), [4, 5]);
    }
}
