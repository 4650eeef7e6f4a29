//! Copies what other masters hold: all the time, and at once for a reader who needs it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_history::Page;
use brine_jobs::{Body, Cursors, Entry, Fact, Lane};
use brine_protocol::Timestamp;
use brine_protocol::membership::{Member, Padding};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::answer::HOLD;
use super::{FeedError, Feeds, Pull, Pulled, Scope};

/// How long a majority has to store a small job, or to begin giving what it holds.
pub const MAJORITY_LIMIT: Duration = Duration::from_secs(5);

/// How long the bytes of a pull may stand still, in the prompt lane and in the others.
const PROMPT_LIMIT: Duration = Duration::from_secs(5);
const BACKLOG_LIMIT: Duration = Duration::from_secs(10);

/// A page is sized to take about this long, so that a link which breaks loses little of it.
const PAGE_TIME: Duration = Duration::from_secs(1);
const SMALLEST_PAGE: usize = 32 << 10;
const FIRST_PAGE: usize = 128 << 10;

/// A job's age is estimated from the round trip of the pull that brought it. If that took longer
/// than this, the master measures another.
const PROMPT: Duration = Duration::from_millis(500);

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A page that is stored here now.
struct Copied {
    has_more: bool,
    owed: Cursors,
    /// How long it was on its way.
    took: Duration,
}

impl Copied {
    fn resize(&self, page_bytes: &mut usize) {
        if self.took > 2 * PAGE_TIME {
            *page_bytes = (*page_bytes / 2).max(SMALLEST_PAGE);
        } else if self.has_more && self.took < PAGE_TIME {
            *page_bytes = (*page_bytes * 2).min(Page::MOST_BYTES);
        }
    }
}

