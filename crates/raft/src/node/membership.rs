//! Founding a cluster, and joining one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brine_protocol::{Address, Jid, Level};
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Precondition, ReadPolicy};
use tokio::sync::MutexGuard;

use super::{LEADER_CALL_LIMIT, Node, NodeError, stopped};
use crate::rpc::{Envelope, Request, Response};
use crate::types::{self, NodeInfo};
use crate::{Contact, MachineError, NodeId};

/// How long the leader waits for a learner to reach the commit index before it tries again.
pub(super) const CATCH_UP_WAIT: Duration = Duration::from_secs(1);

/// The committed members. While this is held, this node changes none of them.
pub struct Membership<'a> {
    pub contacts: BTreeMap<NodeId, Contact>,
    _unchanging: MutexGuard<'a, ()>,
}

impl Node {
    pub async fn hold_membership(&self) -> Membership<'_> {
        let _unchanging = self.admitting.lock().await;
        let metrics = self.raft.metrics();
        let committed = metrics.borrow_watched().committed_membership_config.clone();
        let contacts = committed
            .nodes()
            .map(|(id, info)| (*id, info.contact.clone()))
            .collect();
        Membership {
            contacts,
            _unchanging,
        }
    }

    /// The highest level that every member supported when it was added.
    pub fn founders_level(&self) -> Level {
        let membership = self
            .raft
            .metrics()
            .borrow_watched()
            .membership_config
            .clone();
        membership
            .nodes()
            .map(|(_, info)| info.level)
            .min()
            .unwrap_or_default()
    }

    /// Starts a cluster whose voters are `founders`, each with the highest level that it supports.
    /// This node must be among them, and only one of them may call this.
    pub async fn found(
        &self,
        founders: BTreeMap<NodeId, (Contact, Level)>,
    ) -> Result<(), NodeError> {
        let nodes = founders
            .into_iter()
            .zip(0..)
            .map(|((id, (contact, level)), slot)| {
                (
                    id,
                    NodeInfo {
                        contact,
                        slot,
                        level,
                    },
                )
            });
        self.raft
            .initialize(nodes.collect::<BTreeMap<_, _>>())
            .await
            .map_err(stopped)
    }

    /// Whether this node is a voter at `contact`, with no change of members left half done.
    pub fn is_voter_at(&self, contact: &Contact) -> bool {
        let committed = self
            .raft
            .metrics()
            .borrow_watched()
            .committed_membership_config
            .clone();
        matches!(
            next_step(committed.membership(), self.id(), contact, Level::HIGHEST),
            Step::Done
        )
    }

    /// Asks the leader for the next step towards [`Node::is_voter_at`]. A node that knows no leader
    /// looks for one through `seeds`.
    pub async fn ask_to_join(&self, contact: &Contact, seeds: &[Address]) -> Result<(), String> {
        let request = Request::Admit {
            node: self.id(),
            contact: contact.clone(),
            is_new: !self
                .store()
                .has_caught_up()
                .map_err(|error| error.to_string())?,
            level: Level::HIGHEST,
        };
        let mut answer = self.ask_leader(request.clone()).await;
        let envelope = Envelope::new(None, request);
        let ask = async |address: &Address| {
            self.network
                .routes
                .pool
                .call(address, &envelope, LEADER_CALL_LIMIT)
                .await
                .ok()
        };
        let (mut seeds, mut elusive) = (seeds.iter(), None);
        loop {
            if let Some(Response::NotLeader(Some(leader))) = answer {
                answer = ask(&leader).await;
                if matches!(answer, None | Some(Response::NotLeader(_))) {
                    elusive = Some(leader);
                }
            }
            answer = match (answer, seeds.next()) {
                (Some(Response::Done), _) => return Ok(()),
                (Some(Response::Failed(cause)), _) => return Err(cause),
                (_, Some(seed)) => ask(seed).await,
                (_, None) => {
                    let advice = |leader| {
                        format!(
                            "the leader does not answer at {leader}; if that is not its address from here, set `cluster_address` on it"
                        )
                    };
                    return Err(elusive.map_or("no leader can be reached".into(), advice));
                }
            };
        }
    }

    pub(super) async fn admit(
        &self,
        node: NodeId,
        contact: Contact,
        is_new: bool,
        level: Level,
    ) -> Result<(), MachineError> {
        let _one_at_a_time = self.admitting.lock().await;
        if level < Level::HIGHEST {
            // A new leader may not have applied the entry that raised the level.
            self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await?;
        }
        let needed = self.machine.level();
        if level < needed {
            return Err(format!(
                "the cluster has level {needed}, and this master supports only level {level}; upgrade it"
            )
            .into());
        }
        let metrics = self.raft.metrics().borrow_watched().clone();
        let stored = metrics.membership_config;
        if !is_new && stored.membership().get_node(&node).is_none() {
            return Err("it was removed from the cluster".into());
        }
        let change = match next_step(stored.membership(), node, &contact, level) {
            Step::Done => return Ok(()),
            Step::Full => {
                return Err(format!("a cluster has at most {} members", Jid::SLOTS).into());
            }
            Step::FinishChange => ChangeMembers::AddVoterIds(BTreeSet::new()),
            Step::Retire(learner) => ChangeMembers::RemoveNodes([learner].into()),
            Step::Add(info) => {
                tracing::info!("adding the node {node:016x} at {}", contact.address);
                ChangeMembers::SetNodes([(node, info)].into())
            }
            Step::Promote(voters) => {
                let goal = metrics.last_applied;
                let wait = self.raft.wait(Some(CATCH_UP_WAIT));
                let caught_up = wait.metrics(
                    |now| now.replication.as_ref().and_then(|all| all.get(&node)) >= Some(&goal),
                    "",
                );
                caught_up
                    .await
                    .map_err(|_| format!("{} has not caught up", contact.address))?;
                tracing::info!(
                    "the learner at {} has caught up, and votes",
                    contact.address
                );
                ChangeMembers::ReplaceAllVoters(voters)
            }
        };
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id: *stored.log_id(),
        };
        self.raft
            .change_membership_if(change, false, [unchanged])
            .await?;
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
enum Step {
    Done,
    Full,
    /// A leader died between the two halves of a change.
    FinishChange,
    /// Drop a learner that was wiped before it voted.
    Retire(NodeId),
    /// Add the node as a learner, or note where it has moved to.
    Add(NodeInfo),
    /// Once the learner has caught up. That proves that it holds its address, so a voter that
    /// was there before has been wiped, and goes in the same change.
    Promote(BTreeSet<NodeId>),
}

