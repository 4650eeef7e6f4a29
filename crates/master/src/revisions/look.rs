//! Has this master's folders looked at, one look at a time, for all who wait.

mod decide;
mod publisher;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_config::FileserverConfig;
use brine_os::log::Repeats;
use brine_protocol::operator::FolderState;
use brine_protocol::revision::RevisionId;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use self::publisher::{Publisher, Standing};
use super::Holdings;
use crate::cluster::{Cluster, ClusterView};

/// For how long a look can hold up a job.
const JOB_WAIT: Duration = Duration::from_secs(8);

/// The most updates that wait for their turn.
const MAX_UPDATES: usize = 64;

pub(crate) struct Folders {
    cluster: Arc<Cluster>,
    holdings: Arc<Holdings>,
    config_dir: PathBuf,
    config: Mutex<Arc<FileserverConfig>>,
    asked: Notify,
    updates: Mutex<Vec<Update>>,
    progress: watch::Sender<Progress>,
}

struct Update {
    who: String,
    activates: bool,
    outcome: oneshot::Sender<anyhow::Result<RevisionId>>,
}

#[derive(Clone, Default)]
struct Progress {
    begun: u64,
    ended: u64,
    /// Until when the look that is under way may be waited for.
    patience: Option<Instant>,
    /// What the last look came to.
    standing: Option<Result<Standing, String>>,
}

impl Folders {
    pub(super) fn new(cluster: Arc<Cluster>, holdings: Arc<Holdings>, config_dir: PathBuf) -> Self {
        Self {
            config: Mutex::new(Arc::new(cluster.config.fileserver.clone())),
            cluster,
            holdings,
            config_dir,
            asked: Notify::new(),
            updates: Mutex::default(),
            progress: watch::Sender::default(),
        }
    }

    pub(crate) fn reconfigure(&self, config: FileserverConfig) {
        *self.config.lock() = Arc::new(config);
        self.asked.notify_one();
    }

    /// Returns once an edit that was made before the call is published, or cannot be soon. Then it
    /// gives a sentence on that.
    pub(crate) async fn look(&self) -> Option<String> {
        if self.cluster.level().is_one() {
            return None;
        }
        let mut progress = self.progress.subscribe();
        let (next, latest) = (progress.borrow().begun + 1, Instant::now() + JOB_WAIT);
        self.asked.notify_one();
        loop {
            let (ended, patience) = {
                let now = progress.borrow_and_update();
                (now.ended, now.patience)
            };
            if ended >= next {
                return self
                    .trouble()
                    .map(|trouble| format!("On this master, {}.", trouble.trim_end_matches('.')));
            } else if timeout_at(patience.unwrap_or(latest).min(latest), progress.changed())
                .await
                .is_err()
            {
                return Some("This master is still reading or copying its files, so the job reads the revision from before.".into());
            }
        }
    }

    /// Publishes the folders, whatever they were before.
    pub(crate) async fn update(&self, who: String, activates: bool) -> anyhow::Result<RevisionId> {
        let (outcome, result) = oneshot::channel();
        {
            let mut updates = self.updates.lock();
            updates.retain(|update| !update.outcome.is_closed());
            anyhow::ensure!(
                updates.len() < MAX_UPDATES,
                "{MAX_UPDATES} updates wait at this master already"
            );
            updates.push(Update {
                who,
                activates,
                outcome,
            });
        }
        self.asked.notify_one();
        result.await.context("this master is stopping")?
    }

    /// `None` until it has looked, and while the cluster has no revision of its own.
    pub(crate) fn state(&self) -> Option<FolderState> {
        let current = self.cluster.read().revisions().current()?;
        Some(match self.progress.borrow().standing.as_ref()? {
            Ok(Standing::Holds(revision)) if *revision == current => FolderState::Current,
            Ok(Standing::Empty) => FolderState::Missing,
            Ok(Standing::Holds(_)) | Err(_) => FolderState::Differ,
        })
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let current = self.cluster.read().revisions().current();
        match self.progress.borrow().standing.as_ref()? {
            Ok(Standing::Holds(revision)) if Some(*revision) != current => Some(
                "its files or pillar are not the cluster's current revision, and are not served; `brine-run fileserver.update` there publishes them".into(),
            ),
            Ok(_) => None,
            Err(cause) => Some(format!("its files and pillar are not published: {cause}")),
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        let (mut publisher, mut repeats) = (Publisher::new(self), Repeats::default());
        let mut due = Instant::now();
        loop {
            tokio::select! {
                () = self.asked.notified() => {}
                () = sleep_until(due) => {}
            }
            self.progress.send_modify(|progress| {
                progress.begun += 1;
                progress.patience = Some(Instant::now() + JOB_WAIT);
            });
            let (config, is_due) = (self.config.lock().clone(), due <= Instant::now());
            let updates = std::mem::take(&mut *self.updates.lock());
            let mut outcomes = Vec::new();
            for Update {
                who,
                activates,
                outcome,
            } in updates
                .into_iter()
                .filter(|update| !update.outcome.is_closed())
            {
                outcomes.push((outcome, publisher.update(&config, &who, activates).await));
            }
            let standing = match self.cluster.level().is_one() {
                true => None,
                false => Some(
                    publisher
                        .look(&config, is_due)
                        .await
                        .map_err(|error| format!("{error:#}")),
                ),
            };
            match &standing {
                Some(Err(cause)) if repeats.is_new(cause) => {
                    tracing::warn!("the files and pillar are not published: {cause}")
                }
                Some(Err(_)) => {}
                _ => repeats.clear(),
            }
            self.progress.send_modify(|progress| {
                (progress.ended, progress.patience, progress.standing) =
                    (progress.begun, None, standing);
            });
            outcomes
                .into_iter()
                .for_each(|(to, outcome)| drop(to.send(outcome)));
            if is_due {
                due = Instant::now() + config.interval;
            }
        }
    }

    /// Lets the jobs that wait for this look go on.
    fn release_jobs(&self) {
        self.progress
            .send_modify(|progress| progress.patience = Some(Instant::now()));
    }
}
