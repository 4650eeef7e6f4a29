//! Both ends of a pull, by which one master copies what another holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Body, Cursors, Entry, Fact, FeedId};
use brine_protocol::membership::Member;
use brine_protocol::{Level, Leveled, NodeId, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};

use super::{FeedError, Feeds};

/// How long a majority has to store a job, or to give what it holds.
pub const MAJORITY_LIMIT: Duration = Duration::from_secs(5);

/// How long a pull waits for news. It bounds how late the feed of a dead master is passed on.
const HOLD: Duration = Duration::from_secs(1);

/// How long a pull may take in all, with a full page over a slow link.
const PULL_LIMIT: Duration = Duration::from_secs(15);

/// A job's age is estimated from the round trip of the pull that brought it. If that took longer
/// than this, the master pulls again.
const PROMPT: Duration = Duration::from_millis(500);

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pull {
    pub from: NodeId,
    /// What the sender holds.
    pub cursors: Cursors,
    /// Feeds that the sender writes, or gets straight from their masters.
    pub except: Vec<FeedId>,
    /// Whether the answer may wait for news.
    pub may_hold: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulled {
    pub own_feed: FeedId,
    /// The answering master's clock when the pull came.
    pub received: Timestamp,
    /// For how long it was held there.
    pub held: Duration,
    pub entries: Vec<Entry>,
    pub has_more: bool,
    /// Whether the sender is a member, as far as the answering master knows.
    pub is_member: bool,
}

impl Leveled for Pulled {
    fn level(&self) -> Level {
        Level::of_all(&self.entries)
    }
}

enum Progress {
    More,
    Done,
    NoAnswer,
}

impl Feeds {
    /// Keeps a pull waiting at every other member, as the membership changes.
    pub async fn follow_all(self: Arc<Self>) -> Result<Infallible, FeedError> {
        let mut views = self.cluster.views();
        loop {
            let members = views.borrow().members.clone();
            let others = members
                .iter()
                .filter(|member| member.id != self.cluster.id());
            let mut followers: FuturesUnordered<_> = others
                .map(|member| self.tasks.spawn(self.clone().follow(member.clone())))
                .collect();
            tokio::select! {
                biased;
                Some(failure) = followers.next() => return failure?,
                true = async { views.wait_for(|view| view.members != members).await.is_ok() } => {}
                // Raft has stopped, and reports why itself.
                else => return std::future::pending().await,
            }
        }
    }

    async fn follow(self: Arc<Self>, member: Member) -> Result<Infallible, FeedError> {
        loop {
            if let Progress::NoAnswer = self.pull(&member, true, PULL_LIMIT).await? {
                self.tasks.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Whether that master has answered a pull lately.
    pub fn is_in_touch(&self, member: NodeId) -> bool {
        let direct = self.direct.lock();
        direct
            .get(&member)
            .is_some_and(|(_, at)| self.tasks.now() < at.plus(3 * HOLD))
    }

    /// Fetches all that was on a majority before the call. Returns false if no majority answers.
    pub async fn catch_up(self: &Arc<Self>, limit: Duration) -> Result<bool, FeedError> {
        let view = self.cluster.view();
        let others = self.cluster.others();
        let pull = |member| async move {
            let has_answered = self.pull_all_from(member, limit).await;
            has_answered.map(|done| done.then_some(member.id))
        };
        let mut pulls: FuturesUnordered<_> = others.iter().map(pull).collect();
        let mut heard = vec![self.cluster.id()];
        while !view.is_majority(|id| heard.contains(&id)) {
            match pulls.next().await {
                Some(member) => heard.extend(member?),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Fetches all that `member` holds. Returns false if it does not answer.
    pub async fn pull_all_from(
        self: &Arc<Self>,
        member: &Member,
        limit: Duration,
    ) -> Result<bool, FeedError> {
        loop {
            match self.pull(member, false, limit).await? {
                Progress::More => {}
                Progress::Done => return Ok(true),
                Progress::NoAnswer => return Ok(false),
            }
        }
    }

    async fn pull(
        self: &Arc<Self>,
        member: &Member,
        is_routine: bool,
        limit: Duration,
    ) -> Result<Progress, FeedError> {
        let mut answer = self.ask_for_entries(member, is_routine, limit).await;
        // An answer that was held up by a pause or a cut would make a fresh job look expired here.
        let is_late = |(sent, pulled): &(Timestamp, Pulled)| {
            let is_job = |entry: &Entry| matches!(entry.body, Body::Fact(_, Fact::Published(_)));
            pulled.entries.iter().any(is_job)
                && self.tasks.age(*sent).saturating_sub(pulled.held) > PROMPT
        };
        if answer.as_ref().is_some_and(is_late) {
            answer = self.ask_for_entries(member, false, limit).await;
        }
        let Some((sent, mut pulled)) = answer else {
            return Ok(Progress::NoAnswer);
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
            let now = self.tasks.now();
            self.write(move |history| history.absorb(pulled.entries, now))
                .await?;
        }
        Ok(if pulled.has_more {
            Progress::More
        } else {
            Progress::Done
        })
    }

    /// When the answer was asked for, and the answer.
    async fn ask_for_entries(
        &self,
        member: &Member,
        is_routine: bool,
        limit: Duration,
    ) -> Option<(Timestamp, Pulled)> {
        let sent = self.tasks.now();
        let mut except = vec![self.history.own_feed()];
        if is_routine {
            let direct = self.direct.lock();
            let others = direct
                .iter()
                .filter(|(id, (_, at))| **id != member.id && sent < at.plus(2 * HOLD));
            except.extend(others.map(|(_, (feed, _))| *feed));
        }
        let pull = Pull {
            from: self.cluster.id(),
            cursors: self.history.cursors(),
            except,
            may_hold: is_routine,
        };
        let Some(pulled) = self.peers.pull(member, pull, limit).await else {
            self.direct.lock().remove(&member.id);
            return None;
        };
        self.direct
            .lock()
            .insert(member.id, (pulled.own_feed, self.tasks.now()));
        if !pulled.is_member {
            self.disowned.notify_one();
        }
        Some((sent, pulled))
    }

    pub async fn answer_pull(&self, pull: Pull) -> Result<Pulled, FeedError> {
        let received = self.tasks.now();
        self.copies.send_if_modified(|copies| {
            // Pulls can overtake each other, so an older one must not lower a cursor.
            let known = copies.entry(pull.from).or_default();
            let cursors = pull.cursors.iter();
            let newest: Cursors = cursors
                .map(|(feed, number)| (*feed, *number.max(known.get(feed).unwrap_or(&0))))
                .collect();
            std::mem::replace(known, newest) != *known
        });

        let pull = Arc::new(pull);
        let mut changes = self.changes.subscribe();
        let page = loop {
            let asked = pull.clone();
            let page = self
                .with_history(move |history| history.entries_after(&asked.cursors, &asked.except))
                .await?;
            if !page.entries.is_empty() || !pull.may_hold {
                break page;
            }
            tokio::select! {
                biased;
                () = self.tasks.sleep_until(received.plus(HOLD)) => break page,
                _ = changes.changed() => {}
            }
        };
        Ok(Pulled {
            own_feed: self.history.own_feed(),
            received,
            held: self.tasks.age(received),
            entries: page.entries,
            has_more: page.is_full,
            is_member: self.cluster.views().borrow().member(pull.from).is_some(),
        })
    }
}
