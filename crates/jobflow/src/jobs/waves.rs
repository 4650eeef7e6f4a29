//! Reports a record's outcomes, which are those of its waves, as if it were one job.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Fact, Job};
use brine_protocol::{FleetPath, Outcome, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{JobError, Jobs, Responder};
use crate::feeds::{FactReader, MAJORITY_LIMIT, Scope};

/// How many waves are reported at once.
const AT_ONCE: usize = 512;

/// How long a follower waits for a minion that is not known to be running the job.
const TIMEOUT: Duration = Duration::from_secs(5);

impl Jobs {
    /// Reports any job or record: as it stands, or with `follows` until it has ended.
    pub async fn report(
        &self,
        job: &Job,
        published_at: Timestamp,
        follows: bool,
        responder: &Responder,
    ) -> Result<(), JobError> {
        match job.plan {
            Some(_) => self.report_record(job, follows, responder).await,
            None => self.report_job(job, published_at, follows, responder).await,
        }
    }

    async fn report_job(
        &self,
        job: &Job,
        published_at: Timestamp,
        follows: bool,
        responder: &Responder,
    ) -> Result<(), JobError> {
        match follows {
            true => {
                self.follow(job, published_at, TIMEOUT.min(job.ttl), None, responder)
                    .await
            }
            false => self.report_as_it_stands(job, published_at, responder).await,
        }
    }

    async fn report_record(
        &self,
        record: &Job,
        follows: bool,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let (feeds, id) = (&self.feeds, record.id);
        let (mut news, mut facts) = (feeds.watch_job(id), FactReader::new(id));
        let mut unnamed = BTreeSet::from_iter(
            record
                .matched
                .targets
                .iter()
                .map(|target| target.path.clone()),
        );
        let (mut waiting, mut reports) = (
            VecDeque::<(Arc<Job>, Timestamp)>::new(),
            FuturesUnordered::new(),
        );
        let (mut position, mut has_ended, mut is_whole, mut is_stale) = (0, false, false, true);
        self.tell_outcomes(id, super::follow::unknown(record), None, responder)
            .await?;
        loop {
            if std::mem::take(&mut is_stale) {
                // The reports below may hold the responder's turn, so they must go on meanwhile.
                let read = async {
                    while let Some(page) = facts.next_page(feeds).await? {
                        for fact in page {
                            match fact {
                                Fact::Ended => has_ended = true,
                                Fact::Heard(mut heard) => {
                                    heard.retain(|(minion, _)| unnamed.remove(minion));
                                    self.tell_outcomes(id, heard, None, responder).await?;
                                }
                                _ => {}
                            }
                        }
                    }
                    Ok::<_, JobError>(())
                };
                let others = async {
                    while let Some(ended) = reports.next().await {
                        ended?;
                    }
                    std::future::pending().await
                };
                tokio::select! { biased; read = read => read?, failed = others => return failed }
                // Its end may have overtaken its last waves and outcomes, which are in other feeds.
                if has_ended && !std::mem::replace(&mut is_whole, true) {
                    feeds.catch_up(Scope::Job(id), MAJORITY_LIMIT).await?;
                    is_stale = true;
                    continue;
                }
                let steps = feeds.with_history(move |history| {
                    Ok((history.steps_of(id, &mut position)?, position))
                });
                let (steps, next) = steps.await?;
                position = next;
                for (wave, published_at) in
                    steps.into_iter().filter(|(step, _)| step.lineage.is_wave)
                {
                    wave.matched
                        .targets
                        .iter()
                        .for_each(|target| _ = unnamed.remove(&target.path));
                    waiting.push_back((wave, published_at));
                }
            }
            while reports.len() < AT_ONCE
                && let Some((wave, published_at)) = waiting.pop_front()
            {
                reports.push(async move {
                    self.report_job(&wave, published_at, follows, responder)
                        .await
                });
            }
            let listens = follows && !has_ended;
            tokio::select! {
                biased;
                Some(ended) = reports.next() => ended?,
                () = news.woken(), if listens => is_stale = true,
                else => break,
            }
        }
        let skipped = |minion: FleetPath| (minion, Outcome::Skipped);
        let rest = unnamed.into_iter().filter(|_| has_ended).map(skipped);
        self.tell_outcomes(id, rest.collect(), None, responder)
            .await
    }
}
