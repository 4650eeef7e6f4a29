//! What the routine pulls show of the paths between this master and each other one. No I/O.
//!
//! Raft's heartbeats are small, and go one way. Jobs need more: large packets, and connections that
//! both sides can open.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_jobs::{FeedId, Lane};
use brine_protocol::membership::View;
use brine_protocol::{NodeId, Timestamp};

use super::answer::HOLD;

/// A pull passes in each direction once in each [`HOLD`]. This leaves room for a lost packet on a
/// slow link.
const LAPSE: Duration = Duration::from_secs(4);

/// For how long two masters may have a backlog of jobs between them, and still count as in contact.
const BEHIND_LIMIT: Duration = Duration::from_secs(5);

/// After so long behind one master, its feeds are fetched from the others too. A master whose own
/// link is slow then falls behind on all. If the slow link is the other's, it does not.
const DETOUR_AFTER: Duration = Duration::from_secs(2);

/// How often a pull and its answer are padded to a full packet.
const PAD_EVERY: Duration = Duration::from_secs(2);

/// Why a master cannot do its share of the work. Each names the masters concerned.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// Their pulls do not arrive.
    NotReachedBy(Vec<NodeId>),
    /// They do not answer its pulls.
    CannotReach(Vec<NodeId>),
    /// It has a backlog of their jobs to fetch.
    Behind(Vec<NodeId>),
    /// They have a backlog of its jobs to fetch.
    Ahead(Vec<NodeId>),
}

