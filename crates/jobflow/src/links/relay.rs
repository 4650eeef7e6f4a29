//! Takes jobs down one link, and their outcomes into the job history.
//!
//! A relay starts from the history alone: it asks the branch for the targets that have no outcome
//! there. So it is the same work whether the job is new, or its link or its master has died.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Body, Fact, Job};
use brine_protocol::branch::{Question, Relayed};
use brine_protocol::operator::Response;
use brine_protocol::{Chunk, FleetPath, JobId, Leveled, Outcome, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::clock::LowerClock;
use super::{Link, name_for_branches};
use crate::feeds::FactReader;
use crate::{FeedError, Feeds, Task};

/// How often the history is searched for jobs that no relay has in hand.
const SEARCH_EVERY: Duration = Duration::from_secs(2);

/// A branch that has lost sight of a minion is asked again ever more rarely, up to this.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// The pause before a job that may still start is offered again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Runs a relay for each job that has targets in the link's branch, for as long as the link lasts.
pub async fn relay_all(
    feeds: &Arc<Feeds>,
    link: &Arc<Link>,
    mut announced: mpsc::Receiver<(Arc<Job>, Timestamp)>,
) -> Result<Infallible, FeedError> {
    let tasks = &feeds.tasks;
    let mut relays = FuturesUnordered::<Task<Result<JobId, FeedError>>>::new();
    let mut in_hand = HashSet::new();
    // When each unsettled job may be tried again, and how long its last rest was.
    let mut resting: HashMap<JobId, (Timestamp, Duration)> = HashMap::new();
    let mut search = tasks.sleep(Duration::ZERO);
    let mut may_have_missed_jobs = true;
    loop {
        let mut found = Vec::new();
        may_have_missed_jobs |= announced.capacity() == 0;
        tokio::select! {
            biased;
            () = &mut search => {
                search = tasks.sleep(SEARCH_EVERY);
                let now = tasks.now();
                if std::mem::take(&mut may_have_missed_jobs) {
                    found = feeds.with_history(move |history| history.startable_jobs(now)).await?;
                }
                let branch = link.branch.clone();
                let unsettled = feeds.with_history(move |history| history.unsettled_jobs(&branch)).await?;
                let listed: HashSet<_> = unsettled.iter().collect();
                resting.retain(|job, _| listed.contains(job));
                for job in unsettled {
                    if !in_hand.contains(&job) && resting.get(&job).is_none_or(|(until, _)| *until <= now) {
                        found.extend(feeds.job(job).await?);
                    }
                }
            }
            Some(ended) = relays.next() => {
                let job = ended??;
                in_hand.remove(&job);
                let rest = resting.get(&job).map_or(SEARCH_EVERY / 2, |(_, rest)| LONGEST_REST.min(*rest * 2));
                resting.insert(job, (tasks.now().plus(rest), rest));
            }
            Some(job) = announced.recv() => found.push(job),
        }
        for (job, published_at) in found {
            let id = job.id;
            if !job.targets_in(&link.branch).is_empty() && in_hand.insert(id) {
                let relay = Relay::new(feeds.clone(), link.clone(), job, published_at);
                relays.push(tasks.spawn(async move { relay.run().await.map(|()| id) }));
            }
        }
    }
}

struct Relay {
    feeds: Arc<Feeds>,
    link: Arc<Link>,
    job: Arc<Job>,
    published_at: Timestamp,
    /// The targets without a final outcome, each with what the branch last said of it.
    open: BTreeMap<FleetPath, Option<Outcome>>,
    was_sent: bool,
    was_withheld: bool,
    is_settled: bool,
    facts: FactReader,
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.link.followed.lock().remove(&self.job.id);
    }
}

impl Relay {
    fn new(feeds: Arc<Feeds>, link: Arc<Link>, job: Arc<Job>, published_at: Timestamp) -> Self {
        let targets = job.targets_in(&link.branch).iter();
        Self {
            open: targets.map(|target| (target.path.clone(), None)).collect(),
            facts: FactReader::new(job.id),
            feeds,
            link,
            job,
            published_at,
            was_sent: false,
            was_withheld: false,
            is_settled: false,
        }
    }

