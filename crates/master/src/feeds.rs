//! Copies the job history between masters.
//!
//! Each master keeps one pull waiting at every other. A pull says what its sender holds, so it is
//! also the acknowledgement by which a master knows when a majority has its entries.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_history::{History, HistoryError};
use brine_jobs::{Body, Cursors, Entry, Fact, FeedId, Job};
use brine_os::log::Chain;
use brine_protocol::{JobId, Timestamp};
use brine_raft::{Member, NodeId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};

use crate::master::Master;
use crate::peers::{Request, Response};
use crate::waiters::{Waiter, Waiters};

/// How long a pull waits for news. It bounds how late the feed of a dead master is passed on.
const HOLD: Duration = Duration::from_secs(1);

/// How long a pull may take in all, with a full page over a slow link.
const PULL_LIMIT: Duration = Duration::from_secs(15);

/// A pull that was on its way for longer says too little of the age of a job.
const PROMPT: Duration = Duration::from_millis(500);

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
    /// For how long it was held there.
    held: Duration,
    entries: Vec<Entry>,
    has_more: bool,
    /// Whether the sender is a member, as far as the answering master knows.
    is_member: bool,
}

pub(crate) struct Feeds {
    history: Arc<History>,
    by_job: Waiters<JobId>,
    changes: watch::Sender<()>,
    failure: watch::Sender<Option<String>>,
    /// Notified when another master does not count this one as a member.
    pub(crate) disowned: Notify,
    /// What each other master holds.
    copies: watch::Sender<HashMap<NodeId, Cursors>>,
    /// The feed of each master that answers pulls, and when it last did.
    direct: Mutex<HashMap<NodeId, (FeedId, Timestamp)>>,
    /// Held while a job is given its jid.
    pub(crate) last_jid: tokio::sync::Mutex<Option<brine_protocol::Jid>>,
}

impl Feeds {
    pub(crate) fn new(history: History) -> Self {
        Self {
            history: Arc::new(history),
            by_job: Waiters::default(),
            changes: watch::Sender::default(),
            failure: watch::Sender::default(),
            disowned: Notify::new(),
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
        let outcome = spawn_blocking(move || work(&history)).await?;
        Ok(outcome
            .inspect_err(|error| drop(self.failure.send_replace(Some(Chain(error).to_string()))))?)
    }

    /// Waits until any use of the history has failed.
    pub(crate) async fn failure(&self) -> anyhow::Error {
        let mut failures = self.failure.subscribe();
        let cause = failures
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone());
        anyhow::Error::msg(cause.unwrap_or_default()).context(crate::storage::STOPPED)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.history.bytes()
    }

    /// Whether that master has answered lately.
    pub(crate) fn is_in_touch(&self, member: NodeId, now: Timestamp) -> bool {
        self.direct
            .lock()
            .get(&member)
            .is_some_and(|(_, at)| now < at.plus(3 * HOLD))
    }

    pub(crate) fn own_feed(&self) -> FeedId {
        self.history.own_feed()
    }

    pub(crate) async fn job(&self, id: JobId) -> anyhow::Result<Option<(Arc<Job>, Timestamp)>> {
        self.with_history(move |history| history.job(id)).await
    }

    pub(crate) fn watch_job(&self, job: JobId) -> Waiter<'_, JobId> {
        self.by_job.subscribe(job)
    }
}

impl Master {
    /// Appends to this master's feed, and returns how far a master must have come to hold it.
    pub(crate) async fn append(
        self: &Arc<Self>,
        bodies: Vec<Body>,
        durable: bool,
    ) -> anyhow::Result<Cursors> {
        self.append_as_of(bodies, durable, self.clock.now()).await
    }

    pub(crate) async fn append_as_of(
        self: &Arc<Self>,
        bodies: Vec<Body>,
        durable: bool,
        published_at: Timestamp,
    ) -> anyhow::Result<Cursors> {
        self.write(move |history| history.append(bodies, durable, published_at))
            .await
    }

    /// Writes and announces in one blocking task, which a caller that gives up cannot cut in two.
    async fn write(
        self: &Arc<Self>,
        write: impl FnOnce(&History) -> Result<Vec<Entry>, HistoryError> + Send + 'static,
    ) -> anyhow::Result<Cursors> {
        let master = self.clone();
        self.feeds
            .with_history(move |history| Ok(master.announce(write(history)?)))
            .await
    }

