//! Takes jobs down one link, and their outcomes into the job history.
//!
//! A relay starts from the history alone: it asks the branch for the targets that have no outcome
//! there. So it is the same work whether the job is new, or its link or its master has died.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Body, Cursors, Fact, Job};
use brine_protocol::branch::{Question, Relayed};
use brine_protocol::operator::Response;
use brine_protocol::{Chunk, FleetPath, JobId, Outcome, Timestamp};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::link::Link;
use crate::master::Master;

/// How often the history is searched for jobs that no relay has in hand.
const SEARCH_EVERY: Duration = Duration::from_secs(2);

/// A branch that has lost sight of a minion is asked again ever more rarely, up to this.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// The pause before a job that may still start is offered again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn all(
    master: &Arc<Master>,
    link: &Arc<Link>,
    mut announced: mpsc::Receiver<(Arc<Job>, Timestamp)>,
) -> anyhow::Result<Infallible> {
    let (mut relays, mut in_hand) = (JoinSet::new(), HashSet::new());
    // When each job that is unsettled may be tried again, and how long it has rested for.
    let mut resting: HashMap<JobId, (Instant, Duration)> = HashMap::new();
    let (mut searches, mut is_behind) = (interval(SEARCH_EVERY), true);
    searches.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let mut found = Vec::new();
        is_behind |= announced.capacity() == 0;
        tokio::select! {
            Some(job) = announced.recv() => found.push(job),
            Some(ended) = relays.join_next() => {
                let job: JobId = ended??;
                in_hand.remove(&job);
                let rest = resting.get(&job).map_or(SEARCH_EVERY / 2, |(_, rest)| LONGEST_REST.min(*rest * 2));
                resting.insert(job, (Instant::now() + rest, rest));
            }
            _ = searches.tick() => {
                let (branch, now) = (link.branch.clone(), master.clock.now());
                if std::mem::take(&mut is_behind) {
                    found = master.feeds.with_history(move |history| history.startable_jobs(now)).await?;
                }
                let unsettled = master.feeds.with_history(move |history| history.unsettled_jobs(&branch)).await?;
                let unsettled: HashSet<_> = unsettled.into_iter().collect();
                resting.retain(|job, _| unsettled.contains(job));
                for job in unsettled {
                    if !in_hand.contains(&job) && resting.get(&job).is_none_or(|(until, _)| *until <= Instant::now()) {
                        found.extend(master.feeds.job(job).await?);
                    }
                }
            }
        }
        for (job, published_at) in found {
            if !job.targets_in(&link.branch).is_empty() && in_hand.insert(job.id) {
                let (id, relay) = (
                    job.id,
                    Relay::new(master.clone(), link.clone(), job, published_at),
                );
                relays.spawn(async move { relay.run().await.map(|()| id) });
            }
        }
    }
}

struct Relay {
    master: Arc<Master>,
    link: Arc<Link>,
    job: Arc<Job>,
    published_at: Timestamp,
    /// The targets without a final outcome, each with the last word on it.
    open: BTreeMap<FleetPath, Option<Outcome>>,
    was_sent: bool,
    is_settled: bool,
    /// How far the job's entries are read, here and in each feed.
    position: u64,
    read: Cursors,
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.link.followed.lock().remove(&self.job.id);
    }
}

impl Relay {
    fn new(master: Arc<Master>, link: Arc<Link>, job: Arc<Job>, published_at: Timestamp) -> Self {
        let open = job
            .targets_in(&link.branch)
            .iter()
            .map(|brine_protocol::TargetRef { path: minion, .. }| (minion.clone(), None))
            .collect();
        Self {
            master,
            link,
            job,
            published_at,
            open,
            was_sent: false,
            is_settled: false,
            position: 0,
            read: Cursors::new(),
        }
    }