impl Feeds {
    /// Keeps pulls waiting at every other member, as the membership changes.
    pub async fn follow_all(self: Arc<Self>) -> Result<Infallible, FeedError> {
        let mut views = self.cluster.views();
        loop {
            let members = views.borrow().members.clone();
            let is_member = |id| members.iter().any(|member| member.id == id);
            self.backlogs.lock().retain(|(id, _), _| is_member(*id));
            let others = members
                .iter()
                .filter(|member| member.id != self.cluster.id());
            let mut followers: FuturesUnordered<_> = others
                .flat_map(|member| Lane::ALL.map(|lane| self.clone().follow(member.clone(), lane)))
                .map(|follower| self.tasks.spawn(follower))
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

    async fn follow(self: Arc<Self>, member: Member, lane: Lane) -> Result<Infallible, FeedError> {
        let mut ledger_changes = self.cluster.ledger().watch();
        while !lane.is_prompt() && self.cluster.level().is_one() {
            let _ = ledger_changes.changed().await;
        }
        let limit = if lane.is_prompt() {
            PROMPT_LIMIT
        } else {
            BACKLOG_LIMIT
        };
        let backlog = self.backlog(&member, lane);
        let mut has_more = false;
        loop {
            let page_bytes = backlog.lock().await;
            let mut pull = self.new_pull(lane, *page_bytes);
            // A pull that may wait for news must not keep readers out meanwhile.
            let turn = has_more.then_some(page_bytes);
            pull.may_hold = true;
            {
                let (mut contacts, now) = (self.contacts.lock(), self.tasks.now());
                pull.except.extend(contacts.direct_feeds(member.id, now));
                if lane.is_prompt() && contacts.is_padding_due(member.id, now) {
                    pull.padding = Padding::full_packet();
                }
            }
            let copied = self.copy(&member, pull, limit).await?;
            has_more = copied.as_ref().is_some_and(|copied| copied.has_more);
            match (copied, turn) {
                (Some(copied), Some(mut page_bytes)) => copied.resize(&mut page_bytes),
                (Some(_), None) => {}
                (None, turn) => {
                    drop(turn);
                    let pause = if lane.is_prompt() {
                        RETRY_PAUSE
                    } else {
                        HOLD / 2
                    };
                    self.tasks.sleep(pause).await;
                }
            }
        }
    }

    /// Fetches all of `scope` that was on a majority before the call. Returns false if no majority
    /// answers.
    pub async fn catch_up(
        self: &Arc<Self>,
        scope: Scope,
        limit: Duration,
    ) -> Result<bool, FeedError> {
        self.catch_up_after(&Cursors::new(), scope, limit).await
    }

    /// As [`Self::catch_up`], but it asks each master only once that one holds `end`.
    pub(crate) async fn catch_up_after(
        self: &Arc<Self>,
        end: &Cursors,
        scope: Scope,
        limit: Duration,
    ) -> Result<bool, FeedError> {
        let view = self.cluster.view();
        let others = self.cluster.others();
        let pull = async |member: &Member| {
            if !end.is_empty()
                && self
                    .tasks
                    .timeout(limit, self.stored_at(member.id, end))
                    .await
                    .is_none()
            {
                return Ok(None);
            }
            let has_answered = self.pull_all_from(member, scope, limit).await;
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

    /// Fetches all that `member` holds of the prompt lane and of `scope`. Returns false if it does
    /// not answer within `limit`.
    pub async fn pull_all_from(
        self: &Arc<Self>,
        member: &Member,
        scope: Scope,
        limit: Duration,
    ) -> Result<bool, FeedError> {
        let mut page_bytes = FIRST_PAGE;
        let owed = loop {
            let mut pull = self.new_pull(Lane::Prompt, page_bytes);
            pull.scope = pull.lane.and(Some(scope));
            match self.copy(member, pull, limit).await? {
                None => return Ok(false),
                Some(copied) if copied.has_more => copied.resize(&mut page_bytes),
                Some(copied) => break copied.owed,
            }
        };
        let lanes: &[Lane] = match scope {
            Scope::Roster => &[Lane::Roster],
            Scope::Job(_) => &[Lane::Bulk],
            Scope::All => &[Lane::Roster, Lane::Bulk],
        };
        for lane in lanes {
            if !self.fetch_backlog(member, *lane, &owed).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Pulls until this master holds `owed`, or the lane has no more.
    async fn fetch_backlog(
        self: &Arc<Self>,
        member: &Member,
        lane: Lane,
        owed: &Cursors,
    ) -> Result<bool, FeedError> {
        let is_held = || {
            let here = self.history.cursors();
            owed.iter().all(|(feed, last)| here.get(feed) >= Some(last))
        };
        let backlog = self.backlog(member, lane);
        while !is_held() {
            let mut page_bytes = backlog.lock().await;
            if is_held() {
                break;
            }
            let pull = self.new_pull(lane, *page_bytes);
            match self.copy(member, pull, BACKLOG_LIMIT).await? {
                None => return Ok(false),
                Some(copied) if copied.has_more => copied.resize(&mut page_bytes),
                Some(_) => break,
            }
        }
        Ok(true)
    }

    fn backlog(&self, member: &Member, lane: Lane) -> Arc<tokio::sync::Mutex<usize>> {
        let mut backlogs = self.backlogs.lock();
        let backlog = backlogs.entry((member.id, lane));
        backlog
            .or_insert_with(|| Arc::new(FIRST_PAGE.into()))
            .clone()
    }

    fn new_pull(&self, lane: Lane, page_bytes: usize) -> Pull {
        Pull {
            from: self.cluster.id(),
            cursors: self.history.cursors(),
            except: self.history.own_feeds().into(),
            may_hold: false,
            lane: (!self.cluster.level().is_one()).then_some(lane),
            scope: None,
            most_bytes: Some(page_bytes),
            cancelled: Vec::new(),
            padding: Padding::default(),
        }
    }

    /// Makes one pull, and stores what it brings. `None` if that master does not answer.
    async fn copy(
        self: &Arc<Self>,
        member: &Member,
        pull: Pull,
        limit: Duration,
    ) -> Result<Option<Copied>, FeedError> {
        let Some((sent, mut pulled)) = self.ask(member, pull, limit).await else {
            return Ok(None);
        };
        let took = self.tasks.age(sent).saturating_sub(pulled.held);
        // Times move to this master's clock as if the pull had taken no time on its way there.
        // That makes every job look older than it is, never younger, however long this took.
        let shift_by = |sent: Timestamp, answer: &Pulled| {
            sent.micros().saturating_sub(answer.received.micros())
        };
        let mut shift = shift_by(sent, &pulled);
        // A pull that was held up by a pause or a cut would make a fresh job look expired here.
        let is_job = |entry: &Entry| matches!(entry.body, Body::Fact(_, Fact::Published(_)));
        if took > PROMPT && pulled.entries.iter().any(is_job) {
            let mut empty = self.new_pull(Lane::Prompt, 0);
            empty
                .except
                .extend(pulled.entries.iter().map(|entry| entry.feed));
            empty.except.dedup();
            if let Some((sent, again)) = self.ask(member, empty, limit).await
                && again.own_feed == pulled.own_feed
            {
                shift = shift.max(shift_by(sent, &again));
            }
        }
        for entry in &mut pulled.entries {
            entry.appended_at =
                Timestamp::from_micros(entry.appended_at.micros().saturating_add(shift));
        }
        for entry in &pulled.entries {
            if let Body::Fact(job, Fact::Cancelled(_)) = entry.body {
                self.note_cancel(job, Some((entry.feed, entry.number)));
            }
        }
        if !pulled.entries.is_empty() {
            let now = self.tasks.now();
            self.write(move |history| history.absorb(pulled.entries, now))
                .await?;
        }
        Ok(Some(Copied {
            has_more: pulled.has_more,
            owed: pulled.owed,
            took,
        }))
    }

    /// When the answer was asked for, and the answer.
    async fn ask(
        &self,
        member: &Member,
        mut pull: Pull,
        limit: Duration,
    ) -> Option<(Timestamp, Pulled)> {
        if !self.cluster.level().is_one() {
            pull.cancelled = self
                .cancels
                .borrow()
                .beyond(self.copies.borrow().get(&member.id));
        }
        let (is_contact, is_padded) = (pull.is_contact(), !pull.padding.is_empty());
        let sent = self.tasks.now();
        let answer = self.peers.pull(member, pull, limit).await;
        if is_contact {
            let (mut contacts, now) = (self.contacts.lock(), self.tasks.now());
            match &answer {
                Some(pulled) => {
                    contacts.answered(member.id, pulled.own_feed, is_padded, pulled.has_more, now)
                }
                None => contacts.failed(member.id, now),
            }
        }
        let pulled = answer?;
        if !pulled.is_member {
            self.disowned.notify_one();
        }
        Some((sent, pulled))
    }
}
