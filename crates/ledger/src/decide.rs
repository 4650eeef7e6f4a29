//! Which events a command yields.

use std::collections::HashSet;

use brine_protocol::ca::CaRefusal;
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::{Fingerprint, FleetPath, MinionPublicKey};

use crate::state::Slot;
use crate::{Action, Command, Event, Ledger, Masters, PolicyDecision, Record, Refusal, Standing};

/// With this many keys pending, denied or rejected, the ledger records no more strangers.
pub const MAX_UNACCEPTED: usize = 200_000;

/// How many keys can be denied under one id before an operator has dealt with one.
pub const MAX_DENIALS: u32 = 16;

impl Ledger {
    /// What `command` does in this state. `None` means that there is nothing to record.
    pub fn decide(&self, command: &Command) -> Option<Record> {
        if self.receipt(command.origin.request).is_some()
            || command.action.cluster_needs() > self.level()
        {
            return None;
        }
        let (mut events, refused) = match &command.action {
            Action::Found { .. } if self.identity().is_some() => return None,
            Action::Found {
                identity,
                level,
                masters,
            } => {
                let founded = Event::ClusterFounded {
                    identity: *identity,
                    level: *level,
                    masters: masters.clone(),
                };
                (vec![founded], Vec::new())
            }
            Action::RaiseLevel { to, .. } if *to <= self.level() => return None,
            Action::RaiseLevel { to, masters } => (
                vec![Event::LevelRaised {
                    level: *to,
                    masters: masters.clone(),
                }],
                Vec::new(),
            ),
            Action::RecordJoin { node, .. } if self.masters().contains_key(node) => return None,
            Action::RecordJoin { node, name } => (
                vec![Event::MasterJoined {
                    node: *node,
                    name: name.clone(),
                }],
                Vec::new(),
            ),
            Action::RecordRemoval { node } => {
                let name = self.masters().get(node)?.clone();
                (vec![Event::MasterRemoved { node: *node, name }], Vec::new())
            }
            Action::PublishRevision {
                publication,
                activation,
            } => (
                self.revisions().publish(publication, *activation)?,
                Vec::new(),
            ),
            Action::InheritRevisions {
                layers,
                in_place_of,
            } => (self.revisions().inherit(layers, in_place_of)?, Vec::new()),
            Action::ActivateRevision { revision } => {
                (self.revisions().activate(*revision)?, Vec::new())
            }
            Action::Request { id, key, verdict } => (self.request(id, key, *verdict)?, Vec::new()),
            Action::Change { action, keys } => self.change(*action, keys),
            Action::Import { keys } => self.import_all(keys),
            Action::Rotate { from: Some(from) } if *from != self.epoch() => return None,
            Action::Rotate { .. } => (Vec::new(), Vec::new()),
            Action::Drain {
                node,
                others,
                needed,
                ..
            } if self.is_drained(*node)
                || others
                    .iter()
                    .filter(|other| !self.is_drained(**other))
                    .count()
                    < *needed =>
            {
                return None;
            }
            Action::Drain { node, name, .. } => (
                vec![Event::MasterDrained {
                    node: *node,
                    name: name.clone(),
                }],
                Vec::new(),
            ),
            Action::Undrain { node, .. } if !self.is_drained(*node) => return None,
            Action::Undrain { node, name } => (
                vec![Event::MasterUndrained {
                    node: *node,
                    name: name.clone(),
                }],
                Vec::new(),
            ),
            Action::Ca(order) => {
                let events = self
                    .ca()
                    .decide(order, command.origin.at)
                    .ok()
                    .filter(|events| !events.is_empty())?;
                (
                    events
                        .into_iter()
                        .map(|event| Event::Ca(event.into()))
                        .collect(),
                    Vec::new(),
                )
            }
            Action::Restore => (vec![Event::ClusterRestored], Vec::new()),
            Action::RestoreHolding => {
                let raised = self.level().is_one().then(|| Event::LevelRaised {
                    level: brine_protocol::Level::TWO,
                    masters: Masters::new(),
                });
                (
                    [Event::ClusterRestored]
                        .into_iter()
                        .chain(raised)
                        .chain([Event::LoginsHeld])
                        .collect(),
                    Vec::new(),
                )
            }
            Action::ReleaseLogins => (
                vec![self.holds_logins().then_some(Event::LoginsReleased)?],
                Vec::new(),
            ),
            Action::Enrol(action) => (
                self.enrol(action, command.origin.at)
                    .ok()
                    .filter(|events| !events.is_empty())?,
                Vec::new(),
            ),
            Action::Root { step, since } => (
                vec![
                    self.allows(step, *since)
                        .then(|| Event::Root(step.clone()))?,
                ],
                Vec::new(),
            ),
            Action::LogOutUser(name) => (vec![Event::UserLoggedOut(name.clone())], Vec::new()),
            &Action::SealAudit { number, digest } => (
                vec![
                    (number == self.audit_segments + 1)
                        .then_some(Event::AuditSealed { number, digest })?,
                ],
                Vec::new(),
            ),
            Action::MakeUplinkKey { .. } if self.uplink_key().is_some() => return None,
            Action::MakeUplinkKey {
                fingerprint,
                sealed,
            } => (
                vec![Event::UplinkKeyMade {
                    fingerprint: *fingerprint,
                    sealed: sealed.clone(),
                }],
                Vec::new(),
            ),
            Action::PinUplink { key, replace }
                if self.uplink_pin().is_some_and(|pin| pin == *key || !replace) =>
            {
                return None;
            }
            Action::PinUplink { key, .. } => (vec![Event::UplinkPinned { key: *key }], Vec::new()),
            Action::LogOut { token, expires } if self.logouts().holds(*token, *expires) => {
                return None;
            }
            &Action::LogOut { token, expires } => {
                (vec![Event::LoggedOut { token, expires }], Vec::new())
            }
        };
        let asked = matches!(
            command.action,
            Action::Found { .. } | Action::Rotate { .. } | Action::Restore | Action::RestoreHolding
        ) || matches!(&command.action, Action::Root { step, .. } if step.changes_phase());
        if asked || events.iter().any(|event| self.revokes(event)) {
            events.push(Event::AesRotated {
                epoch: self.epoch().next(),
                salt: command.salt,
            });
        }
        Some(Record {
            origin: command.origin.clone(),
            events,
            refused,
        })
    }

