//! For how long a follower counts on a silent leader, and when it stands itself. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use crate::{NodeId, View};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(250);

/// The lease is twice the longest recent gap between heartbeats, within these bounds. A slow link
/// thus causes no elections, and a quick one fails over quickly.
const SHORTEST: Duration = Duration::from_millis(650);
pub(super) const LONGEST: Duration = Duration::from_secs(2);

/// After this time, a gap counts half.
const HALF_LIFE: Duration = Duration::from_secs(20);

/// The followers did not all hear the last heartbeat at once.
const MARGIN: Duration = Duration::from_millis(25);

/// A term, and the node that leads in it.
pub(super) type Reign = (u64, NodeId);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lease {
    /// When this node last heard a leader, led, or gave its vote.
    since: Instant,
    /// Whose heartbeat that was.
    holder: Option<Reign>,
    /// A leader that has stepped down. Its late heartbeats give it no lease.
    resigned: Option<Reign>,
    longest_gap: Duration,
}

/// When a node may stand, unless it hears a leader before.
#[derive(Debug, PartialEq)]
pub(super) struct Turn {
    /// If the leader's port refuses connections, which shows that its process has ended.
    pub(super) if_gone: Instant,
    pub(super) if_silent: Instant,
}

impl Lease {
    /// A node that has just started owes no leader a lease.
    pub(super) fn new(now: Instant) -> Self {
        Self {
            since: now.checked_sub(SHORTEST).unwrap_or(now),
            holder: None,
            resigned: None,
            longest_gap: Duration::ZERO,
        }
    }

    pub(super) fn heard(&mut self, reign: Reign, now: Instant) {
        let gap = now - self.since;
        let faded = 0.5_f64.powf(gap.div_duration_f64(HALF_LIFE));
        self.longest_gap = self.longest_gap.mul_f64(faded);
        // A longer gap was an outage, and says nothing of the link.
        if self.holder == Some(reign) && gap < LONGEST {
            self.longest_gap = self.longest_gap.max(gap);
        }
        (self.since, self.holder) = (now, Some(reign));
    }

    /// Puts this node's turn off, without a lease for anyone.
    pub(super) fn wait_again(&mut self, now: Instant) {
        (self.since, self.holder) = (now, None);
    }

    pub(super) fn resign(&mut self, reign: Reign) {
        self.resigned = Some(reign);
    }

    /// While the lease holds, this node votes for nobody.
    pub(super) fn holds(&self, now: Instant) -> bool {
        self.holder.is_some() && self.holder != self.resigned && now < self.since + self.length()
    }

    fn length(&self) -> Duration {
        (2 * self.longest_gap).clamp(SHORTEST, LONGEST)
    }

    /// Voters take turns, so that they do not split the votes. A learner has none.
    pub(super) fn turn(&self, view: &View, id: NodeId) -> Option<Turn> {
        let voters = view.members.iter().filter(|member| member.votes);
        let mut rivals = voters.filter(|member| member.id == id || Some(member.id) != view.leader);
        let rank = rivals.position(|member| member.id == id)?;
        let step = HEARTBEAT.mul_f64(self.length().div_duration_f64(SHORTEST));
        let if_gone = self.since + self.length() + MARGIN + step * rank as u32;
        Some(Turn {
            if_gone,
            if_silent: if_gone + step * 3 / 2,
        })
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::Address;

    use super::*;
    use crate::{Contact, Member};

    const REIGN: Reign = (1, 2);

    fn after_gaps(millis: impl IntoIterator<Item = u64>) -> Lease {
        let mut lease = Lease::new(Instant::now());
        for gap in [0].into_iter().chain(millis) {
            lease.heard(REIGN, lease.since + Duration::from_millis(gap));
        }
        lease
    }

    #[test]
    fn the_lease_grows_on_a_slow_link_and_shrinks_again() {
        assert_eq!(after_gaps([250, 260]).length(), SHORTEST);
        assert_eq!(after_gaps([250, 600]).length(), Duration::from_millis(1200));
        assert_eq!(after_gaps([1900]).length(), LONGEST);
        assert_eq!(after_gaps([5000]).length(), SHORTEST);
        assert_eq!(
            after_gaps([600].into_iter().chain([250; 80])).length(),
            SHORTEST
        );
    }

    #[test]
    fn a_leader_that_has_resigned_has_no_lease() {
        let mut lease = after_gaps([250]);
        let now = lease.since;
        assert!(lease.holds(now) && !lease.holds(now + SHORTEST));
        lease.resign(REIGN);
        lease.heard(REIGN, now);
        assert!(!lease.holds(now));
        lease.heard((2, 3), now);
        assert!(lease.holds(now));
    }

    #[test]
    fn voters_take_turns_and_a_learner_has_none() {
        let member = |id| Member {
            id,
            contact: Contact {
                address: Address::parse("master", 1).unwrap(),
                client_port: 2,
            },
            slot: id as u8,
            votes: id != 0,
        };
        let view = View {
            leader: Some(2),
            members: (0..4).map(member).collect(),
        };
        let lease = after_gaps([250]);
        let waits = [0, 1, 3].map(|id| {
            let turn = lease.turn(&view, id)?;
            Some([turn.if_gone, turn.if_silent].map(|at| (at - lease.since).as_millis()))
        });
        assert_eq!(waits, [None, Some([675, 1050]), Some([925, 1300])]);
    }
}
