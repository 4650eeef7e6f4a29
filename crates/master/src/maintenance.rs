//! What a master does by itself, from time to time.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_jobflow::clock::{MARK_EVERY, MarkSchedule};
use brine_jobflow::{Dispatch, Feeds};
use brine_ledger::Action;
use brine_os::log::Repeats;
use brine_protocol::{RequestId, Timestamp};
use tokio::time::sleep;

use crate::cluster::clock::SteadyClock;
use crate::cluster::{Cluster, ClusterView, storage};
use crate::minions::Minions;

const QUORUM_CHECK: Duration = Duration::from_secs(1);
const ROTATION_CHECK: Duration = Duration::from_secs(1);
const EXPIRY_CHECK: Duration = Duration::from_secs(10);
const ROSTER_SWEEP: Duration = Duration::from_secs(600);
const OPEN_FILES_CHECK: Duration = Duration::from_secs(30);
const MEMORY_RELEASE: Duration = Duration::from_secs(5);
const PEER_CHECK: Duration = Duration::from_secs(60);

pub(crate) async fn run(
    cluster: &Cluster,
    feeds: &Feeds,
    minions: &Minions,
) -> anyhow::Result<Infallible> {
    tokio::select! {
        never = watch_quorum(cluster) => Ok(never),
        never = rotate_on_time(cluster) => Ok(never),
        never = watch_peers(cluster) => Ok(never),
        never = watch_open_files(minions) => Ok(never),
        never = release_memory() => Ok(never),
        never = cluster.shed_leadership() => Ok(never),
        never = cluster.record_members() => Ok(never),
        failure = storage::keep_mark(cluster) => failure,
        failure = mark_clock(cluster, feeds, &minions.dispatch) => failure,
        failure = expire_jobs(&cluster.config, cluster.clock, feeds) => failure,
        failure = sweep_roster(feeds) => failure,
    }
}

async fn watch_quorum(cluster: &Cluster) -> Infallible {
    loop {
        let has_quorum = cluster.confirm_current().await;
        let had_quorum = cluster.has_quorum.swap(has_quorum, Ordering::Relaxed);
        match (had_quorum, has_quorum) {
            (true, false) => {
                tracing::warn!("no quorum: keys cannot change, and known minions can still log in")
            }
            (false, true) => tracing::warn!("the quorum is back"),
            _ => {}
        }
        sleep(QUORUM_CHECK).await;
    }
}

/// Only the leader rotates. Otherwise a master whose clock is ahead would find every rotation
/// overdue that another has just made.
async fn rotate_on_time(cluster: &Cluster) -> Infallible {
    loop {
        sleep(ROTATION_CHECK).await;
        let (epoch, rotated_at) = {
            let ledger = cluster.read();
            (ledger.epoch(), ledger.rotated_at())
        };
        let age = rotated_at.and_then(|then| Timestamp::now().since(then));
        let is_due = age
            .zip(cluster.config.publish_session)
            .is_some_and(|(age, limit)| age >= limit);
        if is_due && cluster.leads() {
            let rotate = Action::Rotate { from: Some(epoch) };
            if let Err(error) = cluster
                .propose(RequestId::random(), "publish_session", rotate)
                .await
            {
                tracing::info!("the AES key is due to rotate, and {error}");
            }
        }
    }
}

async fn watch_peers(cluster: &Cluster) -> Infallible {
    let mut repeats = Repeats::default();
    loop {
        let troubles = cluster.peers_in_other_clusters().await.join("; ");
        if repeats.is_new(&troubles) && !troubles.is_empty() {
            tracing::error!("{troubles}");
        }
        sleep(PEER_CHECK).await;
    }
}

async fn watch_open_files(minions: &Minions) -> Infallible {
    let mut repeats = Repeats::default();
    loop {
        if let Some(lack) = minions
            .lack_of_open_files()
            .filter(|lack| repeats.is_new(lack))
        {
            tracing::error!("{lack}");
        }
        sleep(OPEN_FILES_CHECK).await;
    }
}

async fn release_memory() -> Infallible {
    loop {
        let _ = tokio::task::spawn_blocking(brine_os::process::release_free_memory).await;
        sleep(MEMORY_RELEASE).await;
    }
}

async fn mark_clock(
    cluster: &Cluster,
    feeds: &Feeds,
    dispatch: &Dispatch,
) -> anyhow::Result<Infallible> {
    let mut schedule = MarkSchedule::new(feeds.bytes());
    loop {
        sleep(MARK_EVERY).await;
        if schedule.is_due(feeds.bytes(), dispatch.startable_jobs()) {
            cluster.clock.mark(&cluster.config).await?;
        }
    }
}

async fn expire_jobs(
    config: &MasterConfig,
    clock: SteadyClock,
    feeds: &Feeds,
) -> anyhow::Result<Infallible> {
    let (keep, max_bytes) = (config.keep_jobs, config.job_history_bytes);
    loop {
        sleep(EXPIRY_CHECK).await;
        let now = clock.now();
        feeds
            .with_history(move |history| history.expire(now, keep, max_bytes))
            .await?;
    }
}

async fn sweep_roster(feeds: &Feeds) -> anyhow::Result<Infallible> {
    loop {
        sleep(ROSTER_SWEEP).await;
        feeds.sweep_roster().await?;
    }
}
