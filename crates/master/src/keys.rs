//! The ledger as Raft replicates it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_ledger::{Action, Command, Event, Ledger, Origin, Receipt, Record};
use brine_protocol::ca::CaRefusal;
use brine_protocol::{FleetPath, KdfSalt, RequestId, Timestamp, codec};
use brine_raft::{Decision, Machine, MachineError, ProposeError};
use parking_lot::{Mutex, RecursiveRwLock, RecursiveRwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::events::Events;
use crate::master::Master;
use crate::waiters::{Waiter, Waiters};

/// How long a read waits for a quorum. It outlasts an election, and a second one.
const READ_LIMIT: Duration = Duration::from_secs(4);

/// How long a change may take. With the read before it, a command ends within ten seconds.
const CHANGE_LIMIT: Duration = Duration::from_millis(5500);

#[derive(Clone, Default)]
pub(crate) struct Keys(Arc<Replica>);

#[derive(Default)]
struct Replica {
    ledger: RecursiveRwLock<Ledger>,
    by_minion: Waiters<FleetPath>,
    changes: watch::Sender<()>,
    events: Events,
    last_accept: Mutex<Option<Instant>>,
    /// When each id was last accepted, also if it has been deleted since.
    accepted_at: Mutex<HashMap<FleetPath, Timestamp>>,
}

impl Keys {
    /// The ledger as applied here, which may lag; see [`Master::confirm_current`].
    ///
    /// It does not queue behind a waiting writer. If it did, a second read while a guard is alive
    /// would hang the whole master.
    pub(crate) fn read(&self) -> RecursiveRwLockReadGuard<'_, Ledger> {
        self.0.ledger.read()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    pub(crate) fn watch_minion(&self, id: &FleetPath) -> Waiter<'_, FleetPath> {
        self.0.by_minion.subscribe(id.clone())
    }

    pub(crate) fn events(&self) -> &Events {
        &self.0.events
    }

    /// When an accept was last applied here.
    pub(crate) fn last_accept(&self) -> Option<Instant> {
        *self.0.last_accept.lock()
    }

    pub(crate) fn accepted_at(&self, id: &FleetPath) -> Option<Timestamp> {
        self.0.accepted_at.lock().get(id).copied()
    }

    fn apply(&self, index: u64, record: &Record) {
        let accepted = record
            .events
            .iter()
            .filter(|event| matches!(event, Event::KeyAccepted { .. }))
            .filter_map(Event::minion);
        self.0
            .accepted_at
            .lock()
            .extend(accepted.map(|id| (id.clone(), record.origin.at)));
        self.0.ledger.write().apply(index, record);
        self.0
            .by_minion
            .wake(record.events.iter().filter_map(Event::minion));
        self.0.changes.send_replace(());
        self.0.events.record(record);
    }
}

impl Machine for Keys {
    fn execute(&self, index: u64, command: &[u8]) -> Result<Decision, MachineError> {
        let command: Command = codec::decode(command)?;
        let record = self.read().decide(&command);
        if let Some(record) = &record {
            if record
                .events
                .iter()
                .any(|event| matches!(event, Event::KeyAccepted { .. }))
            {
                *self.0.last_accept.lock() = Some(Instant::now());
            }
            self.apply(index, record);
        }
        let receipt = self
            .read()
            .receipt(command.origin.request)
            .cloned()
            .unwrap_or_default();
        Ok(Decision {
            record: record.as_ref().map(codec::encode),
            reply: codec::encode(&(receipt, self.read().ca_refusal(&command))),
        })
    }

    fn replay(&self, index: u64, record: &[u8]) -> Result<(), MachineError> {
        self.apply(index, &codec::decode(record)?);
        Ok(())
    }
}

impl Master {
    /// Waits until the ledger here holds every change that was made before the call.
    pub(crate) async fn confirm_current(&self) -> Result<(), ProposeError> {
        // Boxed, as it is large and a part of nearly every other future.
        Box::pin(self.node.barrier(Instant::now() + READ_LIMIT))
            .await
            .map(drop)
    }

    pub(crate) async fn propose(
        &self,
        request: RequestId,
        who: &str,
        action: Action,
    ) -> Result<Receipt, ProposeError> {
        Ok(self.submit(request, who, action).await?.0)
    }

    /// As [`Self::propose`], with the CA's refusal if there is one.
    pub(crate) async fn submit(
        &self,
        request: RequestId,
        who: &str,
        action: Action,
    ) -> Result<(Receipt, Option<CaRefusal>), ProposeError> {
        let origin = Origin {
            request,
            at: Timestamp::now(),
            who: who.to_owned(),
            master: self.name(),
        };
        let command = codec::encode(&Command {
            origin,
            salt: KdfSalt::random(),
            action,
        });
        let reply = Box::pin(self.node.propose(command, Instant::now() + CHANGE_LIMIT)).await?;
        codec::decode(&reply).map_err(|_| ProposeError::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_read_passes_a_writer_that_waits_for_the_first() {
        let keys = Keys::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..200).for_each(|_| drop(keys.0.ledger.write())));
            while !writer.is_finished() {
                let first = keys.read();
                std::thread::yield_now();
                assert_eq!(keys.read().index(), first.index());
                drop(first);
                std::thread::yield_now();
            }
        });
    }
}
