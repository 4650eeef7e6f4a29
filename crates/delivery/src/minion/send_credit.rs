//! The minion's side of back-pressure: a large message waits until the master grants credit for it.

use brine_protocol::session::{BULK_BYTES, Up};

/// The most credit that is asked for at once, unless one message is larger.
const MOST_ASKED: usize = 1 << 20;

/// The credit of one session, in bytes.
#[derive(Default)]
pub(super) struct SendCredit {
    /// What the master was last asked for, and has yet to grant.
    asked: usize,
    /// What is left of a grant.
    granted: Option<usize>,
    /// What was held back since the last request.
    wanted: usize,
}

impl SendCredit {
    pub(super) fn grant(&mut self) {
        self.granted = Some(std::mem::take(&mut self.asked));
    }

    /// Whether a message with so many bytes may go now.
    pub(super) fn admits(&mut self, bytes: usize) -> bool {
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

    /// The request to send, once every due message has been offered to [`Self::admits`]. With
    /// `repeat`, an unanswered request is made again, as it or its answer may have been lost.
    pub(super) fn request(&mut self, repeat: bool) -> Option<Up> {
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
        let mut credit = SendCredit::default();
        let offer = |credit: &mut SendCredit, count, repeat| {
            assert!(credit.admits(BULK_BYTES));
            let sent = (0..count).filter(|_| credit.admits(MOST_ASKED / 2)).count();
            (sent, credit.request(repeat))
        };
        let asks = |bytes| Some(Up::WantsCredit(bytes));
        assert_eq!(offer(&mut credit, 0, true), (0, None));
        assert_eq!(offer(&mut credit, 3, false), (0, asks(MOST_ASKED)));
        assert_eq!(offer(&mut credit, 3, false), (0, None));
        assert_eq!(offer(&mut credit, 3, true), (0, asks(MOST_ASKED)));
        credit.grant();
        assert_eq!(offer(&mut credit, 3, false), (2, asks(MOST_ASKED / 2)));
        credit.grant();
        assert_eq!(offer(&mut credit, 1, false), (1, asks(0)));
    }
}
