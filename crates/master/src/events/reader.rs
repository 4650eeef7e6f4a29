//! Reads events from a cursor on.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_jobflow::{FeedError, Feeds};
use brine_jobs::{Body, Cursors, Entry, Fact, Job};
use brine_ledger::Record;
use brine_protocol::event::Cursor;
use brine_protocol::operator::Event;
use brine_protocol::revision::Digest;
use brine_protocol::{JobId, LogIndex, Timestamp, codec};
use tokio::sync::watch;

use super::shape::{self, OfJob};
use crate::cluster::{Cluster, ClusterView};

/// The most events of one read.
const PAGE: usize = 128;

/// A repeat is known as one for at least this many events.
const REMEMBERED: usize = 200_000;

const RECENT_JOBS: usize = 16;

/// A record is applied a moment before it can be read from the disk.
const LEDGER_PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct Happening {
    /// The same at every master, and for an event that was stored twice.
    pub(crate) id: Digest,
    pub(crate) event: Event,
    /// How many reactions in a row have led to it.
    pub(crate) depth: u8,
    /// On this master's steady clock.
    pub(crate) stored_at: Timestamp,
}

enum Unread {
    Keys(LogIndex, Record),
    Entry(Entry),
    /// All up to here is read.
    End(Cursors),
}

pub(crate) struct Reader {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    cursor: Cursor,
    unread: VecDeque<Unread>,
    /// In two generations.
    seen: [HashSet<Digest>; 2],
    /// Each with the feed and the number of its publication.
    recent_jobs: VecDeque<(Arc<OfJob>, u64, u64)>,
    changes: [watch::Receiver<()>; 2],
    may_have_more: bool,
    has_gap: bool,
    pub(crate) gives_cursors: bool,
    /// Whether to leave out the events of jobs and keys.
    pub(crate) only_stored: bool,
}

type Wanted<'a> = &'a (dyn Fn(&str) -> bool + Sync);

impl Reader {
    pub(super) fn new(cluster: Arc<Cluster>, feeds: Arc<Feeds>, cursor: Cursor) -> Self {
        Self {
            changes: [feeds.watch(), cluster.ledger().watch()],
            cluster,
            feeds,
            cursor,
            unread: VecDeque::new(),
            seen: Default::default(),
            recent_jobs: VecDeque::new(),
            may_have_more: true,
            has_gap: false,
            gives_cursors: false,
            only_stored: false,
        }
    }

    /// After the last event that was read, without the feeds that have left the history.
    pub(crate) fn checkpoint(&self) -> Cursor {
        let (mut cursor, held) = (self.cursor.clone(), self.feeds.end_of_facts());
        cursor.feeds.retain(|feed, _| held.contains_key(feed));
        cursor
    }

    /// Whether entries had expired before they were read, since the last call.
    pub(crate) fn take_gap(&mut self) -> bool {
        // At level 1 a replaced line of the roster leaves a gap too.
        std::mem::take(&mut self.has_gap) && !self.cluster.level().is_one()
    }

    /// Waits until there may be something to read. Loses nothing when cancelled.
    pub(crate) async fn wait(&mut self) {
        let [facts, keys] = &mut self.changes;
        if !self.may_have_more {
            tokio::select! {
                _ = facts.changed() => {}
                _ = keys.changed() => {}
            }
            self.may_have_more = true;
        }
    }

    /// The next events whose tags are wanted, which may be none.
    pub(crate) async fn read(&mut self, wanted: Wanted<'_>) -> anyhow::Result<Vec<Happening>> {
        if self.unread.is_empty() {
            self.fill().await?;
        }
        let mut page = Vec::new();
        while page.len() < PAGE
            && let Some(next) = self.unread.pop_front()
        {
            let is_done = match &next {
                Unread::Keys(index, record) => self.read_keys(*index, record, wanted, &mut page),
                Unread::Entry(entry) => self.read_entry(entry, wanted, &mut page).await?,
                Unread::End(end) => {
                    end.iter()
                        .for_each(|(feed, number)| self.reach(*feed, *number));
                    true
                }
            };
            if !is_done {
                self.unread.push_front(next);
            }
        }
        Ok(page)
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        self.changes
            .iter_mut()
            .for_each(watch::Receiver::mark_unchanged);
        let (first, last) = (
            self.cursor.ledger.saturating_add(1),
            self.cluster.read().index(),
        );
        if self.only_stored {
            self.cursor.ledger = last;
        } else if first <= last {
            let store = self.cluster.node.store().clone();
            for stored in tokio::task::spawn_blocking(move || store.records(first..=last)).await?? {
                self.unread
                    .push_back(Unread::Keys(stored.index, codec::decode(&stored.bytes)?));
            }
            if self.unread.is_empty() {
                tokio::time::sleep(LEDGER_PAUSE).await;
            }
        }
        if let Some(page) = self.feeds.facts_after(&self.cursor.feeds).await? {
            self.unread
                .extend(page.entries.into_iter().map(Unread::Entry));
            self.unread.push_back(Unread::End(page.end));
        }
        self.may_have_more = !self.unread.is_empty() || self.cursor.ledger < last;
        Ok(())
    }

