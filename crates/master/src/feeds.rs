//! Copies the job history between masters.
//!
//! Each master keeps one pull waiting at every other. A pull says what its sender holds, so it is
//! also the acknowledgement by which a master knows when a majority has its entries.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_history::{Cursors, Entry, Fact, FeedId, History, HistoryError};
use brine_protocol::{JobId, Timestamp};
use brine_raft::{Member, NodeId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};

use crate::master::Master;
use crate::peers::{Request, Response};
use crate::waiters::{Waiter, Waiters};

/// How long a pull waits for news. It bounds how late the feed of a dead master is passed on.
const HOLD: Duration = Duration::from_secs(1);

/// How long a pull may take in all, with a full page over a slow link.
const PULL_LIMIT: Duration = Duration::from_secs(15);

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub(crate) struct Pull {
    from: NodeId,
    cursors: Cursors,
    /// Feeds that the sender writes, or gets straight from their masters.
    except: Vec<FeedId>,
    may_hold: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pulled {
    own_feed: FeedId,
    /// The answering master's clock when the pull came.
    received: Timestamp,
    entries: Vec<Entry>,
    has_more: bool,
}

pub(crate) struct Feeds {
    history: Arc<History>,
    by_job: Waiters<JobId>,
    changes: watch::Sender<()>,
    /// How much of this master's feed each other master holds.
    copies: watch::Sender<HashMap<NodeId, u64>>,
    /// The feed of each master that answers pulls, and when it last did.
    direct: Mutex<HashMap<NodeId, (FeedId, Timestamp)>>,
    /// Held while a job is given its jid and appended.
    pub(crate) last_jid: tokio::sync::Mutex<Option<brine_protocol::Jid>>,
}

impl Feeds {
    pub(crate) fn new(history: History) -> Self {
        Self {
            history: Arc::new(history),
            by_job: Waiters::default(),
            changes: watch::Sender::default(),
            copies: watch::Sender::default(),
            direct: Mutex::default(),
            last_jid: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) async fn with_history<T: Send + 'static>(
        &self,
        work: impl FnOnce(&History) -> Result<T, HistoryError> + Send + 'static,
    ) -> anyhow::Result<T> {
        let history = self.history.clone();
        Ok(spawn_blocking(move || work(&history)).await??)
    }

    /// The number of the last entry of this master's feed.
    pub(crate) fn own_end(&self) -> u64 {
        self.history
            .cursors()
            .get(&self.history.own_feed())
            .copied()
            .unwrap_or(0)
    }

    pub(crate) fn watch_job(&self, job: JobId) -> Waiter<'_, JobId> {
        self.by_job.subscribe(job)
    }
}

impl Master {
    /// Appends to this master's feed, and returns the last entry's number and birth.
    pub(crate) async fn append(
        self: &Arc<Self>,
        facts: Vec<(JobId, Fact)>,
        durable: bool,
    ) -> anyhow::Result<(u64, Timestamp)> {
        let appended = self
            .write(move |history, now| history.append(facts, durable, now))
            .await?;
        appended.ok_or_else(|| anyhow::anyhow!("nothing was appended to the job history"))
    }

    /// Writes and announces in one blocking task, which a caller that gives up cannot cut in two.
    async fn write(
        self: &Arc<Self>,
        write: impl FnOnce(&History, Timestamp) -> Result<Vec<Entry>, HistoryError> + Send + 'static,
    ) -> anyhow::Result<Option<(u64, Timestamp)>> {
        let master = self.clone();
        self.feeds
            .with_history(move |history| {
                let entries = write(history, master.clock.now())?;
                master.feeds.changes.send_replace(());
                master
                    .feeds
                    .by_job
                    .wake(entries.iter().map(|entry| &entry.job));
                for entry in &entries {
                    if let Fact::Published(job) = &entry.fact {
                        master.dispatch.announce_blocking(job.clone(), entry.born);
                    }
                }
                Ok(entries.last().map(|entry| (entry.number, entry.born)))
            })
            .await
    }

    /// Waits until a majority of the voters hold this master's feed up to `number`.
    pub(crate) async fn stored_on_majority(&self, number: u64) {
        let (mut copies, mut views) = (self.feeds.copies.subscribe(), self.node.view());
        loop {
            let is_stored = {
                let (copies, view) = (copies.borrow_and_update(), views.borrow_and_update());
                view.is_majority(|id| {
                    id == self.node.id() || copies.get(&id).copied().unwrap_or(0) >= number
                })
            };
            if is_stored {
                return;
            }
            tokio::select! {
                _ = copies.changed() => {}
                Ok(()) = views.changed() => {}
            }
        }
    }