    fn announce(&self, entries: Vec<Entry>) -> Cursors {
        self.feeds.changes.send_replace(());
        let mut heard = Vec::new();
        let (mut notes, mut jobs, mut published, mut end) =
            (Vec::new(), Vec::new(), Vec::new(), Cursors::new());
        for Entry {
            feed,
            number,
            appended_at: published_at,
            body,
            ..
        } in entries
        {
            match body {
                Body::Roster(note) => notes.push(note),
                // Only facts count towards the end: a note may be replaced before it is copied.
                Body::Fact(job, fact) => {
                    end.insert(feed, number);
                    jobs.push(job);
                    self.keys.events().fact(job, &fact);
                    match fact {
                        Fact::Published(job) => published.push((job, published_at)),
                        Fact::Heard(outcomes) => heard.push((
                            job,
                            outcomes.into_iter().map(|(minion, _)| minion).collect(),
                        )),
                        _ => {}
                    }
                }
            }
        }
        self.roster.apply(notes);
        self.feeds.by_job.wake(&jobs);
        for (job, published_at) in published {
            self.branches.announce(&job, published_at);
            self.dispatch.announce_blocking(job, published_at);
        }
        for (job, minions) in heard {
            self.dispatch.heard(job, minions);
        }
        end
    }

    /// Waits until a majority of the voters have come as far as `end`.
    pub(crate) async fn stored_on_majority(&self, end: &Cursors) {
        let (mut copies, mut views) = (self.feeds.copies.subscribe(), self.node.view());
        loop {
            let is_stored = {
                let (copies, view) = (copies.borrow_and_update(), views.borrow_and_update());
                view.is_majority(|id| {
                    let holds = |(feed, number)| {
                        copies.get(&id).and_then(|cursors| cursors.get(feed)) >= Some(number)
                    };
                    id == self.node.id() || end.iter().all(holds)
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
        let mut answer = self.ask_for_entries(member, is_routine, limit).await;
        // A pull that sat out a pause or a cut would make a fresh job look expired for good.
        let is_late = |(sent, pulled): &(Timestamp, Pulled)| {
            let has_job = pulled
                .entries
                .iter()
                .any(|entry| matches!(entry.body, Body::Fact(_, Fact::Published(_))));
            has_job && self.clock.age(*sent).saturating_sub(pulled.held) > PROMPT
        };
        if answer.as_ref().is_some_and(is_late) {
            answer = self.ask_for_entries(member, false, limit).await;
        }
        let Some((sent, mut pulled)) = answer else {
            return Ok(None);
        };
        // Times move to this master's clock as if the pull had taken no time on its way there.
        // That makes every job look older than it is, never younger, however long this took.
        for entry in &mut pulled.entries {
            let since_received = entry
                .appended_at
                .micros()
                .saturating_sub(pulled.received.micros());
            entry.appended_at =
                Timestamp::from_micros(sent.micros().saturating_add(since_received));
        }
        if !pulled.entries.is_empty() {
            let now = self.clock.now();
            self.write(move |history| history.absorb(pulled.entries, now))
                .await?;
        }
        Ok(Some(if pulled.has_more {
            Progress::More
        } else {
            Progress::Done
        }))
    }

    /// The answer, and when it was asked for.
    async fn ask_for_entries(
        &self,
        member: &Member,
        is_routine: bool,
        limit: Duration,
    ) -> Option<(Timestamp, Pulled)> {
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
        let Some(Response::Pulled(pulled)) =
            self.peers.ask(member, Request::Pull(pull), limit).await
        else {
            feeds.direct.lock().remove(&member.id);
            return None;
        };
        feeds
            .direct
            .lock()
            .insert(member.id, (pulled.own_feed, self.clock.now()));
        if !pulled.is_member {
            feeds.disowned.notify_one();
        }
        Some((sent, pulled))
    }

    pub(crate) async fn answer_pull(&self, pull: Pull) -> anyhow::Result<Pulled> {
        let (feeds, received) = (&self.feeds, self.clock.now());
        let own_feed = feeds.history.own_feed();
        feeds.copies.send_if_modified(|copies| {
            // Pulls can overtake each other.
            let known = copies.entry(pull.from).or_default();
            let newest = pull
                .cursors
                .iter()
                .map(|(feed, number)| (*feed, *number.max(known.get(feed).unwrap_or(&0))));
            let newest: Cursors = newest.collect();
            std::mem::replace(known, newest) != *known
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
            held: self.clock.age(received),
            entries: page.entries,
            has_more: page.is_full,
            is_member: self.view().member(pull.from).is_some(),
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
