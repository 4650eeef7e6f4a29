//! The state that the events add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use brine_protocol::branch::SealedUplinkKey;
use brine_protocol::keys::KeyState;
use brine_protocol::{
    Epoch, Fingerprint, FleetPath, KdfSalt, Level, LogIndex, MinionPublicKey, NodeId, RequestId,
    Timestamp, VerifyingKey,
};

use brine_protocol::codec;
use sha2::{Digest, Sha256};

use crate::ca::Ca;
use crate::enrolment::Enrolment;
use crate::root::Rotation;
use crate::{Event, Logouts, Masters, Receipt, Record, Revisions};

/// How many commands are remembered, to recognise a retry. Retries end within seconds.
const REMEMBERED_REQUESTS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    slots: BTreeMap<FleetPath, Slot>,
    pub(crate) unaccepted: usize,
    accepted: usize,
    /// The keys that were deleted and not accepted since, which no import may bring back.
    deleted: BTreeMap<FleetPath, Vec<Fingerprint>>,
    identity: Option<Fingerprint>,
    epoch: Epoch,
    salt: KdfSalt,
    rotated_at: Option<Timestamp>,
    level: Level,
    /// Empty at level 1.
    masters: Masters,
    drained: BTreeSet<NodeId>,
    pub(crate) uplink_key: Option<SealedUplinkKey>,
    pub(crate) uplink_pin: Option<VerifyingKey>,
    logouts: Logouts,
    ca: Ca,
    revisions: Revisions,
    pub(crate) enrolment: Enrolment,
    pub(crate) rotation: Rotation,
    /// For each name, the entry that last ended all its tokens.
    users_logged_out: BTreeMap<String, LogIndex>,
    holds_logins: bool,
    pub(crate) audit_segments: u64,
    index: LogIndex,
    receipts: HashMap<RequestId, Receipt>,
    receipt_order: VecDeque<RequestId>,
}

/// The keys under one id.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Slot {
    /// Pending, accepted or rejected.
    pub(crate) held: Option<Key>,
    pub(crate) denied: Option<Key>,
    /// How many keys were denied since an operator last dealt with one.
    pub(crate) denials: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub public: MinionPublicKey,
    pub fingerprint: Fingerprint,
    pub state: KeyState,
    /// The log index at which it came into this state.
    pub since: LogIndex,
}

/// How a minion that offers a key stands with the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No key holds the id.
    Unknown,
    Pending,
    Accepted {
        since: LogIndex,
    },
    /// The id is rejected, whichever key is offered.
    Rejected,
    /// Another key holds the id. `listed` is the denied key that operators see, if any.
    Denied {
        held: Fingerprint,
        listed: Option<Fingerprint>,
    },
}

impl Slot {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.held.iter().chain(&self.denied)
    }

    fn unaccepted(&self) -> usize {
        self.keys()
            .filter(|key| key.state != KeyState::Accepted)
            .count()
    }

    fn take(&mut self, fingerprint: Fingerprint) -> Option<Key> {
        let is_it = |key: &mut Key| key.fingerprint == fingerprint;
        let denied = self.denied.take_if(is_it).inspect(|_| self.denials = 0);
        self.held.take_if(is_it).or(denied)
    }

    fn hold(&mut self, fingerprint: Fingerprint, state: KeyState, since: LogIndex) {
        if let Some(key) = self.take(fingerprint) {
            self.held = Some(Key {
                state,
                since,
                ..key
            });
        }
    }
}

