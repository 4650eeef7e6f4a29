//! What a master does by itself, from time to time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_ledger::Action;
use brine_os::log::Repeats;
use brine_protocol::{RequestId, Timestamp};
use tokio::time::sleep;

use crate::master::Master;
use crate::{clock, seat, storage};

const QUORUM_CHECK: Duration = Duration::from_secs(1);
const ROTATION_CHECK: Duration = Duration::from_secs(1);
const EXPIRY_CHECK: Duration = Duration::from_secs(10);
const ROSTER_SWEEP: Duration = Duration::from_secs(600);
const OPEN_FILES_CHECK: Duration = Duration::from_secs(30);
const MEMORY_RELEASE: Duration = Duration::from_secs(5);
const PEER_CHECK: Duration = Duration::from_secs(60);

pub(crate) async fn run(master: &Arc<Master>) -> anyhow::Result<Infallible> {
    tokio::select! {
        never = watch_quorum(master) => Ok(never),
        never = rotate_on_time(master) => Ok(never),
        never = watch_peers(master) => Ok(never),
        never = watch_open_files(master) => Ok(never),
        never = release_memory() => Ok(never),
        never = seat::shed_leadership(master) => Ok(never),
        failure = storage::keep_mark(master) => failure,
        failure = clock::keep_marked(master) => failure,
        failure = expire_jobs(master) => failure,
        failure = sweep_roster(master) => failure,
    }
}

async fn watch_quorum(master: &Master) -> Infallible {
    loop {
        let has_quorum = master.confirm_current().await.is_ok();
        match (
            master.has_quorum.swap(has_quorum, Ordering::Relaxed),
            has_quorum,
        ) {
            (true, false) => {
                tracing::warn!("no quorum: keys cannot change, and known minions can still log in")
            }
            (false, true) => tracing::warn!("the quorum is back"),
            _ => {}
        }
        sleep(QUORUM_CHECK).await;
    }
}

/// The leader alone looks at its clock, so that a master whose clock is ahead cannot find every
/// rotation overdue that another has just made.
async fn rotate_on_time(master: &Master) -> Infallible {
    loop {
        sleep(ROTATION_CHECK).await;
        let (epoch, rotated_at) = {
            let ledger = master.keys.read();
            (ledger.epoch(), ledger.rotated_at())
        };
        let age = rotated_at.and_then(|then| Timestamp::now().since(then));
        let is_due = age
            .zip(master.config.publish_session)
            .is_some_and(|(age, limit)| age >= limit);
        if is_due && master.leads() {
            let rotate = Action::Rotate { from: Some(epoch) };
            if let Err(error) = master
                .propose(RequestId::random(), "publish_session", rotate)
                .await
            {
                tracing::info!("the AES key is due to rotate, and {error}");
            }
        }
    }
}

async fn watch_peers(master: &Master) -> Infallible {
    let mut repeats = Repeats::default();
    loop {
        let troubles = master.peers_in_other_clusters().await.join("; ");
        if repeats.is_new(&troubles) && !troubles.is_empty() {
            tracing::error!("{troubles}");
        }
        sleep(PEER_CHECK).await;
    }
}

async fn watch_open_files(master: &Master) -> Infallible {
    let mut repeats = Repeats::default();
    loop {
        if let Some(lack) = master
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
        drop(tokio::task::spawn_blocking(brine_os::process::release_free_memory).await);
        sleep(MEMORY_RELEASE).await;
    }
}

async fn expire_jobs(master: &Master) -> anyhow::Result<Infallible> {
    let (keep, max_bytes) = (master.config.keep_jobs, master.config.job_history_bytes);
    loop {
        sleep(EXPIRY_CHECK).await;
        let now = master.clock.now();
        master
            .feeds
            .with_history(move |history| history.expire(now, keep, max_bytes))
            .await?;
    }
}

async fn sweep_roster(master: &Arc<Master>) -> anyhow::Result<Infallible> {
    loop {
        sleep(ROSTER_SWEEP).await;
        master.sweep_roster().await?;
    }
}
