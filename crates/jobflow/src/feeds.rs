//! The job history, which masters copy from each other.
//!
//! For each lane, a master keeps one pull waiting at every other. A pull says what its sender holds,
//! so it is also the acknowledgement by which a master knows when a majority has its entries.

mod answer;
mod cancels;
mod contact;
mod lanes;
mod pull;
mod roster;
mod tail;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use brine_history::{History, HistoryError};
use brine_jobs::{Body, Cursors, Entry, Fact, FeedId, Job, Lane};
use brine_protocol::{Failure, FailureKind, JobId, Level, NodeId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use self::answer::{Pull, Pulled, Scope};
use self::cancels::Cancels;
use self::contact::Contacts;
pub use self::contact::Trouble;
use self::lanes::Sorter;
pub use self::pull::MAJORITY_LIMIT;
pub use self::roster::{SharedRoster, WholeRoster};
pub use self::tail::TailPage;
use crate::waiters::{Waiter, Waiters};
use crate::{Cluster, Peers, TaskLost, Tasks};

/// Is told of every fact that the history gains, from this master or another.
pub trait Subscriber: Send + Sync {
    /// Called on the thread that wrote the fact. To block here slows the writer down.
    fn stored(&self, job: JobId, fact: &Fact, appended_at: Timestamp);
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum FeedError {
    /// The master stops after this; see [`Feeds::failure`].
    #[error(transparent)]
    History(Arc<HistoryError>),
    #[error("{}", TaskLost)]
    TaskLost,
    #[error(transparent)]
    AboveLevel(Failure),
}

impl From<TaskLost> for FeedError {
    fn from(_: TaskLost) -> Self {
        Self::TaskLost
    }
}

pub struct Feeds {
    pub(crate) tasks: Tasks,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) peers: Arc<dyn Peers>,
    history: Arc<History>,
    roster: SharedRoster,
    subscribers: Vec<Arc<dyn Subscriber>>,
    by_job: Waiters<JobId>,
    changes: watch::Sender<()>,
    failure: watch::Sender<Option<FeedError>>,
    disowned: Notify,
    /// What each other master holds.
    copies: watch::Sender<HashMap<NodeId, Cursors>>,
    contacts: Mutex<Contacts>,
    sorter: Mutex<Sorter>,
    cancels: watch::Sender<Cancels>,
    /// Changes when a record is published.
    pub(crate) records: watch::Sender<()>,
    backlogs: Mutex<BTreeMap<(NodeId, Lane), PageSize>>,
}

/// The size of the next page from one master and lane. Its lock is held while a backlog is fetched,
/// so that several readers do not share a slow link to fetch the same bytes.
type PageSize = Arc<tokio::sync::Mutex<usize>>;

/// Reads one job's facts in the order of their arrival, and goes on from where it stopped.
pub struct FactReader {
    job: JobId,
    position: u64,
    /// The last entry of each feed that was read.
    pub read: Cursors,
    has_more: bool,
}

impl FactReader {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            position: 0,
            read: Cursors::new(),
            has_more: true,
        }
    }

    /// The next page of facts, without chunks. After `None`, a further call gives what has arrived
    /// since.
    pub async fn next_page(&mut self, feeds: &Feeds) -> Result<Option<Vec<Fact>>, FeedError> {
        if !std::mem::replace(&mut self.has_more, true) {
            return Ok(None);
        }
        let (job, position) = (self.job, self.position);
        let (page, next) = feeds
            .with_history(move |history| history.entries_of(job, position))
            .await?;
        self.position = next;
        self.read
            .extend(page.entries.iter().map(|entry| (entry.feed, entry.number)));
        self.has_more = page.is_full;
        Ok(Some(page.into_facts().collect()))
    }
}