impl Ledger {
    /// Folds in the record that was decided at `index`.
    pub fn apply(&mut self, index: LogIndex, record: &Record) {
        self.index = index;
        let mut rotated = None;
        for event in &record.events {
            let new = |public: &MinionPublicKey, state| {
                let fingerprint = public.fingerprint();
                Some(Key {
                    public: public.clone(),
                    fingerprint,
                    state,
                    since: index,
                })
            };
            match event {
                Event::ClusterFounded {
                    identity,
                    level,
                    masters,
                } => {
                    self.identity = Some(*identity);
                    self.level = *level;
                    self.masters = masters.clone();
                }
                Event::LevelRaised { level, masters } => {
                    // From level 2 on the list is kept by joins and removals, which must not be skipped.
                    if self.level.is_one() {
                        self.masters = masters.clone();
                    }
                    self.level = *level;
                }
                Event::MasterJoined { node, name } => {
                    self.masters.insert(*node, name.clone());
                }
                Event::MasterRemoved { node, .. } => {
                    self.masters.remove(node);
                }
                Event::KeyRequested { id, key } => self.edit(id, |slot| {
                    slot.take(key.fingerprint());
                    slot.held = new(key, KeyState::Pending);
                }),
                Event::KeyDenied { id, key } => self.edit(id, |slot| {
                    slot.denied = new(key, KeyState::Denied);
                    slot.denials += 1;
                }),
                Event::KeyAccepted { id, fingerprint } => {
                    self.forget_deletion(id, *fingerprint);
                    self.edit(id, |slot| {
                        slot.hold(*fingerprint, KeyState::Accepted, index)
                    });
                }
                Event::KeyRejected { id, fingerprint } => {
                    self.edit(id, |slot| {
                        slot.hold(*fingerprint, KeyState::Rejected, index)
                    });
                }
                Event::KeyDeleted { id, fingerprint } => {
                    self.note_deletion(id, *fingerprint);
                    self.edit(id, |slot| drop(slot.take(*fingerprint)));
                }
                Event::MasterDrained { node, .. } => drop(self.drained.insert(*node)),
                Event::MasterUndrained { node, .. } => drop(self.drained.remove(node)),
                Event::Ca(event) => self.ca.apply(event),
                Event::KeyReplaced { id, key } => self.replace(id, key),
                Event::Enrolment(event) => self.enrolment.apply(event, &record.origin),
                Event::Root(step) => self.take_step(index, step),
                Event::UserLoggedOut(name) => _ = self.users_logged_out.insert(name.clone(), index),
                Event::LoginsHeld => self.holds_logins = true,
                Event::LoginsReleased => self.holds_logins = false,
                Event::AuditSealed { number, .. } => self.audit_segments = *number,
                Event::RevisionPublished(publication) => {
                    self.revisions.note_published(publication, &record.origin)
                }
                Event::RevisionActivated { revision } => {
                    self.revisions.note_activated(*revision, &record.origin)
                }
                Event::RevisionsInherited(layers) => self.revisions.note_inherited(layers),
                Event::ClusterRestored => {
                    self.drained.clear();
                    self.rotation.learnt_by.clear();
                }
                Event::UplinkKeyMade { sealed, .. } => self.uplink_key = Some(sealed.clone()),
                Event::UplinkPinned { key } => {
                    (self.uplink_pin, self.rotation.uplink_pins) = (Some(*key), Default::default())
                }
                Event::LoggedOut { token, expires } => {
                    self.logouts.add(*token, *expires, record.origin.at)
                }
                Event::AesRotated { epoch, salt } => {
                    (self.epoch, self.salt) = (*epoch, *salt);
                    self.rotated_at = Some(record.origin.at);
                    rotated = Some(*epoch);
                }
            }
        }
        self.remember(
            record.origin.request,
            Receipt {
                refused: record.refused.clone(),
                rotated,
            },
        );
    }

    fn edit(&mut self, id: &FleetPath, change: impl FnOnce(&mut Slot)) {
        let slot = self.slots.entry(id.clone()).or_default();
        self.unaccepted -= slot.unaccepted();
        self.accepted -= slot.keys().count() - slot.unaccepted();
        change(slot);
        self.unaccepted += slot.unaccepted();
        self.accepted += slot.keys().count() - slot.unaccepted();
        if slot
            .held
            .as_ref()
            .is_none_or(|held| held.state != KeyState::Accepted)
        {
            self.enrolment.ephemeral.remove(id);
            self.rotation.learnt_by.remove(id);
        }
        if slot.keys().next().is_none() {
            self.slots.remove(id);
        }
    }

    fn replace(&mut self, id: &FleetPath, key: &MinionPublicKey) {
        let Some(old) = self.slot(id).and_then(|slot| slot.held.clone()) else {
            return;
        };
        self.note_deletion(id, old.fingerprint);
        self.edit(id, |slot| {
            slot.take(key.fingerprint());
            slot.held = Some(Key {
                public: key.clone(),
                fingerprint: key.fingerprint(),
                ..old
            });
        });
    }

    fn note_deletion(&mut self, id: &FleetPath, fingerprint: Fingerprint) {
        if !self.was_deleted(id, fingerprint) {
            let deleted = self.deleted.entry(id.clone()).or_default();
            deleted.reserve_exact(1);
            deleted.push(fingerprint);
        }
    }

    fn forget_deletion(&mut self, id: &FleetPath, fingerprint: Fingerprint) {
        if let Some(deleted) = self.deleted.get_mut(id) {
            deleted.retain(|key| *key != fingerprint);
            if deleted.is_empty() {
                self.deleted.remove(id);
            }
        }
    }

    /// Whether an operator has deleted this key, and has not accepted it since.
    pub fn was_deleted(&self, id: &FleetPath, fingerprint: Fingerprint) -> bool {
        let deleted = self.deleted.get(id);
        deleted.is_some_and(|keys| keys.contains(&fingerprint))
    }

    fn remember(&mut self, request: RequestId, receipt: Receipt) {
        if self.receipt_order.len() == REMEMBERED_REQUESTS
            && let Some(oldest) = self.receipt_order.pop_front()
        {
            self.receipts.remove(&oldest);
        }
        self.receipt_order.push_back(request);
        self.receipts.insert(request, receipt);
    }

    pub fn receipt(&self, request: RequestId) -> Option<&Receipt> {
        self.receipts.get(&request)
    }

    /// The log index of the last record.
    pub fn index(&self) -> LogIndex {
        self.index
    }

