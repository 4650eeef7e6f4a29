use std::io;
use std::sync::Arc;

use brine_protocol::codec;
use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use rocksdb::{IteratorMode, WriteBatch};

use super::format::{Entry, Payload, Position};
use super::{Flush, Store, key};
use crate::types::{LogId, RecordCount, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::{Machine, MachineError};

pub(crate) struct StateMachine {
    store: Store,
    machine: Arc<dyn Machine>,
    position: Position,
}

impl StateMachine {
    /// Rebuilds `machine`, which must be new, from the stored records.
    pub(crate) async fn open(store: Store, machine: Arc<dyn Machine>) -> io::Result<Self> {
        let stored = store.get(key::APPLIED)?.unwrap_or_default();
        let mut this = Self {
            store,
            machine,
            position: Position::default(),
        };
        this.replay_to(stored).await?;
        Ok(this)
    }

    async fn replay_to(&mut self, goal: Position) -> io::Result<()> {
        let (machine, RecordCount(mut count)) = (self.machine.clone(), self.position.records);
        let range = self.position.next_index()..goal.next_index();
        let replay = move |store: &Store| {
            if !range.is_empty() {
                let range = range.start..=range.end - 1;
                for record in store.scan(key::RECORD, range, IteratorMode::Start) {
                    let record = record?;
                    machine
                        .replay(record.index, &record.bytes)
                        .map_err(at(record.index))?;
                    count += 1;
                }
            }
            Ok(count)
        };
        let (found, expected) = (self.store.blocking(replay).await?, goal.records.0);
        if found != expected {
            let damage = format!("the store holds {found} records where it should hold {expected}");
            return Err(io::Error::other(damage));
        }
        self.position = goal;
        Ok(())
    }

    async fn keep_snapshot(&self) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(key::SNAPSHOT, codec::encode(&self.position));
        self.commit(batch).await
    }

    /// Writes `batch` and the position as one.
    async fn commit(&self, mut batch: WriteBatch) -> io::Result<()> {
        // The log could redo the batch, but a node that restarts alone may not know how much of
        // its log is committed, and must not forget a record that it has acted on.
        let flush = if batch.is_empty() {
            Flush::WithTheNext
        } else {
            Flush::Now
        };
        batch.put(key::APPLIED, codec::encode(&self.position));
        self.store
            .blocking(move |store| Ok(store.write(batch, flush)?))
            .await
    }
}

fn at(index: u64) -> impl Fn(MachineError) -> io::Error {
    move |cause| io::Error::other(format!("cannot apply entry {index}: {cause}"))
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = RecordCount;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.position.clone().into_snapshot()?.meta;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut batch, mut replies) = (WriteBatch::default(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            let Entry { id, payload } = entry.into();
            let mut reply = Vec::new();
            match payload {
                Payload::Blank => {}
                Payload::Membership(members) => self.position.membership = Some((id, members)),
                Payload::Command(command) => {
                    let decision = self
                        .machine
                        .execute(id.index, &command.0)
                        .map_err(at(id.index))?;
                    if let Some(record) = decision.record {
                        batch.put(key::numbered(key::RECORD, id.index), record);
                        self.position.records.0 += 1;
                    }
                    reply = decision.reply;
                }
            }
            self.position.applied = Some(id);
            replies.extend(responder.map(|responder| (responder, reply)));
        }
        self.commit(batch).await?;
        for (responder, reply) in replies {
            responder.send(reply);
        }
        Ok(())
    }

    /// Takes the snapshot at once. A builder runs in a task of its own, and could overwrite a
    /// newer snapshot that was installed meanwhile.
    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let taken = self.keep_snapshot().await.map(|()| self.position.clone());
        SnapshotBuilder(taken.map_err(|error| error.to_string()))
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        records: RecordCount,
    ) -> io::Result<()> {
        self.replay_to(Position::of(meta, records)).await?;
        self.keep_snapshot().await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let taken = self.store.get::<Position>(key::SNAPSHOT)?;
        taken.map(Position::into_snapshot).transpose()
    }
}

pub(crate) struct SnapshotBuilder(Result<Position, String>);

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = RecordCount;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.0.clone().map_err(io::Error::other)?.into_snapshot()
    }
}