    /// Fetches all that was on a majority before the call. Returns false if no majority answers.
    pub(crate) async fn catch_up(self: &Arc<Self>, limit: Duration) -> anyhow::Result<bool> {
        let (view, others) = (self.view(), self.others());
        let drain = |member| async move {
            self.drain(member, limit)
                .await
                .map(|done| done.then_some(member.id))
        };
        let mut pulls: FuturesUnordered<_> = others.iter().map(drain).collect();
        let mut heard = vec![self.node.id()];
        while !view.is_majority(|id| heard.contains(&id)) {
            match pulls.next().await {
                Some(member) => heard.extend(member?),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Fetches all that `member` holds. Returns false if it does not answer.
    pub(crate) async fn drain(
        self: &Arc<Self>,
        member: &Member,
        limit: Duration,
    ) -> anyhow::Result<bool> {
        loop {
            match self.pull(member, false, limit).await? {
                Some(Progress::More) => {}
                Some(Progress::Done) => return Ok(true),
                None => return Ok(false),
            }
        }
    }

    async fn pull(
        self: &Arc<Self>,
        member: &Member,
        is_routine: bool,
        limit: Duration,
    ) -> anyhow::Result<Option<Progress>> {
        let (feeds, sent) = (&self.feeds, self.clock.now());
        let mut except = vec![feeds.history.own_feed()];
        if is_routine {
            let direct = feeds.direct.lock();
            let others = direct
                .iter()
                .filter(|(id, (_, at))| **id != member.id && sent < at.plus(2 * HOLD));
            except.extend(others.map(|(_, (feed, _))| *feed));
        }
        let pull = Pull {
            from: self.node.id(),
            cursors: feeds.history.cursors(),
            except,
            may_hold: is_routine,
        };
        let Some(Response::Pulled(mut pulled)) =
            self.peers.ask(member, Request::Pull(pull), limit).await
        else {
            feeds.direct.lock().remove(&member.id);
            return Ok(None);
        };
        feeds
            .direct
            .lock()
            .insert(member.id, (pulled.own_feed, self.clock.now()));

        // Times move to this master's clock as if the pull had taken no time on its way there.
        // That makes every job look older than it is, never younger, however long this took.
        for entry in &mut pulled.entries {
            let since_received = entry.born.micros().saturating_sub(pulled.received.micros());
            entry.born = Timestamp::from_micros(sent.micros().saturating_add(since_received));
        }
        if !pulled.entries.is_empty() {
            self.write(move |history, now| history.absorb(pulled.entries, now))
                .await?;
        }
        Ok(Some(if pulled.has_more {
            Progress::More
        } else {
            Progress::Done
        }))
    }

    pub(crate) async fn answer_pull(&self, pull: Pull) -> anyhow::Result<Pulled> {
        let (feeds, received) = (&self.feeds, self.clock.now());
        let own_feed = feeds.history.own_feed();
        let copied = pull.cursors.get(&own_feed).copied().unwrap_or(0);
        feeds.copies.send_if_modified(|copies| {
            let known = copies.entry(pull.from).or_default();
            std::mem::replace(known, copied.max(*known)) < copied
        });

        let (pull, give_up) = (Arc::new(pull), Instant::now() + HOLD);
        let mut changes = feeds.changes.subscribe();
        let page = loop {
            let asked = pull.clone();
            let page = feeds
                .with_history(move |history| history.entries_after(&asked.cursors, &asked.except))
                .await?;
            if !page.entries.is_empty()
                || !pull.may_hold
                || timeout_at(give_up, changes.changed()).await.is_err()
            {
                break page;
            }
        };
        Ok(Pulled {
            own_feed,
            received,
            entries: page.entries,
            has_more: page.is_full,
        })
    }
}

enum Progress {
    More,
    Done,
}

/// Follows every other member, as the membership changes.
pub(crate) async fn follow_all(master: Arc<Master>) -> anyhow::Result<Infallible> {
    let mut views = master.node.view();
    loop {
        let (members, mut followers) = (views.borrow().members.clone(), JoinSet::new());
        for member in members
            .iter()
            .filter(|member| member.id != master.node.id())
        {
            followers.spawn(follow(master.clone(), member.clone()));
        }
        tokio::select! {
            Some(failure) = followers.join_next() => return failure?,
            true = async { views.wait_for(|view| view.members != members).await.is_ok() } => {}
            // Raft has stopped, and reports why itself.
            else => return std::future::pending().await,
        }
    }
}

async fn follow(master: Arc<Master>, member: Member) -> anyhow::Result<Infallible> {
    loop {
        if master.pull(&member, true, PULL_LIMIT).await?.is_none() {
            sleep(RETRY_PAUSE).await;
        }
    }
}
