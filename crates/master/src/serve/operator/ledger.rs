//! The stored events as a whole: backing them up, and verifying them.

use std::time::Duration;

use brine_protocol::Timestamp;
use brine_protocol::operator::{BackupHeading, Response};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::Operator;
use crate::cluster::master_name;
use crate::cluster::peers::{Request, Response as Answer};
use crate::cluster::{Cluster, ClusterView, storage};
use crate::serve::Master;

/// How long a master has to replay its events.
const REPLAY_LIMIT: Duration = Duration::from_secs(600);

/// Records never change, so all up to one index are a consistent copy, whatever happens meanwhile.
pub(super) async fn back_up(
    cluster: &Cluster,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    cluster.require_current(allow_stale).await?;
    tracing::warn!("{} takes a backup", operator.name);
    let (mut next, last) = (0, cluster.node.applied_index());
    let (taken, root) = (Timestamp::now(), cluster.root.whole());
    operator
        .tell(Response::Backup(BackupHeading {
            root_key: root.secret().clone(),
            generations: root.generations.into(),
            is_secret_retired: cluster.is_secret_retired(),
            taken,
        }))
        .await?;
    while next <= last {
        let store = cluster.node.store().clone();
        let page = spawn_blocking(move || store.records(next..=last)).await??;
        next = page.last().map_or(last, |record| record.index) + 1;
        operator.tell(Response::Records(page)).await?;
    }
    tokio::task::block_in_place(|| storage::note_backup(&cluster.config, taken));
    Ok(())
}

pub(super) async fn verify(master: &Master, operator: &Operator) -> anyhow::Result<()> {
    let cluster = &master.cluster;
    cluster.require_current(false).await?;
    let (index, view) = (cluster.read().index(), cluster.view());
    let replays = view.members.iter().map(async |member| {
        let replay = if member.id == cluster.node.id() {
            master
                .verify(index)
                .await
                .map_err(|error| format!("{error:#}"))
        } else {
            let ask = async {
                cluster.report_of(member).await?;
                cluster
                    .ask(member, Request::Replay(index), REPLAY_LIMIT)
                    .await
            };
            match ask.await {
                Some(Answer::Replay(replay)) => replay,
                _ => Err("it does not answer".into()),
            }
        };
        (master_name(&view, &member.contact.address), replay)
    });
    let mut replays = join_all(replays).await;
    replays.sort_by(|(a, _), (b, _)| a.cmp(b));
    operator.tell(Response::Verified(replays)).await
}
