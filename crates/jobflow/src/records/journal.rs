//! Reads and writes a record's log. [`brine_jobs::Log`] says why only one driver gets through.

use std::marker::PhantomData;
use std::sync::Arc;

use brine_jobs::{Ballot, Body, Fact, Job, Log, LogEntry};
use brine_protocol::{FailureKind, JobId, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::feeds::{FactReader, Scope};
use crate::jobs::Current;
use crate::{JobError, Jobs, Waiter};

/// What operators have asked of a record, and whether it has ended.
#[derive(Clone, Debug, Default)]
pub struct Control {
    /// With the count of the fact that says so.
    pause: (u64, bool),
    pub cancelled_by: Option<String>,
    pub has_ended: bool,
}

impl Control {
    pub fn is_paused(&self) -> bool {
        self.pause.1
    }
}

/// A record as a master that does not drive it sees it.
pub struct Replayed<T> {
    pub control: Control,
    pub decisions: Vec<T>,
}

pub struct Journal<'a, T> {
    jobs: &'a Jobs,
    record: JobId,
    facts: FactReader,
    news: Waiter<'a, JobId>,
    log: Log,
    ballot: Ballot,
    /// The place and the ballot of the last entry.
    tip: (u64, Ballot),
    pub control: Control,
    decisions: PhantomData<fn(T)>,
}

impl<'a, T: Serialize + DeserializeOwned> Journal<'a, T> {
    fn new(jobs: &'a Jobs, record: JobId) -> Self {
        Self {
            jobs,
            record,
            facts: FactReader::new(record),
            news: jobs.feeds.watch_job(record),
            log: Log::default(),
            ballot: Ballot::default(),
            tip: Default::default(),
            control: Control::default(),
            decisions: PhantomData,
        }
    }

    /// What this master holds.
    pub async fn replay(jobs: &'a Jobs, record: JobId) -> Result<Replayed<T>, JobError> {
        let mut journal = Self::new(jobs, record);
        journal.read().await?;
        Ok(Replayed {
            decisions: journal.adopt()?,
            control: journal.control,
        })
    }

    /// Becomes the record's driver. Returns every decision that an earlier one may have acted on.
    /// None of them may be acted on before the next [`Self::commit`].
    pub async fn take_over(jobs: &'a Jobs, record: JobId) -> Result<(Self, Vec<T>), JobError> {
        let mut journal = Self::new(jobs, record);
        journal.read().await?;
        let claim = journal.log.claim(jobs.feeds.own_feed());
        journal.ballot = claim.ballot;
        journal.write(claim).await?;
        let decisions = journal.adopt()?;
        Ok((journal, decisions))
    }

    /// Once this returns, every later driver will find the decisions.
    pub async fn commit(&mut self, decisions: &[T]) -> Result<Current, JobError> {
        let entry = LogEntry {
            ballot: self.ballot,
            place: self.tip.0 + 1,
            after: self.tip.1,
            decisions: codec::encode(decisions),
        };
        self.tip = (entry.place, entry.ballot);
        let current = self.write(entry).await?;
        self.log.forget_entries();
        Ok(current)
    }

    /// Waits until the history may have gained something on the record. Call [`Self::look`] then.
    pub async fn changed(&mut self) {
        self.news.woken().await;
    }

    /// Brings `control` up to date. It fails if this master is not to drive any more.
    pub async fn look(&mut self) -> Result<(), JobError> {
        self.read().await?;
        match self.log.highest() > self.ballot || self.control.has_ended {
            true => Err(FailureKind::Other
                .because("another master has taken it over")
                .into()),
            false => Ok(()),
        }
    }

    /// An election is waited out, so that it costs no step that is under way.
    async fn write(&mut self, entry: LogEntry) -> Result<Current, JobError> {
        let feeds = &self.jobs.feeds;
        feeds
            .append(vec![Body::Fact(self.record, Fact::Log(entry))], true)
            .await?;
        self.look().await?;
        feeds.stored_on_majority(&self.facts.read).await;
        loop {
            let current = self.jobs.catch_up(Scope::Job(self.record)).await;
            self.look().await?;
            match current {
                Err(JobError::Failed(_)) => feeds.tasks.sleep(super::RETRY_PAUSE).await,
                current => return current,
            }
        }
    }

    async fn read(&mut self) -> Result<(), JobError> {
        while let Some(facts) = self.facts.next_page(&self.jobs.feeds).await? {
            for fact in facts {
                match fact {
                    Fact::Log(entry) => self.log.add(entry),
                    Fact::Paused(count, is_paused) => {
                        self.control.pause = self.control.pause.max((count, is_paused))
                    }
                    Fact::Cancelled(who) if !self.control.has_ended => {
                        self.control.cancelled_by = Some(who)
                    }
                    Fact::Ended => self.control.has_ended = true,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn adopt(&mut self) -> Result<Vec<T>, JobError> {
        let mut all = Vec::new();
        for entry in self.log.chain() {
            let decisions = codec::decode::<Vec<T>>(&entry.decisions);
            all.extend(decisions.map_err(|cause| {
                FailureKind::Other.because(format!("cannot read its log: {cause}"))
            })?);
            self.tip = (entry.place, entry.ballot);
        }
        Ok(all)
    }
}

impl Jobs {
    /// No minion starts while a rollout is paused, and no step while an orchestration is. That
    /// holds for the records inside it too.
    pub async fn pause(&self, record: &Arc<Job>, is_paused: bool) -> Result<(), JobError> {
        let mut journal = Journal::<()>::new(self, record.id);
        journal.read().await?;
        let fact = Fact::Paused(journal.control.pause.0 + 1, is_paused);
        let end = self
            .feeds
            .append(vec![Body::Fact(record.id, fact)], true)
            .await?;
        self.feeds.require_stored(&end).await?;
        for step in self.steps_of(record.id).await? {
            if step.plan.is_some() {
                Box::pin(self.pause(&step, is_paused)).await?;
            }
        }
        Ok(())
    }

    /// Returns at once if the record is not paused, or is cancelled.
    pub async fn resumed(&self, record: &Job) -> Result<(), JobError> {
        let mut journal = Journal::<()>::new(self, record.id);
        loop {
            journal.read().await?;
            if !journal.control.is_paused() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = self.feeds.cancelled(record) => return Ok(()),
                () = journal.changed() => {}
            }
        }
    }

    /// Records that a record takes no further step, once a majority holds its last facts.
    pub async fn end(&self, record: JobId, last: Vec<Fact>) -> Result<(), JobError> {
        let bodies = last
            .into_iter()
            .map(|fact| Body::Fact(record, fact))
            .collect();
        self.feeds
            .stored_on_majority(&self.feeds.append(bodies, true).await?)
            .await;
        self.feeds
            .append(vec![Body::Fact(record, Fact::Ended)], true)
            .await?;
        Ok(())
    }
}
