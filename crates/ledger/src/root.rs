//! The phases of a rotation of the root key, here and in the tier above. Names are permanent.

use std::collections::{BTreeMap, BTreeSet};

use brine_protocol::branch::SealedUplinkKey;
use brine_protocol::enrol::Succession;
use brine_protocol::root::{Envelope, Pins};
use brine_protocol::{Fingerprint, FleetPath, LogIndex, NodeId, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::Ledger;

/// Each is its own event. It counts only if [`Rotation::since`] is still what its proposer saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Step {
    RootPrepared {
        identity: VerifyingKey,
        /// The new key, for each member.
        envelopes: BTreeMap<NodeId, Envelope>,
        /// The keys that come from the members' `cluster_secret`, with which no master joins from here on.
        retires: Vec<Fingerprint>,
    },
    RootSwitched,
    RootSwitchedBack,
    RootFinished,
    RootDropped,
    /// A restore has taken the ledger back, and the masters' key is in this phase.
    RootPhaseRestored(Phase),
    /// The branch has stored the identity that was prepared.
    BranchLearntRoot(FleetPath),
    /// The identities of the cluster above.
    UplinkPinsLearnt(Vec<VerifyingKey>),
    UplinkKeyReplaced(SealedUplinkKey, Succession),
}

impl Step {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RootPrepared { .. } => "RootPrepared",
            Self::RootSwitched => "RootSwitched",
            Self::RootSwitchedBack => "RootSwitchedBack",
            Self::RootFinished => "RootFinished",
            Self::RootDropped => "RootDropped",
            Self::RootPhaseRestored(_) => "RootPhaseRestored",
            Self::BranchLearntRoot(_) => "BranchLearntRoot",
            Self::UplinkPinsLearnt(_) => "UplinkPinsLearnt",
            Self::UplinkKeyReplaced(..) => "UplinkKeyReplaced",
        }
    }

    /// The AES key then rotates, and takes the identities that count to every minion.
    pub fn changes_phase(&self) -> bool {
        !matches!(
            self,
            Self::RootPhaseRestored(_)
                | Self::BranchLearntRoot(_)
                | Self::UplinkPinsLearnt(_)
                | Self::UplinkKeyReplaced(..)
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Settled,
    Prepared,
    Switched,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rotation {
    pub phase: Phase,
    /// The entry that began the phase.
    pub since: LogIndex,
    pub learnt_by: BTreeSet<FleetPath>,
    pub uplink_pins: Pins,
    pub uplink_succession: Option<Succession>,
    /// Whether a master that held a retired root key could log in above as this branch.
    pub is_uplink_key_stale: bool,
}

impl Ledger {
    pub(crate) fn allows(&self, step: &Step, since: LogIndex) -> bool {
        let rotation = self.rotation();
        since == rotation.since
            && match step {
                Step::RootPrepared { envelopes, .. } => {
                    rotation.phase == Phase::Settled
                        && self
                            .masters()
                            .keys()
                            .all(|node| envelopes.contains_key(node))
                }
                Step::RootSwitched | Step::RootDropped => rotation.phase == Phase::Prepared,
                Step::RootSwitchedBack | Step::RootFinished => rotation.phase == Phase::Switched,
                Step::RootPhaseRestored(phase) => rotation.phase != *phase,
                Step::BranchLearntRoot(branch) => {
                    rotation.phase != Phase::Settled && !rotation.learnt_by.contains(branch)
                }
                Step::UplinkPinsLearnt(live) => {
                    self.uplink_pin().is_some()
                        && !live.is_empty()
                        && rotation.uplink_pins.live != *live
                }
                Step::UplinkKeyReplaced(..) => rotation.is_uplink_key_stale,
            }
    }

    pub(crate) fn take_step(&mut self, index: LogIndex, step: &Step) {
        let rotation = &mut self.rotation;
        if step.changes_phase() {
            rotation.since = index;
        }
        match step {
            Step::RootPrepared { .. } => {
                (rotation.phase, rotation.learnt_by) = (Phase::Prepared, BTreeSet::new())
            }
            Step::RootSwitched => rotation.phase = Phase::Switched,
            Step::RootSwitchedBack => rotation.phase = Phase::Prepared,
            Step::RootFinished => {
                (rotation.phase, rotation.is_uplink_key_stale) =
                    (Phase::Settled, self.uplink_key.is_some());
                // A master that was compromised may have made some.
                self.enrolment.tokens.clear();
            }
            Step::RootDropped => rotation.phase = Phase::Settled,
            Step::RootPhaseRestored(phase) => rotation.phase = *phase,
            Step::BranchLearntRoot(branch) => _ = rotation.learnt_by.insert(branch.clone()),
            Step::UplinkPinsLearnt(live) => {
                if let Some(pin) = self.uplink_pin {
                    rotation.uplink_pins = rotation.uplink_pins.learn(pin, live);
                }
            }
            Step::UplinkKeyReplaced(sealed, succession) => {
                (rotation.uplink_succession, rotation.is_uplink_key_stale) =
                    (Some(succession.clone()), false);
                self.uplink_key = Some(sealed.clone());
            }
        }
    }
}
