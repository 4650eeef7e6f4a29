//! What a master does by itself, from time to time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_history::Activity;
use brine_jobflow::clock::{MARK_EVERY, MarkSchedule};
use brine_jobflow::{Dispatch, Feeds, Jobs};
use brine_ledger::Action;
use brine_os::log::Repeats;
use brine_protocol::{RequestId, Timestamp};
use futures_util::future::join;
use tokio::time::{Instant, sleep};

use crate::audit::Audit;
use crate::cluster::{Cluster, ClusterView, storage};
use crate::minions::Minions;

const QUORUM_CHECK: Duration = Duration::from_secs(1);
const CONTACT_CHECK: Duration = Duration::from_millis(250);
const ROTATION_CHECK: Duration = Duration::from_secs(1);
const EXPIRY_CHECK: Duration = Duration::from_secs(10);
const ROSTER_SWEEP: Duration = Duration::from_secs(600);
const OPEN_FILES_CHECK: Duration = Duration::from_secs(30);
const MEMORY_RELEASE: Duration = Duration::from_secs(5);
const PEER_CHECK: Duration = Duration::from_secs(60);

/// For how long a job that was at work may be out of sight, and still count as running. Its minion
/// may be cut off.
const UNSEEN_LIMIT: Duration = Duration::from_hours(1);

pub(crate) async fn run(
    cluster: &Cluster,
    feeds: &Feeds,
    jobs: &Jobs,
    minions: &Minions,
    audit: &Audit,
) -> anyhow::Result<Infallible> {
    tokio::select! {
        never = watch_quorum(cluster) => Ok(never),
        never = watch_contact(cluster, feeds) => Ok(never),
        never = cluster.follow_own_address() => Ok(never),
        never = minions.spread() => Ok(never),
        never = minions.provide_standbys() => Ok(never),
        never = rotate_on_time(cluster) => Ok(never),
        never = watch_peers(cluster) => Ok(never),
        never = watch_open_files(minions) => Ok(never),
        never = release_memory() => Ok(never),
        never = cluster.shed_leadership() => Ok(never),
        never = cluster.record_members() => Ok(never),
        failure = storage::keep_mark(cluster) => failure,
        failure = mark_clock(cluster, feeds, &minions.dispatch) => failure,
        failure = expire_jobs(cluster, feeds, jobs, audit) => failure,
        failure = sweep_roster(feeds) => failure,
    }
}

async fn watch_quorum(cluster: &Cluster) -> Infallible {
    loop {
        let asked = Instant::now();
        let has_quorum = cluster.confirm_current().await;
        cluster.condition.lock().quorum_latency = has_quorum.then(|| asked.elapsed());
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

/// A master that cannot pass jobs to a majority gives way: its minions move, and another leads.
async fn watch_contact(cluster: &Cluster, feeds: &Feeds) -> Infallible {
    loop {
        let trouble = feeds
            .trouble()
            .map(|trouble| trouble.describe(&cluster.view()));
        cluster.node.set_eager(trouble.is_none());
        let before = std::mem::replace(&mut cluster.condition.lock().trouble, trouble.clone());
        match trouble {
            _ if trouble == before => {}
            Some(cause) => tracing::warn!("this master gives way to the others: {cause}"),
            None => tracing::warn!("this master is in contact with a majority again"),
        }
        sleep(CONTACT_CHECK).await;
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

/// Spares the jobs that are at work on any minion or branch, at any master.
async fn expire_jobs(
    cluster: &Cluster,
    feeds: &Feeds,
    jobs: &Jobs,
    audit: &Audit,
) -> anyhow::Result<Infallible> {
    let (keep, max_bytes) = (cluster.config.keep_jobs, cluster.config.job_history_bytes);
    let mut seen_open = HashMap::new();
    let started = cluster.clock.now();
    loop {
        sleep(EXPIRY_CHECK).await;
        let now = cluster.clock.now();
        let (here, elsewhere) = join(jobs.open_jobs(), cluster.open_jobs_elsewhere()).await;
        seen_open.extend(here.into_iter().chain(elsewhere).map(|job| (job, now)));
        seen_open.retain(|_, seen| now < seen.plus(UNSEEN_LIMIT));
        let (open, on_record) = (seen_open.clone(), audit.complete_until());
        let activity = move |job, came: Timestamp, ttl| match open.get(&job) {
            Some(seen) if *seen == now => Activity::Running,
            // On record rests on this: no flood of jobs pushes one out before the audit log has it.
            seen if Some(seen.map_or(came, |seen| seen.plus(EXPIRY_CHECK))) > on_record => {
                Activity::Running
            }
            // A young job may have started since the masters were asked.
            _ if now < came.plus(EXPIRY_CHECK) => Activity::Running,
            None if now > came.plus(ttl).max(started).plus(UNSEEN_LIMIT) => Activity::Ended,
            _ => Activity::Unknown,
        };
        feeds
            .with_history(move |history| history.expire(now, keep, max_bytes, activity))
            .await?;
    }
}

async fn sweep_roster(feeds: &Feeds) -> anyhow::Result<Infallible> {
    loop {
        sleep(ROSTER_SWEEP).await;
        feeds.sweep_roster().await?;
    }
}