impl Trouble {
    /// For an operator, about the master that has the trouble.
    pub fn describe(&self, view: &View) -> String {
        let names = |ids: &[NodeId]| {
            let members = ids.iter().filter_map(|id| view.member(*id));
            Vec::from_iter(members.map(|member| member.contact.address.to_string())).join(", ")
        };
        match self {
            Self::NotReachedBy(ids) => format!(
                "it reaches the other masters, but is not reached by {}; look for a firewall, a changed address or lost large packets on the way to its cluster_pool_port",
                names(ids)
            ),
            Self::CannotReach(ids) => format!(
                "it gets no answer from {}; they are down, or the way there loses all packets or the large ones",
                names(ids)
            ),
            Self::Behind(ids) => format!(
                "it is behind on the jobs of {}, and is still fetching them",
                names(ids)
            ),
            Self::Ahead(ids) => format!(
                "its jobs and returns are piling up on their way to {}",
                names(ids)
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct Contacts(BTreeMap<NodeId, Contact>);

struct Contact {
    /// Its prompt feed, while it answers.
    feed: Option<FeedId>,
    answered: Timestamp,
    asked: Timestamp,
    padded: Option<Timestamp>,
    behind_since: Option<Timestamp>,
    ahead_since: Option<Timestamp>,
}

fn has_lasted(since: Option<Timestamp>, span: Duration, now: Timestamp) -> bool {
    since.is_some_and(|then| then.plus(span) < now)
}

impl Contacts {
    /// A master that is met for the first time has until the first lapse to make contact.
    fn of(&mut self, member: NodeId, now: Timestamp) -> &mut Contact {
        self.0.entry(member).or_insert(Contact {
            feed: None,
            answered: now,
            asked: now,
            padded: None,
            behind_since: None,
            ahead_since: None,
        })
    }

    /// A padded pull that fails is followed by padded ones only, so that small ones cannot hide it.
    pub(super) fn is_padding_due(&mut self, member: NodeId, now: Timestamp) -> bool {
        let padded = self.of(member, now).padded;
        padded.is_none_or(|then| then.plus(PAD_EVERY) <= now)
    }

    pub(super) fn answered(
        &mut self,
        member: NodeId,
        feed: FeedId,
        was_padded: bool,
        has_more: bool,
        now: Timestamp,
    ) {
        let contact = self.of(member, now);
        contact.feed = Some(feed);
        contact.answered = now;
        contact.padded = contact.padded.max(was_padded.then_some(now));
        contact.behind_since = has_more.then(|| contact.behind_since.unwrap_or(now));
    }

    pub(super) fn failed(&mut self, member: NodeId, now: Timestamp) {
        let contact = self.of(member, now);
        (contact.feed, contact.behind_since) = (None, None);
    }

    pub(super) fn asked(&mut self, member: NodeId, now: Timestamp) {
        self.of(member, now).asked = now;
    }

    /// This master has answered a pull of `member`.
    pub(super) fn served(&mut self, member: NodeId, has_more: bool, now: Timestamp) {
        let contact = self.of(member, now);
        contact.ahead_since = has_more.then(|| contact.ahead_since.unwrap_or(now));
    }

    pub(super) fn answers(&self, member: NodeId, now: Timestamp) -> bool {
        let contact = self.0.get(&member);
        contact.is_some_and(|one| one.feed.is_some() && now < one.answered.plus(3 * HOLD))
    }

    /// The feeds that come straight from their masters, which `member` need not pass on.
    pub(super) fn direct_feeds(&self, member: NodeId, now: Timestamp) -> Vec<FeedId> {
        let others = self.0.iter().filter(|(id, _)| **id != member);
        let direct = others.filter(|(_, one)| {
            now < one.answered.plus(2 * HOLD) && !has_lasted(one.behind_since, DETOUR_AFTER, now)
        });
        let firsts = direct.filter_map(|(_, contact)| contact.feed);
        firsts
            .flat_map(|first| Lane::ALL.map(|lane| lane.feed(first)))
            .collect()
    }

    pub(super) fn trouble(&mut self, view: &View, own: NodeId, now: Timestamp) -> Option<Trouble> {
        self.0.retain(|id, _| view.member(*id).is_some());
        let mut those = |fails: &dyn Fn(&Contact) -> bool| -> Vec<NodeId> {
            let voters = view.members.iter().filter(|one| one.votes && one.id != own);
            let ids = voters.map(|member| member.id);
            ids.filter(|id| fails(self.of(*id, now))).collect()
        };
        let silent = those(&|one| one.answered.plus(LAPSE) < now);
        let cut = those(&|one| one.answered.min(one.asked).plus(LAPSE) < now);
        let behind = those(&|one| has_lasted(one.behind_since, BEHIND_LIMIT, now));
        let ahead = those(&|one| has_lasted(one.ahead_since, BEHIND_LIMIT, now));
        let is_majority_without =
            |lost: &[NodeId]| lost.is_empty() || view.is_majority(|id| !lost.contains(&id));
        if is_majority_without(&[&cut[..], &behind, &ahead].concat()) {
            None
        } else if is_majority_without(&cut) {
            Some(match behind.is_empty() {
                true => Trouble::Ahead(ahead),
                false => Trouble::Behind(behind),
            })
        } else if is_majority_without(&silent) {
            Some(Trouble::NotReachedBy(those(&|one| {
                one.asked.plus(LAPSE) < now
            })))
        } else {
            Some(Trouble::CannotReach(silent))
        }
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::Address;
    use brine_protocol::membership::{self, Member};

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_micros(seconds * 1_000_000)
    }

    /// Master 0 of five, after ten seconds in which these others answered and asked.
    fn trouble(answering: &[NodeId], asking: &[NodeId]) -> Option<Trouble> {
        trouble_after(|contacts, now| {
            for id in answering {
                contacts.answered(*id, 7, true, false, now);
            }
            asking.iter().for_each(|id| contacts.asked(*id, now));
        })
    }

    /// The same in contact with all, and with a backlog from and for these.
    fn trouble_with_backlog(from: &[NodeId], to: &[NodeId]) -> Option<Trouble> {
        trouble_after(|contacts, now| {
            for id in 1..5 {
                contacts.answered(id, 7, true, from.contains(&id), now);
                contacts.asked(id, now);
                contacts.served(id, to.contains(&id), now);
            }
        })
    }

    fn trouble_after(each_second: impl Fn(&mut Contacts, Timestamp)) -> Option<Trouble> {
        let member = |id| Member {
            id,
            contact: membership::Contact {
                address: Address::parse("master", 1).unwrap(),
                client_port: 2,
            },
            slot: id as u8,
            votes: true,
        };
        let view = View {
            leader: None,
            members: (0..5).map(member).collect(),
        };
        let mut contacts = Contacts::default();
        assert_eq!(contacts.trouble(&view, 0, at(0)), None);
        for now in (1..=10).map(at) {
            each_second(&mut contacts, now);
        }
        contacts.trouble(&view, 0, at(10))
    }

    #[test]
    fn a_master_needs_a_majority_with_which_both_directions_work() {
        use Trouble::*;
        assert_eq!(trouble(&[1, 2], &[1, 2]), None);
        assert_eq!(
            trouble(&[1, 2, 3, 4], &[1]),
            Some(NotReachedBy(vec![2, 3, 4]))
        );
        assert_eq!(
            trouble(&[1], &[1, 2, 3, 4]),
            Some(CannotReach(vec![2, 3, 4]))
        );
        assert!(trouble(&[1, 2], &[3, 4]).is_some());
    }

    #[test]
    fn a_backlog_is_a_trouble_only_where_it_leaves_no_majority() {
        use Trouble::*;
        assert_eq!(trouble_with_backlog(&[1], &[2]), None);
        assert_eq!(
            trouble_with_backlog(&[1, 2, 3], &[]),
            Some(Behind(vec![1, 2, 3]))
        );
        assert_eq!(
            trouble_with_backlog(&[], &[1, 2, 3]),
            Some(Ahead(vec![1, 2, 3]))
        );
    }

    #[test]
    fn a_backlog_that_lasts_is_fetched_from_the_others_too() {
        let mut contacts = Contacts::default();
        let direct = [0, 1, 2, 3].map(|second| {
            contacts.answered(1, 7, true, true, at(second));
            contacts.direct_feeds(2, at(second)).contains(&7)
        });
        assert_eq!(direct, [true, true, true, false]);
    }

    #[test]
    fn pulls_stay_padded_until_a_padded_one_is_answered() {
        let mut contacts = Contacts::default();
        contacts.answered(1, 7, true, false, at(0));
        assert!(!contacts.is_padding_due(1, at(1)));
        contacts.answered(1, 7, false, false, at(2));
        assert!(contacts.is_padding_due(1, at(2)) && contacts.is_padding_due(1, at(9)));
    }
}
