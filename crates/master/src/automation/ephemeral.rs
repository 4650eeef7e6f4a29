//! Deletes the keys of ephemeral minions that have been away for their time.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_ledger::Action;
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::operator::MAX_KEYS_PER_CHANGE;
use brine_protocol::{FleetPath, LogIndex, RequestId};

use super::Automation;
use super::presence::Known;
use crate::cluster::ClusterView;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After a longer gap between two looks, a minion may have come and gone unseen.
const MAX_GAP: Duration = Duration::from_secs(10);
/// A key that is due waits at most this long for others, so that they share one rotation.
const GATHERING: Duration = Duration::from_secs(60);

/// Only time that this leader has watched without a break counts.
#[derive(Default)]
struct Absences {
    last_look: Option<Instant>,
    /// By id and acceptance.
    since: BTreeMap<(FleetPath, LogIndex), Instant>,
}

/// What the masters see at one moment.
struct Look {
    /// Whether every master has answered.
    is_whole: bool,
    connected: usize,
    /// Of the minions that are not ephemeral: how many are connected, and how many are not.
    permanent: (usize, usize),
    /// The ephemeral ones that are not connected, each with its limit.
    away: Vec<((FleetPath, LogIndex), Duration)>,
}

impl Absences {
    /// Returns those to delete now.
    fn update(&mut self, look: Look, now: Instant) -> Vec<FleetPath> {
        // If no minion gets through, or most of the permanent ones do not, the masters are the likelier to be cut off.
        let can_judge = look.is_whole && look.connected > 0 && look.permanent.0 >= look.permanent.1;
        let mut before = std::mem::take(&mut self.since);
        if self
            .last_look
            .replace(now)
            .is_none_or(|then| now - then > MAX_GAP)
            || !can_judge
        {
            return Vec::new();
        }
        let (mut due, mut is_time) = (Vec::new(), false);
        for (minion, limit) in look.away {
            let since = before.remove(&minion).unwrap_or(now);
            due.extend((now - since >= limit).then(|| minion.0.clone()));
            is_time |= now - since >= limit + GATHERING.min(limit / 2);
            self.since.insert(minion, since);
        }
        if is_time { due } else { Vec::new() }
    }
}

impl Automation {
    pub(super) async fn expire_ephemeral(self: Arc<Self>) -> anyhow::Result<Infallible> {
        let (cluster, mut known, mut absences) = (&self.cluster, Known::new(), Absences::default());
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if cluster.read().enrolment().ephemeral.is_empty() {
                continue;
            }
            self.ask_all(&mut known).await;
            let here = BTreeSet::from_iter(
                known
                    .values()
                    .flat_map(|(_, minions)| minions)
                    .map(|(id, _)| id),
            );
            let keys = {
                let ledger = cluster.read();
                let is_whole = known.len() == cluster.view().members.len()
                    && cluster.has_quorum()
                    && !ledger.holds_logins();
                let mut look = Look {
                    is_whole,
                    connected: here.len(),
                    permanent: (0, 0),
                    away: Vec::new(),
                };
                for (id, since) in ledger.accepted().filter(|(id, _)| !id.is_branch()) {
                    match (ledger.enrolment().ephemeral.get(id), here.contains(id)) {
                        (None, true) => look.permanent.0 += 1,
                        (None, false) => look.permanent.1 += 1,
                        (Some(limit), false) => look.away.push(((id.clone(), since), *limit)),
                        (Some(_), true) => {}
                    }
                }
                let due = BTreeSet::from_iter(absences.update(look, Instant::now()));
                let keys = ledger
                    .keys()
                    .filter(|(id, key)| key.state == KeyState::Accepted && due.contains(*id));
                Vec::from_iter(
                    keys.map(|(id, key)| KeyRef {
                        id: id.clone(),
                        state: key.state,
                        fingerprint: key.fingerprint,
                    })
                    .take(MAX_KEYS_PER_CHANGE),
                )
            };
            if !keys.is_empty() {
                tracing::warn!(
                    "deleting the keys of {} ephemeral minions that are away",
                    keys.len()
                );
                cluster
                    .propose(
                        RequestId::random(),
                        "ephemeral",
                        Action::Change {
                            action: KeyAction::Delete,
                            keys,
                        },
                    )
                    .await?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which two minions with a limit of 20 s are deleted, of which one leaves 5 s after the other.
    fn deleted_at(spoil: impl Fn(u64, &mut Look) -> bool) -> Option<(u64, usize)> {
        let (start, mut absences) = (Instant::now(), Absences::default());
        (0..200).find_map(|second| {
            let away = ["a", "b"]
                .into_iter()
                .take(1 + usize::from(second > 5))
                .map(|id| ((id.parse().unwrap(), 1), Duration::from_secs(20)));
            let mut look = Look {
                is_whole: true,
                connected: 1,
                permanent: (1, 1),
                away: away.collect(),
            };
            let due = spoil(second, &mut look)
                .then(|| absences.update(look, start + Duration::from_secs(second)))?;
            (!due.is_empty()).then_some((second, due.len()))
        })
    }

    #[test]
    fn keys_go_together_and_only_for_time_that_all_masters_have_watched() {
        assert_eq!(deleted_at(|_, _| true), Some((31, 2)));
        assert_eq!(
            deleted_at(|second, _| !(10..25).contains(&second)),
            Some((56, 2))
        );
        let spoilers: [fn(&mut Look); 3] = [
            |look| look.is_whole = false,
            |look| look.connected = 0,
            |look| look.permanent = (1, 2),
        ];
        for spoil in spoilers {
            assert_eq!(
                deleted_at(|second, look| {
                    if second == 25 {
                        spoil(look);
                    }
                    true
                }),
                Some((56, 2))
            );
        }
    }
}