    /// The actions that make the ledger's list of masters equal to Raft's `members`.
    pub fn membership_changes(&self, members: &Masters) -> Vec<Action> {
        let joined = members
            .iter()
            .filter(|(node, _)| !self.masters().contains_key(node));
        let removed = self
            .masters()
            .keys()
            .filter(|node| !members.contains_key(node));
        joined
            .map(|(&node, name)| Action::RecordJoin {
                node,
                name: name.clone(),
            })
            .chain(removed.map(|&node| Action::RecordRemoval { node }))
            .filter(|action| action.cluster_needs() <= self.level())
            .collect()
    }

    /// Why the CA refuses a command that has left no record, if it does.
    pub fn ca_refusal(&self, command: &Command) -> Option<CaRefusal> {
        match &command.action {
            Action::Ca(order) if self.receipt(command.origin.request).is_none() => {
                self.ca().decide(order, command.origin.at).err()
            }
            _ => None,
        }
    }

    /// Whether [`Action::Request`] would record anything, so a master can spare the log.
    pub fn would_record(
        &self,
        id: &FleetPath,
        key: &MinionPublicKey,
        verdict: PolicyDecision,
    ) -> bool {
        self.request(id, key, verdict).is_some()
    }

    /// Whether the event takes away a key that is accepted, whose holder knows the AES key.
    fn revokes(&self, event: &Event) -> bool {
        let (Event::KeyDeleted { id, fingerprint } | Event::KeyRejected { id, fingerprint }) =
            event
        else {
            return false;
        };
        matches!(self.standing(id, *fingerprint), Standing::Accepted { .. })
    }