fn next_step(
    membership: &types::Membership,
    node: NodeId,
    contact: &Contact,
    level: Level,
) -> Step {
    let displaced = |id: &NodeId| {
        let info = membership.get_node(id);
        *id != node && info.is_some_and(|info| info.contact.address == contact.address)
    };
    let add = |slot| {
        Step::Add(NodeInfo {
            contact: contact.clone(),
            slot,
            level,
        })
    };
    if membership.get_joint_config().len() > 1 {
        return Step::FinishChange;
    }
    if let Some(learner) = membership.learner_ids().find(displaced) {
        return Step::Retire(learner);
    }
    match membership.get_node(&node) {
        None => (0..Jid::SLOTS)
            .find(|slot| membership.nodes().all(|(_, info)| info.slot != *slot))
            .map_or(Step::Full, add),
        Some(held) if held.contact != *contact => add(held.slot),
        Some(_) if membership.voter_ids().any(|id| id == node) => Step::Done,
        Some(_) => Step::Promote(
            membership
                .voter_ids()
                .filter(|id| !displaced(id))
                .chain([node])
                .collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contact(host: &str) -> Contact {
        Contact {
            address: Address::parse(host, 4520).unwrap(),
            client_port: 4506,
        }
    }

    fn info(host: &str, slot: u8) -> NodeInfo {
        NodeInfo {
            contact: contact(host),
            slot,
            level: Level::ONE,
        }
    }

    /// Nodes 1, 2, … at `hosts`.
    fn membership(voters: &[&[NodeId]], hosts: &[&str]) -> types::Membership {
        let voters = voters
            .iter()
            .map(|ids| ids.iter().copied().collect())
            .collect();
        let nodes = hosts
            .iter()
            .zip(0..)
            .map(|(host, n)| (u64::from(n) + 1, info(host, n)));
        types::Membership::new(voters, nodes.collect::<BTreeMap<_, _>>()).unwrap()
    }

    #[test]
    fn a_new_node_learns_and_then_votes() {
        let step =
            |voters, hosts| next_step(&membership(voters, hosts), 2, &contact("b"), Level::ONE);
        assert_eq!(step(&[&[1]], &["a"]), Step::Add(info("b", 1)));
        assert_eq!(step(&[&[1]], &["a", "b"]), Step::Promote([1, 2].into()));
        assert_eq!(step(&[&[1], &[1, 2]], &["a", "b"]), Step::FinishChange);
        assert_eq!(step(&[&[1, 2]], &["a", "b"]), Step::Done);
        assert_eq!(step(&[&[1, 2]], &["a", "old"]), Step::Add(info("b", 1)));
    }

    #[test]
    fn a_wiped_node_takes_the_place_of_its_old_self() {
        let rejoining = membership(&[&[1, 2, 3]], &["a", "b", "c", "c"]);
        assert_eq!(
            next_step(&rejoining, 4, &contact("c"), Level::ONE),
            Step::Promote([1, 2, 4].into())
        );
        assert_eq!(
            next_step(&rejoining, 5, &contact("c"), Level::ONE),
            Step::Retire(4)
        );
    }
}
