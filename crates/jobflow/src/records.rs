//! Drives the records that have not ended, while this master leads.
//!
//! To lead is only a reason to try. Each record's [`Journal`] lets one driver decide, whatever the
//! masters believe of each other.

mod journal;
mod rollout;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Job, Plan};
use brine_protocol::access::Identity;
use brine_protocol::{JobId, Timestamp};
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;

pub use self::journal::{Control, Journal, Replayed};
use crate::feeds::MAJORITY_LIMIT;
use crate::jobs::{Publisher, SURVEY_LIMIT};
use crate::{FeedError, JobError, Jobs};

/// Before a record whose driver has failed or was deposed is taken up again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What driving needs of the master.
pub trait Conductor: Send + Sync + 'static {
    fn jobs(&self) -> &Jobs;

    /// With the rights that the config gives now.
    fn publisher(&self, starter: &Identity) -> Arc<dyn Publisher>;

    fn wall_clock(&self) -> Timestamp;

    /// Takes the steps of an orchestration that are left, and records its result.
    fn orchestrate(self: Arc<Self>, record: Arc<Job>) -> BoxFuture<'static, Result<(), JobError>>;
}

pub async fn drive_all(conductor: Arc<dyn Conductor>) -> Result<Infallible, FeedError> {
    let feeds = &conductor.jobs().feeds;
    let (mut views, me) = (feeds.cluster.views(), feeds.cluster.id());
    loop {
        // Raft has stopped if this fails, and reports why itself.
        if views
            .wait_for(|view| view.leader == Some(me))
            .await
            .is_err()
        {
            return std::future::pending().await;
        }
        tokio::select! {
            biased;
            _ = async { views.wait_for(|view| view.leader.is_some_and(|leader| leader != me)).await.is_ok() } => {}
            failure = lead(&conductor) => return failure,
        }
    }
}

async fn lead(conductor: &Arc<dyn Conductor>) -> Result<Infallible, FeedError> {
    let feeds = &conductor.jobs().feeds;
    let (mut in_hand, mut drivers) = (BTreeSet::new(), FuturesUnordered::new());
    let mut news = feeds.records.subscribe();
    loop {
        for (id, _) in feeds.with_history(|history| history.open_records()).await? {
            if in_hand.insert(id) {
                let driver = feeds.tasks.spawn(see_through(conductor.clone(), id));
                drivers.push(async move { (id, driver.await) });
            }
        }
        loop {
            tokio::select! {
                biased;
                Some((id, ended)) = drivers.next() => {
                    ended??;
                    in_hand.remove(&id);
                }
                _ = news.changed() => break,
            }
        }
    }
}

async fn see_through(conductor: Arc<dyn Conductor>, id: JobId) -> Result<(), FeedError> {
    let feeds = &conductor.jobs().feeds;
    while feeds
        .with_history(move |history| history.is_open(id))
        .await?
        && let Some((record, published_at)) = feeds.job(id).await?
    {
        match drive(&conductor, &record, published_at).await {
            Ok(()) => {}
            Err(JobError::Feeds(failure @ FeedError::History(_))) => return Err(failure),
            Err(cause) => {
                tracing::info!("job {} waits: {cause}", record.jid);
                feeds.tasks.sleep(RETRY_PAUSE).await;
            }
        }
    }
    Ok(())
}

async fn drive(
    conductor: &Arc<dyn Conductor>,
    record: &Arc<Job>,
    published_at: Timestamp,
) -> Result<(), JobError> {
    let jobs = conductor.jobs();
    if jobs.may_be_forgotten(published_at).await? && has_ended_elsewhere(jobs, record.id).await? {
        return jobs.end(record.id, Vec::new()).await;
    }
    match record.plan.as_deref() {
        Some(Plan::Rollout(plan)) => rollout::drive(&**conductor, record, plan).await,
        _ => conductor.clone().orchestrate(record.clone()).await,
    }
}

/// A master that copies an old record while the others let it expire can get its start without its
/// end. To drive that would repeat its steps.
async fn has_ended_elsewhere(jobs: &Jobs, id: JobId) -> Result<bool, JobError> {
    let (feeds, others) = (&jobs.feeds, jobs.feeds.cluster.others());
    let entry = feeds
        .with_history(move |history| history.publication(id))
        .await?;
    let place = entry
        .map(|entry| (entry.feed, entry.number))
        .into_iter()
        .collect();
    let answers = join_all(others.iter().map(async |member| {
        feeds
            .tasks
            .timeout(MAJORITY_LIMIT, feeds.stored_at(member.id, &place))
            .await?;
        Some((
            member.id,
            feeds.peers.work_on(member, id, SURVEY_LIMIT).await?.is_open,
        ))
    }));
    let answers = Vec::from_iter(answers.await.into_iter().flatten());
    let has_answered =
        |id| id == feeds.cluster.id() || answers.iter().any(|(member, _)| *member == id);
    match feeds.cluster.view().is_majority(has_answered) {
        true => Ok(answers.iter().any(|(_, is_open)| !is_open)),
        false => Err(brine_protocol::Failure::no_quorum().into()),
    }
}
