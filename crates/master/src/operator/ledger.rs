//! The stored events as a whole: backing them up, verifying them, and looking into the past.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use brine_ledger::{Ledger, Record};
use brine_protocol::operator::{BackupHeading, Replay, Response};
use brine_protocol::{Timestamp, codec};
use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Operator, require_current};
use crate::master::{self, Master};
use crate::peers::{Request, Response as Answer};

/// How long a master has to reach an index, and then to replay.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(20);
const REPLAY_LIMIT: Duration = Duration::from_secs(600);

/// Records never change, so all up to one index are a consistent copy, whatever happens meanwhile.
pub(super) async fn back_up(
    master: &Arc<Master>,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    require_current(master, allow_stale).await?;
    tracing::warn!("{} takes a backup", operator.name);
    let (mut next, last) = (0, master.node.applied_index());
    operator
        .tell(Response::Backup(BackupHeading {
            root_key: master.root.secret().clone(),
            taken: Timestamp::now(),
        }))
        .await?;
    while next <= last {
        let store = master.node.store().clone();
        let page = spawn_blocking(move || store.records(next..=last)).await??;
        next = page.last().map_or(last, |record| record.index) + 1;
        operator.tell(Response::Records(page)).await?;
    }
    Ok(())
}

pub(super) async fn verify(master: &Arc<Master>, operator: &Operator) -> anyhow::Result<()> {
    require_current(master, false).await?;
    let (index, view) = (master.keys.read().index(), master.view());
    let replays = view.members.iter().map(async |member| {
        let replay = if member.id == master.node.id() {
            master
                .replay(index)
                .await
                .map_err(|error| format!("{error:#}"))
        } else {
            let ask = async {
                master.report_of(member).await?;
                master
                    .peers
                    .ask(member, Request::Replay(index), REPLAY_LIMIT)
                    .await
            };
            match ask.await {
                Some(Answer::Replay(replay)) => replay,
                _ => Err("it does not answer".into()),
            }
        };
        (master::name(&view, &member.contact.address), replay)
    });
    let mut replays = join_all(replays).await;
    replays.sort_by(|(a, _), (b, _)| a.cmp(b));
    operator.tell(Response::Verified(replays)).await
}

impl Master {
    pub(crate) async fn replay(&self, index: u64) -> anyhow::Result<Replay> {
        ensure!(
            timeout(CATCH_UP_LIMIT, self.node.applied(index)).await == Ok(true),
            "it has not reached entry {index}"
        );
        let keys = self.keys.clone();
        let (served_index, served) = spawn_blocking(move || {
            let ledger = keys.read();
            (ledger.index(), ledger.digest())
        })
        .await?;
        self.node.applied(served_index).await;

        let store = self.node.store().clone();
        spawn_blocking(move || {
            let (mut ledger, mut hash, mut events) = (Ledger::default(), Sha256::new(), 0);
            for stored in store.all_records(served_index) {
                let stored = stored?;
                let record: Record = codec::decode(&stored.bytes)?;
                ledger.apply(stored.index, &record);
                if stored.index <= index {
                    events += record.events.len() as u64;
                    hash.update(codec::encode(&(stored.index, record)));
                }
                if stored.index == index {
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
    pub(super) async fn ledger_at(&self, time: Timestamp) -> anyhow::Result<Ledger> {
        let (store, last) = (self.node.store().clone(), self.node.applied_index());
        spawn_blocking(move || {
            let mut ledger = Ledger::default();
            for stored in store.all_records(last) {
                let stored = stored?;
                let record: Record = codec::decode(&stored.bytes)?;
                if record.origin.at > time {
                    break;
                }
                ledger.apply(stored.index, &record);
            }
            Ok(ledger)
        })
        .await?
    }
}