    fn request(
        &self,
        id: &FleetPath,
        key: &MinionPublicKey,
        verdict: PolicyDecision,
    ) -> Option<Vec<Event>> {
        let fingerprint = key.fingerprint();
        let requested = Event::KeyRequested {
            id: id.clone(),
            key: key.clone(),
        };
        // No policy makes a branch: that takes an operator.
        // Nor does one undo a delete. At level 1 only the master that proposes sees to that.
        let undoes_delete = verdict == PolicyDecision::Accept
            && !self.level().is_one()
            && self.was_deleted(id, fingerprint);
        let verdict = if undoes_delete || (id.is_branch() && verdict != PolicyDecision::Reject) {
            PolicyDecision::Hold
        } else {
            verdict
        };
        let has_room = self.unaccepted < MAX_UNACCEPTED;
        let action = match verdict {
            PolicyDecision::Hold => None,
            PolicyDecision::Reject => Some(KeyAction::Reject),
            PolicyDecision::Accept | PolicyDecision::Replace => Some(KeyAction::Accept),
        };
        let mut events = Vec::new();
        match self.standing(id, fingerprint) {
            Standing::Accepted { .. } | Standing::Rejected => return None,
            Standing::Pending => {}
            Standing::Unknown if has_room || action == Some(KeyAction::Accept) => {
                events.push(requested)
            }
            Standing::Unknown => return None,
            Standing::Denied { held, .. } if verdict == PolicyDecision::Replace => {
                events.extend([event(KeyAction::Delete, id, held), requested]);
            }
            Standing::Denied { listed, .. } => {
                let is_news = listed != Some(fingerprint) && self.slot(id)?.denials < MAX_DENIALS;
                let denied = Event::KeyDenied {
                    id: id.clone(),
                    key: key.clone(),
                };
                return (has_room && is_news).then(|| vec![denied]);
            }
        }
        events.extend(action.map(|action| event(action, id, fingerprint)));
        (!events.is_empty()).then_some(events)
    }

    fn change(&self, action: KeyAction, keys: &[KeyRef]) -> (Vec<Event>, Vec<(KeyRef, Refusal)>) {
        let (mut events, mut refused, mut touched) = (Vec::new(), Vec::new(), HashSet::new());
        for key in keys {
            // Each is judged against the state before the command, so two must not overlap. Only
            // deletes of an id's two keys are independent of each other.
            let part = (action == KeyAction::Delete).then_some(key.fingerprint);
            let outcome = match self.slot(&key.id) {
                _ if !touched.insert((&key.id, part)) => Err(Refusal::Repeated),
                Some(slot) => change_one(slot, action, key),
                None if action == KeyAction::Delete => Ok(Vec::new()),
                None => Err(Refusal::Gone),
            };
            match outcome {
                Ok(more) => events.extend(more),
                Err(refusal) => refused.push((key.clone(), refusal)),
            }
        }
        (events, refused)
    }
}

/// A key that is already as the operator wants it is no failure: two may ask at once.
fn change_one(slot: &Slot, action: KeyAction, seen: &KeyRef) -> Result<Vec<Event>, Refusal> {
    let Some(key) = slot.keys().find(|key| key.fingerprint == seen.fingerprint) else {
        let successor = if seen.state == KeyState::Denied {
            &slot.denied
        } else {
            &slot.held
        };
        return match successor {
            Some(key) => Err(Refusal::KeyChanged {
                held: key.fingerprint,
            }),
            None if action == KeyAction::Delete => Ok(Vec::new()),
            None => Err(Refusal::Gone),
        };
    };
    let change = event(action, &seen.id, key.fingerprint);
    match (action, key.state, &slot.held) {
        (KeyAction::Accept, KeyState::Accepted, _) | (KeyAction::Reject, KeyState::Rejected, _) => {
            Ok(Vec::new())
        }
        // An operator who deletes the key that holds an id wants it gone in whatever state.
        (KeyAction::Delete, ..) if seen.state != KeyState::Denied => Ok(vec![change]),
        (_, now, _) if now != seen.state => Err(Refusal::StateChanged { now }),
        (KeyAction::Accept, KeyState::Denied, Some(held)) => Ok(vec![
            event(KeyAction::Delete, &seen.id, held.fingerprint),
            change,
        ]),
        (KeyAction::Reject, KeyState::Denied, Some(_)) => Err(Refusal::IdHeld),
        _ => Ok(vec![change]),
    }
}

fn event(action: KeyAction, id: &FleetPath, fingerprint: Fingerprint) -> Event {
    let id = id.clone();
    match action {
        KeyAction::Accept => Event::KeyAccepted { id, fingerprint },
        KeyAction::Reject => Event::KeyRejected { id, fingerprint },
        KeyAction::Delete => Event::KeyDeleted { id, fingerprint },
    }
}
