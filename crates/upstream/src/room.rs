//! The minion's side of back-pressure: a large message waits until the master has room for it.

use brine_protocol::session::{BULK_BYTES, Up};

/// No more is asked for at once, unless one message is larger.
const MOST_ASKED: usize = 1 << 20;

/// The state of one session.
#[derive(Default)]
pub(crate) struct Room {
    /// What the master was last asked for, and has yet to grant.
    asked: usize,
    /// What is left of a grant.
    granted: Option<usize>,
    /// What was held back since the last request.
    wanted: usize,
}

impl Room {
    pub(crate) fn grant(&mut self) {
        self.granted = Some(std::mem::take(&mut self.asked));
    }

    /// Whether a message with so many bytes may go now.
    pub(crate) fn admits(&mut self, bytes: usize) -> bool {
        match &mut self.granted {
            _ if bytes <= BULK_BYTES => return true,
            Some(left @ 1..) => {
                *left = left.saturating_sub(bytes);
                return true;
            }
            _ if self.wanted < MOST_ASKED => self.wanted += bytes,
            _ => {}
        }
        false
    }

    /// What to say after all that is due has been offered. With `repeat`, also what was said
    /// before, as that or its answer may be lost.
    pub(crate) fn request(&mut self, repeat: bool) -> Option<Up> {
        let wanted = std::mem::take(&mut self.wanted);
        let is_news = self.granted.take().is_some() || (wanted > 0 && (self.asked == 0 || repeat));
        is_news.then(|| {
            self.asked = wanted;
            Up::WantsCredit(wanted)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_messages_go_only_within_a_grant_which_is_then_given_back() {
        let mut room = Room::default();
        let offer = |room: &mut Room, count, repeat| {
            assert!(room.admits(BULK_BYTES));
            let sent = (0..count).filter(|_| room.admits(MOST_ASKED / 2)).count();
            (sent, room.request(repeat))
        };
        let asks = |bytes| Some(Up::WantsCredit(bytes));
        assert_eq!(offer(&mut room, 0, true), (0, None));
        assert_eq!(offer(&mut room, 3, false), (0, asks(MOST_ASKED)));
        assert_eq!(offer(&mut room, 3, false), (0, None));
        assert_eq!(offer(&mut room, 3, true), (0, asks(MOST_ASKED)));
        room.grant();
        assert_eq!(offer(&mut room, 3, false), (2, asks(MOST_ASKED / 2)));
        room.grant();
        assert_eq!(offer(&mut room, 1, false), (1, asks(0)));
    }
}