impl Feeds {
    /// Reads the roster from `history`, and so waits for the disk.
    pub fn open(
        tasks: Tasks,
        cluster: Arc<dyn Cluster>,
        peers: Arc<dyn Peers>,
        history: History,
        subscribers: Vec<Arc<dyn Subscriber>>,
    ) -> Result<Arc<Self>, HistoryError> {
        history.begin(tasks.now())?;
        let mut cancels = Cancels::default();
        for (job, feed, number) in history.cancels()? {
            cancels.note(job, Some((feed, number)), tasks.now());
        }
        Ok(Arc::new(Self {
            tasks,
            cluster,
            peers,
            roster: SharedRoster::new(history.roster_entries()?),
            history: Arc::new(history),
            subscribers,
            by_job: Waiters::default(),
            changes: watch::Sender::default(),
            failure: watch::Sender::default(),
            disowned: Notify::new(),
            copies: watch::Sender::default(),
            contacts: Mutex::default(),
            sorter: Mutex::default(),
            cancels: watch::Sender::new(cancels),
            records: watch::Sender::default(),
            backlogs: Mutex::default(),
        }))
    }

    pub async fn with_history<T: Send + 'static>(
        &self,
        work: impl FnOnce(&History) -> Result<T, HistoryError> + Send + 'static,
    ) -> Result<T, FeedError> {
        let history = self.history.clone();
        let outcome = self.tasks.spawn_blocking(move || work(&history)).await?;
        outcome.map_err(|error| {
            let error = FeedError::History(Arc::new(error));
            self.failure.send_replace(Some(error.clone()));
            error
        })
    }

    /// Waits until any use of the history has failed.
    pub async fn failure(&self) -> FeedError {
        let mut failures = self.failure.subscribe();
        let failure = failures.wait_for(Option::is_some).await;
        failure
            .ok()
            .and_then(|failure| failure.clone())
            .unwrap_or(FeedError::TaskLost)
    }

    /// Waits until another master has said that it does not count this one as a member.
    pub async fn disowned(&self) {
        self.disowned.notified().await;
    }

    /// What the jobs take on disk.
    pub fn bytes(&self) -> u64 {
        self.history.bytes()
    }

    /// The job, and when it was published.
    pub async fn job(&self, id: JobId) -> Result<Option<(Arc<Job>, Timestamp)>, FeedError> {
        self.with_history(move |history| history.job(id)).await
    }

    pub(crate) fn watch_job(&self, job: JobId) -> Waiter<'_, JobId> {
        self.by_job.subscribe(job)
    }

    /// Whether this master has heard that the job is cancelled, or a record that it is a step of.
    pub fn is_cancelled(&self, job: &Job) -> bool {
        job.own_and_outer_ids()
            .any(|id| self.cancels.borrow().holds(id))
    }

    pub async fn cancelled(&self, job: &Job) {
        let mut cancels = self.cancels.subscribe();
        let _ = cancels
            .wait_for(|cancels| job.own_and_outer_ids().any(|id| cancels.holds(id)))
            .await;
    }

    /// An entry that cancels a job is noted before it is written, so that no acknowledgement can show
    /// it as held and leave it unnamed.
    fn note_cancel(&self, job: JobId, entry: Option<(FeedId, u64)>) {
        self.cancels
            .send_modify(|cancels| cancels.note(job, entry, self.tasks.now()));
    }

    pub(crate) fn own_feed(&self) -> FeedId {
        self.history.own_feed()
    }

    /// Appends to this master's feed, and returns how far a master must have come to hold it.
    pub async fn append(
        self: &Arc<Self>,
        bodies: Vec<Body>,
        durable: bool,
    ) -> Result<Cursors, FeedError> {
        self.append_as_of(bodies, durable, self.tasks.now()).await
    }

    /// Refuses what is above the cluster's level: a master that cannot read one entry can copy
    /// nothing after it.
    pub(crate) async fn append_as_of(
        self: &Arc<Self>,
        bodies: Vec<Body>,
        durable: bool,
        at: Timestamp,
    ) -> Result<Cursors, FeedError> {
        let needed = Level::of_all(&bodies);
        let level = self.cluster.level();
        Failure::unless_cluster_has(needed, level).map_err(FeedError::AboveLevel)?;
        for body in &bodies {
            if let Body::Fact(job, Fact::Cancelled(_)) = body {
                self.note_cancel(*job, Some((self.own_feed(), u64::MAX)));
            }
        }
        let bodies = self.sorter.lock().sort(bodies, level);
        self.write(move |history| history.append(bodies, durable, at))
            .await
    }

    /// Writes and announces in one blocking task, so a caller that gives up cannot leave an entry
    /// written and unannounced.
    async fn write(
        self: &Arc<Self>,
        write: impl FnOnce(&History) -> Result<Vec<Entry>, HistoryError> + Send + 'static,
    ) -> Result<Cursors, FeedError> {
        let feeds = self.clone();
        self.with_history(move |history| Ok(feeds.announce(write(history)?)))
            .await
    }

    /// Returns the last fact of each feed. Roster entries do not count, since one may be replaced
    /// before any master has copied it.
    fn announce(&self, entries: Vec<Entry>) -> Cursors {
        self.changes.send_replace(());
        let mut end = Cursors::new();
        let mut listings = Vec::new();
        let mut facts = Vec::new();
        for entry in entries {
            match entry.body {
                Body::Roster(listing) => listings.push(listing),
                Body::Register(_) => {}
                Body::Fact(job, fact) => {
                    match &fact {
                        Fact::Cancelled(_) => {
                            self.note_cancel(job, Some((entry.feed, entry.number)))
                        }
                        Fact::Published(job) if job.plan.is_some() => self.records.send_replace(()),
                        _ => {}
                    }
                    end.insert(entry.feed, entry.number);
                    facts.push((job, fact, entry.appended_at));
                }
            }
        }
        self.roster.apply(listings);
        self.by_job.wake(facts.iter().map(|(job, ..)| job));
        self.by_job
            .wake(facts.iter().filter_map(|(_, fact, _)| match fact {
                Fact::Published(job) => job.lineage.within.last(),
                _ => None,
            }));
        for (job, fact, appended_at) in &facts {
            for subscriber in &self.subscribers {
                subscriber.stored(*job, fact, *appended_at);
            }
        }
        end
    }

    /// The part of `end` that is in this master's prompt feed.
    pub(crate) fn prompt_part(&self, end: &Cursors) -> Cursors {
        let feed = self.history.own_feed();
        end.get(&feed)
            .map(|last| (feed, *last))
            .into_iter()
            .collect()
    }

    /// See [`History::overfilled_by`].
    pub fn overfilled_by(&self) -> Vec<String> {
        self.history.overfilled_by()
    }

    /// Why jobs cannot pass between this master and a majority, if they cannot.
    pub fn trouble(&self) -> Option<Trouble> {
        let (view, now) = (self.cluster.view(), self.tasks.now());
        self.contacts.lock().trouble(&view, self.cluster.id(), now)
    }

    /// Whether that master has answered a pull lately.
    pub fn is_in_touch(&self, member: NodeId) -> bool {
        self.contacts.lock().answers(member, self.tasks.now())
    }

    /// Whether a majority of the voters have come as far as `end`.
    pub(crate) fn is_on_majority(&self, end: &Cursors) -> bool {
        let (views, copies) = (self.cluster.views(), self.copies.borrow());
        views.borrow().is_majority(|id| {
            let holds = |(feed, number)| {
                copies.get(&id).and_then(|cursors| cursors.get(feed)) >= Some(number)
            };
            id == self.cluster.id() || end.iter().all(holds)
        })
    }

    /// Waits until that master has come as far as `end`.
    pub(crate) async fn stored_at(&self, member: NodeId, end: &Cursors) {
        let holds = |held: &Cursors| {
            end.iter()
                .all(|(feed, number)| held.get(feed) >= Some(number))
        };
        let _ = self
            .copies
            .subscribe()
            .wait_for(|copies| copies.get(&member).is_some_and(holds))
            .await;
    }

    /// As [`Self::stored_on_majority`], but fails after [`MAJORITY_LIMIT`]. They may yet store it then.
    pub async fn require_stored(&self, end: &Cursors) -> Result<(), Failure> {
        let stored = self
            .tasks
            .timeout(MAJORITY_LIMIT, self.stored_on_majority(end))
            .await;
        stored.ok_or_else(|| {
            FailureKind::OutcomeUnknown
                .because("the quorum was lost meanwhile, and this may still take effect")
        })
    }

    /// Waits until a majority of the voters have come as far as `end`.
    pub async fn stored_on_majority(&self, end: &Cursors) {
        let mut copies = self.copies.subscribe();
        let mut views = self.cluster.views();
        loop {
            if self.is_on_majority(end) {
                return;
            }
            tokio::select! {
                biased;
                _ = copies.changed() => {}
                Ok(()) = views.changed() => {}
            }
        }
    }
}