    async fn run(mut self) -> Result<(), FeedError> {
        // The branch may have been deleted in an entry that this master has yet to apply.
        self.feeds
            .cluster
            .ledger()
            .reached(self.job.ledger_index)
            .await;
        if self.link.since > self.job.ledger_index {
            return Ok(());
        }
        loop {
            self.read().await?;
            if self.is_settled || self.open.is_empty() {
                return self.settle().await;
            }
            let room = self.link.room_for(&self.job.who);
            let pause = room.as_ref().map_or(SEARCH_EVERY, |_| RETRY_PAUSE);
            if room.is_some()
                && self.link.is_live(self.feeds.tasks.now())
                && (self.was_sent || self.may_start())
                && self.branch_has_level().await?
                && self.follow().await?
            {
                return Ok(());
            }
            self.link.followed.lock().remove(&self.job.id);
            // A branch that may have a cancelled job must still hear of the cancel.
            if !self.is_within_ttl() || !(self.was_sent || self.may_start()) {
                return Ok(());
            }
            drop(room);
            self.feeds.tasks.sleep(pause).await;
        }
    }

    fn may_start(&self) -> bool {
        self.is_within_ttl() && !self.feeds.is_cancelled(&self.job)
    }

    fn is_within_ttl(&self) -> bool {
        self.feeds.tasks.age(self.published_at) < self.job.ttl
    }

    /// If the branch's level is too low for the job, that is recorded for the operator.
    async fn branch_has_level(&mut self) -> Result<bool, FeedError> {
        let level = self.link.level();
        let has_level = self.job.needs.max(self.job.target.level()) <= level;
        if !has_level && !self.was_withheld {
            self.append(Fact::Outdated(vec![(self.link.branch.clone(), level)]))
                .await?;
        }
        Ok(has_level)
    }

