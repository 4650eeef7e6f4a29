//! What an empty master makes of its peers' answers.

use std::collections::{BTreeMap, BTreeSet};

use brine_protocol::membership::Contact;
use brine_protocol::{Address, Level, NodeId};

use super::Intent;
use crate::cluster::root_key::RootKey;

pub(super) enum Answer {
    InCluster(RootKey),
    Empty(Intent),
    OtherSecret { in_cluster: bool },
    Silent(String),
}

#[derive(Debug)]
pub(super) enum Step {
    Join(RootKey),
    Found(BTreeMap<NodeId, (Contact, Level)>),
    Wait {
        founders: Option<BTreeSet<NodeId>>,
        cause: String,
    },
    /// These peers have another secret, and it is this master's that is wrong.
    Refused(String),
}

/// A master founds only if all that it can find answer that they are empty, all have found the
/// same set, and it has the lowest id in that set. Two masters can never both conclude that, even
/// if their lists of peers differ.
pub(super) fn next_step(own: &Intent, answers: BTreeMap<Address, Answer>) -> Step {
    let (mut empty, mut silent, mut strangers) = (Vec::new(), Vec::new(), Vec::new());
    let mut outvoted = false;
    let mut joinable = None;
    for (address, answer) in answers {
        match answer {
            Answer::InCluster(root)
                if joinable.as_ref().is_none_or(|first: &RootKey| {
                    root.succeeds(first) || (first.is_withheld && root.is_same_as(first))
                }) =>
            {
                joinable = Some(root)
            }
            Answer::InCluster(_) => {}
            Answer::Empty(intent) if intent.node == own.node => {}
            Answer::Empty(intent) => empty.push(intent),
            Answer::Silent(cause) => silent.push(format!("{address} does not answer ({cause})")),
            Answer::OtherSecret { in_cluster } => {
                strangers.push(address.to_string());
                outvoted |= in_cluster;
            }
        }
    }
    if let Some(root) = joinable {
        return Step::Join(root);
    }
    // Of two empty masters that disagree, either may be right until a third has spoken.
    if empty.is_empty() && !strangers.is_empty() && (outvoted || silent.is_empty()) {
        return Step::Refused(strangers.join(", "));
    }
    silent.extend(
        strangers
            .iter()
            .map(|peer| format!("{peer} has another cluster_secret or cluster_id")),
    );
    if !silent.is_empty() {
        let cause = format!(
            "every peer must answer before a cluster is founded, and {}",
            silent.join(", and ")
        );
        return Step::Wait {
            founders: None,
            cause,
        };
    }

    let founders: BTreeMap<_, _> = empty
        .iter()
        .chain([own])
        .map(|one| (one.node, (one.contact.clone(), one.level)))
        .collect();
    let ids: BTreeSet<_> = founders.keys().copied().collect();
    let addresses: BTreeSet<_> = founders
        .values()
        .map(|(contact, _)| &contact.address)
        .collect();
    if addresses.len() < ids.len() {
        let cause =
            "two masters give the same address as their own; set `cluster_address` on each".into();
        return Step::Wait {
            founders: None,
            cause,
        };
    }
    if ids.first() == Some(&own.node)
        && empty
            .iter()
            .all(|peer| peer.founders.as_ref() == Some(&ids))
    {
        return Step::Found(founders);
    }
    let cause =
        "all peers answer, and one of them is to found the cluster once each lists the others"
            .into();
    Step::Wait {
        founders: Some(ids),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(node: NodeId) -> Address {
        Address {
            host: format!("m{node}"),
            port: 4520,
        }
    }

    fn intent(node: NodeId, founders: &[NodeId]) -> Intent {
        Intent {
            node,
            contact: Contact {
                address: address(node),
                client_port: 4506,
            },
            peers: Vec::new(),
            founders: Some(founders.iter().copied().collect()),
            level: Level::ONE,
            waiting_for: String::new(),
        }
    }

    fn step(node: NodeId, answers: impl IntoIterator<Item = Answer>) -> Step {
        next_step(
            &intent(node, &[]),
            (10..).map(address).zip(answers).collect(),
        )
    }

    fn empty(node: NodeId, founders: &[NodeId]) -> Answer {
        Answer::Empty(intent(node, founders))
    }

    fn silent() -> Answer {
        Answer::Silent("refused".into())
    }

    #[test]
    fn only_the_lowest_founds_and_only_when_all_agree() {
        const ALL: &[NodeId] = &[1, 2, 3];
        assert!(
            matches!(step(1, [empty(1, ALL), empty(2, ALL), empty(3, ALL)]), Step::Found(all) if all.len() == 3)
        );
        assert!(matches!(
            step(2, [empty(1, ALL), empty(3, ALL)]),
            Step::Wait {
                founders: Some(_),
                ..
            }
        ));
        assert!(matches!(
            step(1, [empty(2, ALL), silent()]),
            Step::Wait { founders: None, .. }
        ));
        // These three do not list master 0, and will found a cluster without it.
        assert!(matches!(
            step(0, [empty(1, ALL), empty(2, ALL), empty(3, ALL)]),
            Step::Wait { .. }
        ));
    }

    #[test]
    fn one_member_is_enough_to_join() {
        assert!(matches!(
            step(
                1,
                [
                    silent(),
                    Answer::InCluster(RootKey::new(brine_protocol::Secret::random()))
                ]
            ),
            Step::Join(_)
        ));
    }

    #[test]
    fn the_master_with_the_odd_secret_is_the_one_to_give_up() {
        let stranger = |in_cluster| Answer::OtherSecret { in_cluster };
        assert!(matches!(
            step(1, [stranger(false), stranger(false)]),
            Step::Refused(_)
        ));
        assert!(matches!(
            step(1, [stranger(true), silent()]),
            Step::Refused(_)
        ));
        assert!(matches!(
            step(1, [stranger(false), silent()]),
            Step::Wait { .. }
        ));
        assert!(matches!(
            step(1, [stranger(false), empty(2, &[])]),
            Step::Wait { .. }
        ));
    }
}
