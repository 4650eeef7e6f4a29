//! Calls the election early when the leader's process is known to have ended.
//!
//! Silence alone may be a slow disk or link, and has to last for the whole election timeout. A port
//! that refuses connections is no such case. The election is still a pre-vote, so a node that alone
//! is refused, by a firewall for example, deposes nobody.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::{ELECTION_MS, HEARTBEAT_MS};
use crate::types::Raft;
use crate::{Member, NodeId, View};

/// No follower grants a vote sooner after it last heard from the leader.
const LEASE: Duration = Duration::from_millis(ELECTION_MS.1);

/// The followers did not all hear the last heartbeat at once.
const MARGIN: Duration = Duration::from_millis(25);

/// Between one follower's turn and the next's. It is also the limit on a round trip.
const TURN: Duration = Duration::from_millis(HEARTBEAT_MS);

/// `heard` is when the leader last sent entries or a heartbeat. Ends with the node.
pub(super) async fn watch(
    raft: Raft,
    id: NodeId,
    views: watch::Receiver<View>,
    mut heard: watch::Receiver<Instant>,
) {
    while heard.changed().await.is_ok() {
        let last = *heard.borrow_and_update();
        let Some((leader, wait)) = turn(&views.borrow(), id) else {
            continue;
        };
        sleep_until(last + wait).await;
        // A vote for another node changes the view, and that node must get its time to win.
        let is_vacant = || *heard.borrow() == last && views.borrow().leader == Some(leader.id);
        if is_vacant() && refuses(&leader).await && is_vacant() {
            tracing::info!("the leader at {} is gone", leader.contact.address);
            // If Raft has stopped, it reports that itself.
            let _ = raft.trigger().elect(true).await;
        }
    }
}

/// The leader, and after how long a silence this node may stand in its place.
fn turn(view: &View, id: NodeId) -> Option<(Member, Duration)> {
    let leader = view.member(view.leader?)?;
    let rank = view
        .members
        .iter()
        .filter(|member| member.votes && member.id != leader.id)
        .position(|member| member.id == id)?;
    Some((leader.clone(), LEASE + MARGIN + TURN * rank as u32))
}

async fn refuses(leader: &Member) -> bool {
    let address = &leader.contact.address;
    let connect = TcpStream::connect((address.host.as_str(), address.port));
    matches!(timeout(TURN, connect).await, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

#[cfg(test)]
mod tests {
    use brine_protocol::Address;

    use super::*;
    use crate::Contact;

    #[test]
    fn voters_take_turns_and_neither_leader_nor_learner_has_one() {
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
        let waits = [0, 1, 2, 3].map(|id| turn(&view, id).map(|(_, wait)| wait));
        let first = LEASE + MARGIN;
        assert_eq!(waits, [None, Some(first), None, Some(first + TURN)]);
    }
}
