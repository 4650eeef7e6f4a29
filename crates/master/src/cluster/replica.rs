//! The ledger as Raft replicates it.

use std::collections::HashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::OnceLock;

use brine_jobflow::SharedLedger;
use brine_ledger::{Command, Event, Record};
use brine_protocol::revision::Digest;
use brine_protocol::{FleetPath, Level, LogIndex, Timestamp, codec};
use brine_raft::{Decision, Machine, MachineError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::clock::SteadyClock;
use super::root::Root;

#[derive(Default)]
pub(crate) struct Replica {
    pub(super) ledger: SharedLedger,
    /// `None` during a restore, when no job waits for a newcomer.
    clock: Option<SteadyClock>,
    root: Option<Arc<Root>>,
    /// The segments of the audit log that are still kept, oldest first.
    pub(crate) anchors: Mutex<VecDeque<Anchor>>,

    /// When each id was last accepted, also if it has been deleted since.
    accepted_at: Mutex<HashMap<FleetPath, Timestamp>>,
    /// Set once a command or a record of a later release has been met. Raft then stops, and passes
    /// on only the words of the error.
    met_newer: OnceLock<()>,
}

/// What the ledger says of one segment of the audit log.
#[derive(Clone, Copy)]
pub(crate) struct Anchor {
    pub(crate) number: u64,
    pub(crate) digest: Digest,
    pub(crate) at: Timestamp,
}

impl Replica {
    pub(crate) fn new(clock: SteadyClock, root: Arc<Root>) -> Self {
        Self {
            clock: Some(clock),
            root: Some(root),

            ..Self::default()
        }
    }

    pub(crate) fn ledger(&self) -> &SharedLedger {
        &self.ledger
    }

    pub(crate) fn accepted_at(&self, id: &FleetPath) -> Option<Timestamp> {
        self.accepted_at.lock().get(id).copied()
    }

    pub(crate) fn has_met_newer(&self) -> bool {
        self.met_newer.get().is_some()
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, MachineError> {
        codec::decode(bytes).map_err(|error| {
            if error.is_newer() {
                self.met_newer.get_or_init(|| ());
            }
            error.into()
        })
    }

    /// `now` is given for a record that was decided just now.
    fn apply(&self, index: LogIndex, record: &Record, now: Option<Timestamp>) {
        let accepts = record
            .events
            .iter()
            .filter(|event| matches!(event, Event::KeyAccepted { .. }));
        let accepted = accepts
            .filter_map(Event::minion)
            .map(|id| (id.clone(), record.origin.at));
        self.accepted_at.lock().extend(accepted);
        for event in &record.events {
            match (event, &self.root) {
                (&Event::AuditSealed { number, digest }, _) => {
                    self.anchors.lock().push_back(Anchor {
                        number,
                        digest,
                        at: record.origin.at,
                    })
                }
                (Event::Root(step), Some(root)) => root.follow(index, step),
                (
                    Event::ClusterFounded { level, .. } | Event::LevelRaised { level, .. },
                    Some(root),
                ) if !level.is_one() => root.begin_sealing_history(),
                _ => {}
            }
        }
        match now {
            Some(now) => self.ledger.apply_fresh(index, record, now),
            None => self.ledger.apply(index, record),
        }
    }
}

impl Machine for Replica {
    fn execute(&self, index: LogIndex, command: &[u8]) -> Result<Decision, MachineError> {
        let command: Command = self.decode(command)?;
        let record = self.ledger.read().decide(&command);
        if let Some(record) = &record {
            self.apply(index, record, self.clock.map(SteadyClock::now));
        }
        let ledger = self.ledger.read();
        let receipt = ledger
            .receipt(command.origin.request)
            .cloned()
            .unwrap_or_default();
        Ok(Decision {
            record: record.as_ref().map(codec::encode_leveled),
            reply: codec::encode(&(receipt, ledger.ca_refusal(&command))),
        })
    }

    fn replay(&self, index: LogIndex, record: &[u8]) -> Result<(), MachineError> {
        self.apply(index, &self.decode(record)?, None);
        Ok(())
    }

    fn level(&self) -> Level {
        self.ledger.read().level()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_a_later_release_is_told_from_a_damaged_one() {
        let replica = Replica::default();
        assert!(replica.replay(1, &[1, 0xc1]).is_err() && !replica.has_met_newer());
        let newer = [Level::HIGHEST.0 + 1, 0x80];
        assert!(replica.replay(1, &newer).is_err() && replica.has_met_newer());
    }
}