    /// Returns false if the branch did not see the job through.
    async fn follow(&mut self) -> Result<bool, FeedError> {
        let (feeds, link, job) = (self.feeds.clone(), self.link.clone(), self.job.clone());
        let age_if_sent = self.was_sent.then(|| feeds.tasks.age(self.published_at));
        if !self.was_sent {
            self.append(Fact::Sent(vec![link.branch.clone()])).await?;
        }
        // As for a minion: any majority can then tell that the branch may have the job.
        if !job.is_read_only() && !job.allow_stale {
            feeds.stored_on_majority(&self.facts.read).await;
        }
        let held_chunks = self.held_chunks(age_if_sent.is_some()).await?;
        let mut clocks = link.clock.subscribe();
        let clock = clocks
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|clock| *clock);
        let since = feeds
            .cluster
            .ledger()
            .read()
            .accepted_since(link.branch.as_str());
        let Some(clock) = clock.filter(|_| since == Some(link.since)) else {
            return Ok(false);
        };
        // A branch at level 1 cannot be told of a cancel, so it is not asked while the job could start.
        let (is_cancelled, can_cancel) = (feeds.is_cancelled(&job), !link.level().is_one());
        if is_cancelled && !can_cancel && self.is_within_ttl() {
            return Ok(false);
        }
        let question = Question::Follow(Relayed {
            held_chunks,
            is_cancelled: is_cancelled && can_cancel,
            ..self.relayed(clock, age_if_sent)
        });
        let Ok(mut answers) = link.ask(question).await else {
            return Ok(false);
        };
        link.followed.lock().entry(job.id).or_default();
        loop {
            let answer = tokio::select! {
            biased;
            true = async { feeds.cancelled(&job).await; self.is_within_ttl() }, if can_cancel && !is_cancelled => return Ok(false),
            answer = answers.next() => answer,
            };
            match answer {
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

    /// What an earlier link has brought of the open targets' large returns, by their paths below.
    async fn held_chunks(&self, was_sent: bool) -> Result<BTreeMap<FleetPath, u32>, FeedError> {
        if !was_sent || self.job.is_read_only() || self.link.level().is_one() {
            return Ok(BTreeMap::new());
        }
        let (job, branch) = (self.job.id, self.link.branch.clone());
        let open: Vec<_> = self.open.keys().cloned().collect();
        let held = self.feeds.with_history(move |history| {
            let mut held = BTreeMap::new();
            for minion in open {
                let count = Some(history.leading_chunks(job, &minion)?).filter(|count| *count > 0);
                held.extend(minion.within(&branch).zip(count));
            }
            Ok(held)
        });
        held.await
    }

    fn relayed(&self, clock: LowerClock, age_if_sent: Option<Duration>) -> Relayed {
        let job = &self.job;
        let now = self.feeds.tasks.now();
        // A job that was published in the future has an unknown age, so its deadline counts as passed.
        let deadline = if self.published_at <= now {
            self.published_at.plus(job.ttl)
        } else {
            now
        };
        let (deadline, doubt) = clock.translate(deadline);
        let as_seen_below =
            |minion: &FleetPath| minion.within(&self.link.branch).zip(job.since(minion));
        Relayed {
            job: job.id,
            jid: job.jid,
            call: job.call.clone(),
            target: job.target.clone(),
            targets: self
                .open
                .keys()
                .filter_map(as_seen_below)
                .map(Into::into)
                .collect(),
            deadline,
            slack: doubt.saturating_add(job.slack.unwrap_or_default()),
            age_if_sent,
            who: name_for_branches(&*self.feeds.cluster, &job.who),
            allow_stale: job.allow_stale,
            marked_read_only: job.marked_read_only,
            needs: job.needs,
            held_chunks: BTreeMap::new(),
            is_cancelled: false,
            revisions: if self.link.level().is_one() {
                Vec::new()
            } else {
                job.revisions.clone()
            },
            sudo_user: job
                .sudo_user
                .clone()
                .filter(|_| !self.link.level().is_one()),
        }
    }

    /// The target that the branch means by `path`, if it is one and still open.
    fn open_target(&self, path: &FleetPath) -> Option<FleetPath> {
        let minion = path.under(&self.link.branch).ok()?;
        self.open.contains_key(&minion).then_some(minion)
    }

    async fn take_outcomes(
        &mut self,
        outcomes: Vec<(FleetPath, Outcome)>,
    ) -> Result<(), FeedError> {
        // Another link may have brought them already.
        self.read().await?;
        let mut heard = Vec::new();
        let mut running = Vec::new();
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
        // A minion stops counting as running only after its return is in the history. A survey then
        // finds it in one of the two.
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

    async fn take_chunk(&mut self, path: &FleetPath, chunk: Chunk) -> Result<(), FeedError> {
        let Some(minion) = self.open_target(path).filter(|_| chunk.is_within_limits()) else {
            return Ok(());
        };
        let (job, wanted, index) = (self.job.id, minion.clone(), chunk.index);
        let held = self
            .feeds
            .with_history(move |history| history.chunk(job, &wanted, index));
        if held.await?.is_none() {
            self.append(Fact::Chunk(minion, chunk)).await?;
        }
        Ok(())
    }

    /// Records that the branch need not be asked again, once a majority holds what it has said.
    async fn settle(&mut self) -> Result<(), FeedError> {
        self.feeds.stored_on_majority(&self.facts.read).await;
        self.read().await?;
        if !self.is_settled {
            let settled = Body::Fact(self.job.id, Fact::Settled(self.link.branch.clone()));
            self.feeds.append(vec![settled], false).await?;
        }
        Ok(())
    }

    async fn append(&mut self, fact: Fact) -> Result<(), FeedError> {
        let bodies = vec![Body::Fact(self.job.id, fact)];
        self.feeds.append(bodies, !self.job.is_read_only()).await?;
        self.read().await
    }

    async fn read(&mut self) -> Result<(), FeedError> {
        while let Some(facts) = self.facts.next_page(&self.feeds).await? {
            facts.into_iter().for_each(|fact| self.learn(fact));
        }
        Ok(())
    }

    fn learn(&mut self, fact: Fact) {
        let branch = &self.link.branch;
        match fact {
            Fact::Sent(recipients) => self.was_sent |= recipients.contains(branch),
            Fact::Outdated(outdated) => {
                self.was_withheld |= outdated.iter().any(|(who, _)| who == branch)
            }
            Fact::Settled(settled) => self.is_settled |= settled == *branch,
            Fact::Heard(heard) => {
                for (minion, outcome) in heard {
                    if outcome.is_final() {
                        self.open.remove(&minion);
                    } else if let Some(last) = self.open.get_mut(&minion) {
                        *last = Some(outcome);
                    }
                }
            }
            _ => {}
        }
    }
}
