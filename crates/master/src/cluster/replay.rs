//! Rebuilds the ledger from its stored records: to verify them, or to look into the past.

use std::time::Duration;

use anyhow::ensure;
use brine_ledger::{Ledger, Record, Revisions};
use brine_protocol::operator::{Replay, StoredRecord};
use brine_protocol::{LogIndex, Timestamp, codec};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Cluster;

/// How long a master has to reach the index that it is asked to replay to.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(20);

impl Cluster {
    pub(crate) async fn replay(&self, index: LogIndex) -> anyhow::Result<Replay> {
        ensure!(
            timeout(CATCH_UP_LIMIT, self.node.applied(index)).await == Ok(true),
            "it has not reached entry {index}"
        );
        let replica = self.replica.clone();
        let (served_index, served) = spawn_blocking(move || {
            let ledger = replica.ledger.read();
            (ledger.index(), ledger.digest())
        })
        .await?;
        self.node.applied(served_index).await;

        let store = self.node.store().clone();
        spawn_blocking(move || {
            let mut ledger = Ledger::default();
            let mut hash = Sha256::new();
            let mut events = 0;
            for stored in store.all_records(served_index) {
                let stored = stored?;
                let record: Record = codec::decode(&stored.bytes)?;
                ledger.apply(stored.index, &record);
                if stored.index <= index {
                    events += record.events.len() as u64;
                    hash_record(&mut hash, &stored);
                }
                // 0.1.0 hashes the state too. At later levels the state's layout is each release's
                // own, and is compared only with that master's memory.
                if stored.index == index && ledger.level().is_one() {
                    hash.update(ledger.digest());
                }
            }
            Ok(Replay {
                index,
                events,
                hash: hex::encode(hash.finalize()),
                matches_memory: ledger.digest() == served,
            })
        })
        .await?
    }

    /// The ledger before the first command that was made after `time`.
    pub(crate) async fn ledger_at(&self, time: Timestamp) -> anyhow::Result<Ledger> {
        self.rebuild(self.node.applied_index(), Some(time)).await
    }

    /// The revisions once the record at `index` was applied.
    pub(crate) async fn revisions_at(&self, index: LogIndex) -> anyhow::Result<Revisions> {
        let unchanged = Some(self.read())
            .filter(|ledger| ledger.index() == index)
            .map(|ledger| ledger.revisions().clone());
        match unchanged {
            Some(revisions) => Ok(revisions),
            None => Ok(self.rebuild(index, None).await?.revisions().clone()),
        }
    }

    async fn rebuild(&self, last: LogIndex, until: Option<Timestamp>) -> anyhow::Result<Ledger> {
        let store = self.node.store().clone();
        spawn_blocking(move || {
            let mut ledger = Ledger::default();
            for stored in store.all_records(last) {
                let stored = stored?;
                let record: Record = codec::decode(&stored.bytes)?;
                if until.is_some_and(|time| record.origin.at > time) {
                    break;
                }
                ledger.apply(stored.index, &record);
            }
            Ok(ledger)
        })
        .await?
    }
}

/// Hashes the bytes as they are stored, so that no release's encoder has a part in it. They go in as
/// 0.1.0 has them: the format, and then a MessagePack pair of the index and the record.
fn hash_record(hash: &mut Sha256, stored: &StoredRecord) {
    const PAIR: u8 = 0x92;
    let (format, record) = stored.bytes.split_at(1);
    hash.update(format);
    hash.update([PAIR]);
    hash.update(&codec::encode(&stored.index)[1..]);
    hash.update(record);
}