    /// The fingerprint of the cluster's public key, once the cluster is founded.
    pub fn identity(&self) -> Option<Fingerprint> {
        self.identity
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// The members that are on record. Raft's own list may be a moment ahead.
    pub fn masters(&self) -> &Masters {
        &self.masters
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// With the root key, this gives the AES key of the current epoch.
    pub fn salt(&self) -> KdfSalt {
        self.salt
    }

    pub fn rotated_at(&self) -> Option<Timestamp> {
        self.rotated_at
    }

    /// Every key, in the order of the ids.
    pub fn keys(&self) -> impl Iterator<Item = (&FleetPath, &Key)> {
        self.slots
            .iter()
            .flat_map(|(id, slot)| slot.keys().map(move |key| (id, key)))
    }

    pub fn is_drained(&self, node: NodeId) -> bool {
        self.drained.contains(&node)
    }

    /// Equal for two ledgers that are in one state. At level 1 it is the digest that 0.1.0 makes,
    /// which `verify` compares between masters of the two releases.
    pub fn digest(&self) -> [u8; 32] {
        // Spelt out, so that a new field cannot be forgotten here.
        let Self {
            slots,
            unaccepted,
            accepted: _,
            deleted,
            identity,
            epoch,
            salt,
            rotated_at,
            level,
            masters,
            drained,
            uplink_key,
            uplink_pin,
            logouts,
            ca,
            revisions,
            index,
            receipts: _,
            enrolment,
            rotation,
            users_logged_out,
            holds_logins,
            audit_segments,
            receipt_order,
        } = self;
        let mut digest = Sha256::new_with_prefix(codec::encode(&(
            unaccepted,
            deleted,
            identity,
            epoch,
            salt,
            rotated_at,
            drained,
            uplink_key,
            uplink_pin,
            logouts,
            ca,
            index,
            receipt_order,
        )));
        for (
            id,
            Slot {
                held,
                denied,
                denials,
            },
        ) in slots
        {
            let keys = [held, denied].map(|key| {
                key.as_ref()
                    .map(|key| (&key.public, key.fingerprint, key.state, key.since))
            });
            digest.update(codec::encode(&(id, keys, denials)));
        }
        if !level.is_one() {
            digest.update(codec::encode(&(
                level,
                masters,
                revisions,
                enrolment,
                rotation,
                users_logged_out,
                holds_logins,
                audit_segments,
            )));
        }
        digest.finalize().into()
    }

    pub fn uplink_key(&self) -> Option<&SealedUplinkKey> {
        self.uplink_key.as_ref()
    }

    pub fn ca(&self) -> &Ca {
        &self.ca
    }

    pub fn revisions(&self) -> &Revisions {
        &self.revisions
    }

    pub fn enrolment(&self) -> &Enrolment {
        &self.enrolment
    }

    pub fn rotation(&self) -> &Rotation {
        &self.rotation
    }

    pub fn holds_logins(&self) -> bool {
        self.holds_logins
    }

    /// Whether all tokens of this name were ended after the ledger had come as far as `issued`.
    pub fn has_logged_out(&self, name: &str, issued: Option<LogIndex>) -> bool {
        self.users_logged_out.get(name).copied() > issued
    }

    pub fn logouts(&self) -> &Logouts {
        &self.logouts
    }

    /// The key of the cluster above.
    pub fn uplink_pin(&self) -> Option<VerifyingKey> {
        self.uplink_pin
    }

    /// The accepted minions and branches, each with the index of its acceptance.
    pub fn accepted(&self) -> impl Iterator<Item = (&FleetPath, LogIndex)> {
        self.keys()
            .filter(|(_, key)| key.state == KeyState::Accepted)
            .map(|(id, key)| (id, key.since))
    }

    pub fn count_unaccepted(&self) -> usize {
        self.unaccepted
    }

    pub fn count_accepted(&self) -> usize {
        self.accepted
    }

    /// The index since which the minion or branch has been accepted without a break.
    pub fn accepted_since(&self, id: &str) -> Option<LogIndex> {
        let held = self.slots.get(id)?.held.as_ref()?;
        (held.state == KeyState::Accepted).then_some(held.since)
    }

    /// Whether it has been accepted since `index` or earlier.
    pub fn accepted_as_of(&self, id: &str, index: LogIndex) -> bool {
        self.accepted_since(id).is_some_and(|since| since <= index)
    }

    pub fn standing(&self, id: &FleetPath, offered: Fingerprint) -> Standing {
        let Some(Slot {
            held: Some(held),
            denied,
            ..
        }) = self.slot(id)
        else {
            return Standing::Unknown;
        };
        match held.state {
            KeyState::Rejected => Standing::Rejected,
            _ if held.fingerprint != offered => Standing::Denied {
                held: held.fingerprint,
                listed: denied.as_ref().map(|key| key.fingerprint),
            },
            KeyState::Accepted => Standing::Accepted { since: held.since },
            KeyState::Pending | KeyState::Denied => Standing::Pending,
        }
    }

    pub(crate) fn slot(&self, id: &FleetPath) -> Option<&Slot> {
        self.slots.get(id)
    }
}