    async fn run(mut self) -> anyhow::Result<()> {
        // The branch may have been deleted in an entry that this master has yet to apply.
        self.master.node.applied(self.job.ledger_index).await;
        if self.link.since > self.job.ledger_index {
            return Ok(());
        }
        loop {
            self.read().await?;
            if self.is_settled || self.open.is_empty() {
                return self.settle().await;
            }
            if self.link.is_live(self.master.clock.now())
                && (self.was_sent || self.may_start())
                && self.follow().await?
            {
                return Ok(());
            }
            self.link.followed.lock().remove(&self.job.id);
            if !self.may_start() {
                return Ok(());
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn may_start(&self) -> bool {
        self.master.clock.age(self.published_at) < self.job.ttl
    }

    /// Returns false if the branch did not see the job through.
    async fn follow(&mut self) -> anyhow::Result<bool> {
        let (master, link, job) = (self.master.clone(), self.link.clone(), self.job.clone());
        let age_if_sent = self.was_sent.then(|| master.clock.age(self.published_at));
        if !self.was_sent {
            self.append(Fact::Sent(vec![link.branch.clone()])).await?;
        }
        // As for a minion: any majority can then tell that the branch may have the job.
        if !job.is_read_only() && !job.allow_stale {
            master.stored_on_majority(&self.read).await;
        }
        let clock = link
            .clock
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|clock| *clock);
        let Some(clock) = clock.filter(|_| {
            master.keys.read().accepted_since(link.branch.as_str()) == Some(link.since)
        }) else {
            return Ok(false);
        };
        // A birth in the future leaves the job's age unknown, so its deadline counts as passed.
        let (deadline, doubt) = clock.translate(
            Some(self.published_at.plus(job.ttl))
                .filter(|_| self.published_at <= master.clock.now())
                .unwrap_or(master.clock.now()),
        );
        let relayed = Relayed {
            job: job.id,
            jid: job.jid,
            call: job.call.clone(),
            target: job.target.clone(),
            targets: self
                .open
                .keys()
                .filter_map(|minion| minion.within(&link.branch).zip(job.since(minion)))
                .map(Into::into)
                .collect(),
            deadline,
            slack: doubt.saturating_add(job.slack.unwrap_or_default()),
            age_if_sent,
            who: master.name_for_branches(&job.who),
            allow_stale: job.allow_stale,
            marked_read_only: job.marked_read_only,
            needs: job.needs,
        };

        let Ok(mut answers) = link.ask(Question::Follow(relayed)).await else {
            return Ok(false);
        };
        link.followed.lock().entry(job.id).or_default();
        loop {
            match answers.next().await {
                Ok(Some(Response::Outcomes(outcomes))) => self.take_outcomes(outcomes).await?,
                Ok(Some(Response::Chunk(minion, chunk))) => self.take_chunk(&minion, chunk).await?,
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) => {
                    tracing::info!(
                        "the branch {} did not see job {} through: {error:?}",
                        link.branch.name(),
                        job.jid
                    );
                    return Ok(false);
                }
            }
        }
        // A job without side effects has no late returns.
        if job.is_read_only() || self.open.is_empty() {
            link.followed.lock().remove(&job.id);
            self.settle().await?;
        }
        Ok(true)
    }

    /// The target that the branch means by `path`, if it is one and still open.
    fn open_target(&self, path: &FleetPath) -> Option<FleetPath> {
        path.under(&self.link.branch)
            .ok()
            .filter(|minion| self.open.contains_key(minion))
    }

    async fn take_outcomes(&mut self, outcomes: Vec<(FleetPath, Outcome)>) -> anyhow::Result<()> {
        // Another link may have brought them already.
        self.read().await?;
        let (mut heard, mut running) = (Vec::new(), Vec::new());
        for (path, mut outcome) in outcomes {
            let Some(minion) = self.open_target(&path) else {
                continue;
            };
            if let Outcome::Offline(Some(cause)) | Outcome::Unreachable(Some(cause)) = &mut outcome
            {
                *cause = cause
                    .under(&self.link.branch)
                    .unwrap_or(self.link.branch.clone());
            }
            running.push((minion.clone(), outcome == Outcome::Running));
            if outcome != Outcome::Running && self.open[&minion].as_ref() != Some(&outcome) {
                heard.push((minion, outcome));
            }
        }
        if !heard.is_empty() {
            self.append(Fact::Heard(heard)).await?;
        }
        // Only now, so that a minion which has just returned shows here or in the history.
        if let Some(known) = self.link.followed.lock().get_mut(&self.job.id) {
            for (minion, is_running) in running {
                if is_running {
                    known.insert(minion);
                } else {
                    known.remove(&minion);
                }
            }
        }
        Ok(())
    }

    async fn take_chunk(&mut self, path: &FleetPath, chunk: Chunk) -> anyhow::Result<()> {
        let Some(minion) = self.open_target(path).filter(|_| chunk.is_within_limits()) else {
            return Ok(());
        };
        let (job, wanted, index) = (self.job.id, minion.clone(), chunk.index);
        if self
            .master
            .feeds
            .with_history(move |history| history.chunk(job, &wanted, index))
            .await?
            .is_none()
        {
            self.append(Fact::Chunk(minion, chunk)).await?;
        }
        Ok(())
    }

    /// Stops all further asking, once what was heard is safe.
    async fn settle(&mut self) -> anyhow::Result<()> {
        self.master.stored_on_majority(&self.read).await;
        self.read().await?;
        if !self.is_settled {
            self.master
                .append(
                    vec![Body::Fact(
                        self.job.id,
                        Fact::Settled(self.link.branch.clone()),
                    )],
                    false,
                )
                .await?;
        }
        Ok(())
    }

    async fn append(&mut self, fact: Fact) -> anyhow::Result<()> {
        self.master
            .append(
                vec![Body::Fact(self.job.id, fact)],
                !self.job.is_read_only(),
            )
            .await?;
        self.read().await
    }

    async fn read(&mut self) -> anyhow::Result<()> {
        loop {
            let (job, position) = (self.job.id, self.position);
            let (page, next) = self
                .master
                .feeds
                .with_history(move |history| history.entries_of(job, position))
                .await?;
            self.position = next;
            self.read
                .extend(page.entries.iter().map(|entry| (entry.feed, entry.number)));
            let is_full = page.is_full;
            page.into_facts().for_each(|fact| self.learn(fact));
            if !is_full {
                return Ok(());
            }
        }
    }

    fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Sent(recipients) => self.was_sent |= recipients.contains(&self.link.branch),
            Fact::Settled(branch) => self.is_settled |= branch == self.link.branch,
            Fact::Heard(heard) => {
                for (minion, outcome) in heard {
                    if outcome.is_final() {
                        self.open.remove(&minion);
                    } else if let Some(last) = self.open.get_mut(&minion) {
                        *last = Some(outcome);
                    }
                }
            }
            Fact::Published(_) | Fact::Chunk(..) | Fact::Outdated(_) => {}
        }
    }
}
