//! Makes a cluster of one out of a store, while Raft is not running.

use brine_protocol::codec;
use rocksdb::{IteratorMode, WriteBatch};

use super::format::{Entry, LogId, Membership, Payload, Position, Vote};
use super::{Flush, Store, StoreError, key};
use crate::types::NodeInfo;
use crate::{Contact, Machine, MachineError, Record};

impl Store {
    /// Adds the next records of a backup to a store that has never run.
    pub fn import(&self, records: Vec<Record>) -> Result<(), StoreError> {
        let mut position: Position = self.get(key::APPLIED)?.unwrap_or_default();
        let mut batch = WriteBatch::default();
        for Record { index, bytes } in records {
            batch.put(key::numbered(key::RECORD, index), bytes);
            position.applied = Some(LogId {
                term: 0,
                node: self.node_id,
                index,
            });
            position.records.0 += 1;
        }
        batch.put(key::APPLIED, codec::encode(&position));
        self.write(batch, Flush::WithTheNext)
    }

    /// Makes this node the only member, in one write. `machine` must be new.
    ///
    /// The whole log is carried out, and then `command`. An entry that this node does not know to
    /// be committed may have been acknowledged all the same.
    pub fn start_anew(
        &self,
        machine: &dyn Machine,
        command: &[u8],
        contact: Contact,
    ) -> Result<(), MachineError> {
        let mut position: Position = self.get(key::APPLIED)?.unwrap_or_default();
        let (mut index, mut found) = (position.applied.map_or(0, |id| id.index), 0);
        for record in self.all_records(index) {
            let record = record?;
            machine.replay(record.index, &record.bytes)?;
            found += 1;
        }
        if found != position.records.0 {
            return Err(format!(
                "the store holds {found} records where it should hold {}",
                position.records.0
            )
            .into());
        }

        let mut batch = WriteBatch::default();
        batch.delete_range(
            key::numbered(key::RECORD, index + 1),
            key::numbered(key::RECORD, u64::MAX),
        );
        let mut execute = |index, command: &[u8]| {
            if let Some(record) = machine.execute(index, command)?.record {
                batch.put(key::numbered(key::RECORD, index), record);
                position.records.0 += 1;
            }
            Ok::<_, MachineError>(())
        };
        for row in self.scan(key::ENTRY, index + 1..=u64::MAX, IteratorMode::Start) {
            let entry: Entry = self.decode(&row?.bytes)?;
            index = entry.id.index;
            if let Payload::Command(command) = entry.payload {
                execute(index, &command.0)?;
            }
        }
        execute(index + 1, command)?;

        let (node, term) = (
            self.node_id,
            self.get::<Vote>(key::VOTE)?.map_or(0, |vote| vote.term) + 1,
        );
        let last = LogId {
            term,
            node,
            index: index + 1,
        };
        let alone = Membership {
            voters: vec![[node].into()],
            nodes: [(
                node,
                NodeInfo {
                    contact,
                    slot: 0,
                    level: crate::Level::ONE,
                },
            )]
            .into(),
        };
        (position.applied, position.membership) = (Some(last), Some((last, alone)));
        batch.delete_range(
            key::numbered(key::ENTRY, 0),
            key::numbered(key::ENTRY, u64::MAX),
        );
        batch.put(
            key::VOTE,
            codec::encode(&Vote {
                term,
                node,
                committed: false,
            }),
        );
        batch.put(key::PURGED, codec::encode(&last));
        batch.put(key::COMMITTED, codec::encode(&Some(last)));
        batch.put(key::APPLIED, codec::encode(&position));
        batch.put(key::SNAPSHOT, codec::encode(&position));
        Ok(self.write(batch, Flush::Now)?)
    }
}
