//! The messages of a pull, and the end that answers it.

use std::sync::Arc;
use std::time::Duration;

use brine_history::{History, HistoryError, Page, Wanted};
use brine_jobs::{Cursors, Entry, FeedId, Lane};
use brine_protocol::membership::Padding;
use brine_protocol::{JobId, Level, Leveled, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{FeedError, Feeds};

/// How long a pull waits for news. It bounds how late the feed of a dead master is passed on.
pub(super) const HOLD: Duration = Duration::from_secs(1);

/// What a reader needs beside the prompt lane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Roster,
    /// All that there is of one job.
    Job(JobId),
    All,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pull {
    pub from: NodeId,
    /// What the sender holds.
    pub cursors: Cursors,
    /// Feeds that the sender writes, or gets straight from their masters.
    pub except: Vec<FeedId>,
    /// Whether the answer may wait for news.
    pub may_hold: bool,
    /// `None` for every lane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lane: Option<Lane>,
    /// What [`Pulled::owed`] is to speak of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// Where the page should end. A master of 0.1.0 always sends a full one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_bytes: Option<usize>,
    /// The cancelled jobs whose cancel the answering master has not acknowledged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cancelled: Vec<JobId>,
    /// With any, the answer is padded too.
    #[serde(default, skip_serializing_if = "Padding::is_empty")]
    pub padding: Padding,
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
    /// How far the sender must come in the other lanes, to hold all that is there of its scope.
    #[serde(default, skip_serializing_if = "Cursors::is_empty")]
    pub owed: Cursors,
    #[serde(default, skip_serializing_if = "Padding::is_empty")]
    pub padding: Padding,
}

impl Leveled for Pull {
    fn level(&self) -> Level {
        match (self.lane, self.scope) {
            (None, None) if self.cancelled.is_empty() => Level::ONE,
            _ => Level::TWO,
        }
    }
}

impl Leveled for Pulled {
    fn level(&self) -> Level {
        Level::of_all(&self.entries)
    }
}

impl Pull {
    /// Whether it is one of those by which two masters know that they are in contact.
    pub(super) fn is_contact(&self) -> bool {
        self.may_hold && self.lane.unwrap_or_default().is_prompt()
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            cursors: &self.cursors,
            except: &self.except,
            lane: self.lane,
        }
    }

    fn read(&self, history: &History) -> Result<(Page, Cursors), HistoryError> {
        let page = history.entries_after(&self.wanted(), self.most_bytes.unwrap_or(usize::MAX))?;
        let owed = match self.scope {
            None => Cursors::new(),
            Some(Scope::Roster) => history.cursors_in(Lane::Roster),
            Some(Scope::Job(job)) => history.bulk_of(job)?,
            Some(Scope::All) => history.cursors(),
        };
        Ok((page, owed))
    }
}

impl Feeds {
    pub async fn answer_pull(&self, pull: Pull) -> Result<Pulled, FeedError> {
        let received = self.tasks.now();
        if pull.is_contact() {
            self.contacts.lock().asked(pull.from, received);
        }
        // A job that waits for this acknowledgement must find them.
        pull.cancelled
            .iter()
            .for_each(|job| self.note_cancel(*job, None));
        self.note_copies(&pull);
        let pull = Arc::new(pull);
        let mut changes = self.changes.subscribe();
        let (page, owed) = loop {
            if !pull.may_hold || !self.history.feeds_ahead(&pull.wanted()).is_empty() {
                let asked = pull.clone();
                let (page, owed) = self
                    .with_history(move |history| asked.read(history))
                    .await?;
                if !page.entries.is_empty() || !pull.may_hold {
                    break (page, owed);
                }
            }
            tokio::select! {
                biased;
                () = self.tasks.sleep_until(received.plus(HOLD)) => break Default::default(),
                _ = changes.changed() => {}
            }
        };
        if pull.is_contact() {
            let now = self.tasks.now();
            self.contacts.lock().served(pull.from, page.is_full, now);
        }
        Ok(Pulled {
            own_feed: self.history.own_feed(),
            received,
            held: self.tasks.age(received),
            entries: page.entries,
            has_more: page.is_full,
            is_member: self.cluster.views().borrow().member(pull.from).is_some(),
            owed,
            padding: pull.padding.clone(),
        })
    }

    fn note_copies(&self, pull: &Pull) {
        let here = self.history.cursors();
        self.copies.send_if_modified(|copies| {
            let known = copies.entry(pull.from).or_default();
            known.retain(|feed, _| here.contains_key(feed) || pull.cursors.contains_key(feed));
            let mut is_news = false;
            // Pulls can overtake each other, so an older one must not lower a cursor.
            for (feed, number) in &pull.cursors {
                let held = known.entry(*feed).or_default();
                is_news |= *held < *number;
                *held = (*held).max(*number);
            }
            is_news
        });
    }
}