    /// Moves over entries that are gone.
    fn reach(&mut self, feed: u64, number: u64) {
        self.has_gap |= self
            .cursor
            .feeds
            .get(&feed)
            .is_some_and(|read| *read < number);
        let read = self.cursor.feeds.entry(feed).or_default();
        *read = number.max(*read);
    }

    fn read_keys(
        &mut self,
        index: LogIndex,
        record: &Record,
        wanted: Wanted<'_>,
        page: &mut Vec<Happening>,
    ) -> bool {
        let stored_at = self.cluster.clock.translate_wall(record.origin.at);
        let begun = self.cursor.begun.get(&None).copied().unwrap_or(0);
        for (event, count) in shape::of_keys(record).zip(1..).skip(begun as usize) {
            if page.len() >= PAGE {
                return false;
            }
            self.cursor.begun.insert(None, count);
            let id = Digest::of(&codec::encode(&(record.origin.request, count)));
            if wanted(&event.tag) {
                self.add(
                    Happening {
                        id,
                        event,
                        depth: 0,
                        stored_at,
                    },
                    page,
                );
            }
        }
        self.cursor.begun.remove(&None);
        self.cursor.ledger = index;
        true
    }

    async fn read_entry(
        &mut self,
        entry: &Entry,
        wanted: Wanted<'_>,
        page: &mut Vec<Happening>,
    ) -> Result<bool, FeedError> {
        let (source, stored_at) = (Some(entry.feed), entry.appended_at);
        self.reach(entry.feed, entry.number - 1);
        let mut last = None;
        match &entry.body {
            Body::Fact(id, Fact::Event(stored)) if wanted(&stored.tag) => {
                let (id, event) = (Digest::of(&id.0), shape::of_stored(stored));
                last = Some(Happening {
                    id,
                    event,
                    depth: stored.depth,
                    stored_at,
                });
            }
            _ if self.only_stored => {}
            Body::Fact(_, Fact::Published(job)) => {
                last = self.remember(job, entry).published(wanted, stored_at);
            }
            Body::Fact(id, Fact::Heard(heard))
                if let Some((job, is_announced)) = self.find(*id).await? =>
            {
                // Returns can overtake their job, on the way through another master.
                if let Some(new) = job.published(wanted, stored_at).filter(|_| !is_announced) {
                    self.add(new, page);
                }
                let begun = self.cursor.begun.get(&source).copied().unwrap_or(0);
                for ((minion, outcome), count) in heard.iter().zip(1..).skip(begun as usize) {
                    if page.len() >= PAGE {
                        return Ok(false);
                    }
                    self.cursor.begun.insert(source, count);
                    job.returned(minion, outcome, wanted, stored_at)
                        .into_iter()
                        .for_each(|one| self.add(one, page));
                }
            }
            _ => {}
        }
        self.cursor.begun.remove(&source);
        self.cursor.feeds.insert(entry.feed, entry.number);
        last.into_iter().for_each(|one| self.add(one, page));
        Ok(true)
    }

    fn add(&mut self, mut happening: Happening, page: &mut Vec<Happening>) {
        let [young, old] = &mut self.seen;
        if young.len() >= REMEMBERED {
            *old = std::mem::take(young);
        }
        if young.insert(happening.id) && !old.contains(&happening.id) {
            happening.event.cursor = self.gives_cursors.then(|| self.cursor.clone());
            page.push(happening);
        }
    }

    fn remember(&mut self, job: &Arc<Job>, publication: &Entry) -> Arc<OfJob> {
        let job = Arc::new(OfJob::new(job.clone()));
        self.recent_jobs
            .push_front((job.clone(), publication.feed, publication.number));
        self.recent_jobs.truncate(RECENT_JOBS);
        job
    }

    /// The job, and whether the cursor is past its publication.
    async fn find(&mut self, id: JobId) -> Result<Option<(Arc<OfJob>, bool)>, FeedError> {
        if !self.recent_jobs.iter().any(|(job, ..)| job.id() == id) {
            let look = || {
                self.feeds
                    .with_history(move |history| history.publication(id))
            };
            let mut found = look().await?;
            if found.is_none() && self.feeds.catch_up(Scope::Job(id), MAJORITY_LIMIT).await? {
                found = look().await?;
            }
            if let Some(
                entry @ Entry {
                    body: Body::Fact(_, Fact::Published(job)),
                    ..
                },
            ) = &found
            {
                self.remember(job, entry);
            }
        }
        let known = self.recent_jobs.iter().find(|(job, ..)| job.id() == id);
        Ok(known
            .map(|(job, feed, number)| (job.clone(), self.cursor.feeds.get(feed) >= Some(number))))
    }
}
