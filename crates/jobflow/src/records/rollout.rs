//! Carries out what [`Rollout`] decides: commits it, publishes its waves, and tells it their outcomes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::rollout::{Decision, Rollout, Stage, Wave};
use brine_jobs::{Body, Fact, Job, RolloutPlan};
use brine_protocol::operator::Response;
use brine_protocol::roster::Listing;
use brine_protocol::{
    FailureKind, FleetPath, Matched, Outcome, Target, TargetRef, Timestamp, codec,
};
use futures_util::future::{AbortHandle, Abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Conductor, Journal};
use crate::feeds::Scope;
use crate::jobs::{Current, Responder};
use crate::{JobError, Jobs};

/// How often the timers are looked at.
const TICK: Duration = Duration::from_millis(500);

/// Before a wave with an unreachable minion is followed again.
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

/// The outcomes that the driver has yet to take. Each open wave adds only its own minions.
#[derive(Default)]
struct Inbox {
    outcomes: Mutex<BTreeMap<(u32, FleetPath), Outcome>>,
    filled: Notify,
}

struct Driver<'a> {
    conductor: &'a dyn Conductor,
    record: &'a Arc<Job>,
    plan: &'a RolloutPlan,
    rollout: Rollout,
    journal: Journal<'a, Decision>,
    /// Applied, and not committed.
    decisions: Vec<Decision>,
    /// Why it takes no further step.
    stop: Option<String>,
    followed: BTreeMap<u32, AbortHandle>,
}

pub(super) async fn drive(
    conductor: &dyn Conductor,
    record: &Arc<Job>,
    plan: &RolloutPlan,
) -> Result<(), JobError> {
    let jobs = conductor.jobs();
    let tasks = &jobs.feeds.tasks;
    let (journal, earlier) = Journal::take_over(jobs, record.id).await?;
    let mut rollout = Rollout::new(plan, &record.matched.targets, record.is_read_only());
    earlier
        .iter()
        .for_each(|decision| rollout.apply(decision, tasks.now()));
    let (decisions, followed) = Default::default();
    let mut driver = Driver {
        conductor,
        record,
        plan,
        rollout,
        journal,
        decisions,
        stop: None,
        followed,
    };
    let (inbox, mut followers) = (Inbox::default(), FuturesUnordered::new());
    let mut is_first = true;
    while is_first || !driver.rollout.is_over() || !driver.decisions.is_empty() {
        // The followers go on meanwhile, so that what they bring makes the next, larger entry.
        let turn = async {
            let opening = driver
                .rollout
                .next_opening()
                .and_then(|at| at.since(tasks.now()));
            tokio::select! {
                biased;
                () = std::future::ready(()), if is_first || !driver.decisions.is_empty() => {}
                () = inbox.filled.notified() => {}
                () = driver.journal.changed() => {}
                () = tasks.sleep(opening.unwrap_or(TICK).min(TICK)) => {}
            }
            let outcomes = std::mem::take(&mut *inbox.outcomes.lock());
            driver.turn(outcomes, is_first).await
        };
        let failure = async {
            loop {
                match followers.next().await {
                    Some(Ok(Err(failure))) => return failure,
                    Some(_) => {}
                    None => std::future::pending().await,
                }
            }
        };
        let begun = tokio::select! { biased; begun = turn => begun?, failure = failure => return Err(failure) };
        is_first = false;
        for (number, job, published_at) in begun {
            let (handle, registration) = AbortHandle::new_pair();
            driver.followed.insert(number, handle);
            followers.push(Abortable::new(
                follow(jobs, number, job, published_at, &inbox).boxed(),
                registration,
            ));
        }
    }
    jobs.end(record.id, Vec::new()).await
}

impl Driver<'_> {
    /// Returns the waves that it has published.
    async fn turn(
        &mut self,
        outcomes: BTreeMap<(u32, FleetPath), Outcome>,
        is_first: bool,
    ) -> Result<Vec<(u32, Arc<Job>, Timestamp)>, JobError> {
        let jobs = self.conductor.jobs();
        self.journal.look().await?;
        let now = jobs.feeds.tasks.now();
        for ((wave, minion), outcome) in outcomes {
            self.decisions
                .extend(self.rollout.heard(wave, &minion, &outcome, now));
        }
        let is_cancelled =
            self.journal.control.cancelled_by.is_some() || jobs.feeds.is_cancelled(self.record);
        let is_newly_cancelled = is_cancelled && self.stop.is_none();
        if is_newly_cancelled {
            self.stop = Some("it was cancelled".into());
        }
        self.decisions.extend(match &self.stop {
            Some(reason) => self.rollout.stop(reason, now),
            None => self.rollout.advance(self.journal.control.is_paused(), now),
        });
        let waves = self.rollout.waves();
        self.followed
            .extract_if(.., |number, _| !waves.contains_key(number))
            .for_each(|(_, handle)| handle.abort());

        let mut begun = Vec::new();
        if is_first || !self.decisions.is_empty() {
            let current = self
                .journal
                .commit(&std::mem::take(&mut self.decisions))
                .await?;
            begun = self.begin_waves(Some(current)).await?;
        } else if self.followed.len() < waves.len() {
            begun = self.begin_waves(None).await?;
        }
        // A wave that was published after the cancel would otherwise be waited for until its deadline.
        if is_newly_cancelled {
            jobs.cancel(self.record, self.record.user()).await?;
        }
        Ok(begun)
    }

    /// A wave that a limit or a lack of quorum holds back is left for the next turn.
    async fn begin_waves(
        &mut self,
        current: Option<Current>,
    ) -> Result<Vec<(u32, Arc<Job>, Timestamp)>, JobError> {
        let jobs = self.conductor.jobs();
        let mut numbers = Vec::from_iter(self.rollout.waves().keys().copied());
        numbers.retain(|number| !self.followed.contains_key(number));
        if numbers.is_empty() || !jobs.feeds.cluster.confirm_current().await {
            return Ok(Vec::new());
        }
        let current = match current {
            Some(current) => current,
            None => jobs.catch_up(Scope::Job(self.record.id)).await?,
        };
        let (mut drafts, now) = (Vec::new(), jobs.feeds.tasks.now());
        for number in numbers {
            let wave = &self.rollout.waves()[&number];
            let (job, minions, stage) = match self.draft(number, wave).await {
                Ok(job) => (job, wave.minions.clone(), wave.stage),
                Err(error) if error.kind() == FailureKind::Limit => break,
                Err(JobError::Denied(denial)) => {
                    self.decisions
                        .extend(self.rollout.refuse(number, &denial.to_string(), now));
                    self.stop = Some(denial.to_string());
                    continue;
                }
                Err(error) => return Err(error),
            };
            let mut revoked = Vec::new();
            for minion in minions
                .into_iter()
                .filter(|minion| job.index_of(minion).is_none())
            {
                self.decisions
                    .extend(self.rollout.heard(number, &minion, &Outcome::Revoked, now));
                revoked.extend((stage == Stage::Job).then_some((minion, Outcome::Revoked)));
            }
            if !revoked.is_empty() {
                jobs.feeds
                    .append(vec![Body::Fact(self.record.id, Fact::Heard(revoked))], true)
                    .await?;
            }
            drafts.push((number, job));
        }
        let all = drafts.iter().map(|(_, job)| job.clone()).collect();
        let times = jobs.record_steps(all, current).await?;
        Ok(drafts
            .into_iter()
            .zip(times)
            .map(|((number, job), at)| (number, job, at))
            .collect())
    }

    /// The wave's job as an earlier driver published it, or else a new one.
    async fn draft(&self, number: u32, wave: &Wave) -> Result<Arc<Job>, JobError> {
        let (jobs, record) = (self.conductor.jobs(), self.record);
        let id = jobs
            .feeds
            .cluster
            .derive_id(&codec::encode(&("wave", record.id, number)));
        if let Some((job, _)) = jobs.feeds.job(id).await? {
            return Ok(job);
        }
        let (targets, ledger_index) = self.still_accepted(&wave.minions);
        let gate = wave.stage.call(&self.plan.gates).map(Arc::new);
        let call = gate.as_ref().unwrap_or(&record.call);
        let publisher = self.conductor.publisher(&self.plan.starter);
        let roster = publisher
            .rights()
            .needs_grains()
            .then(|| jobs.feeds.whole_roster().listings);
        publisher.check_targets(Some(call), &targets, &roster.unwrap_or_default())?;
        let names = BTreeSet::from_iter(targets.iter().map(|target| target.path.name()));
        let shared_ids = record
            .matched
            .shared_ids
            .iter()
            .filter(|id| names.contains(id.as_str()));
        let job = Job {
            id,
            jid: match gate {
                Some(_) => jobs.next_jid(self.conductor.wall_clock()).await?,
                None => record.jid,
            },
            call: call.clone(),
            target: Target::exactly(&wave.minions),
            matched: Matched {
                shared_ids: shared_ids.cloned().collect(),
                unknown: Vec::new(),
                targets,
            },
            ledger_index,
            ttl: self.plan.ttl,
            slack: None,
            who: record.who.clone(),
            allow_stale: false,
            marked_read_only: call.gets_read_only_mark(jobs.feeds.cluster.level()),
            needs: record.needs,
            sudo_user: record.sudo_user.clone(),
            revisions: record.revisions.clone(),
            // A search by the rollout's metadata must not find its checks.
            metadata: match gate {
                Some(_) => Some([("rollout", record.jid.to_string())].into_iter().collect()),
                None => record.metadata.clone(),
            },
            lineage: record.lineage.inside(record.id, gate.is_none()),
            plan: None,
        };
        jobs.check_limits(&job, publisher.rights().is_unlimited())
            .await?;
        Ok(Arc::new(job))
    }

    /// Those that have the key with which the rollout chose them, and the ledger's index.
    fn still_accepted(&self, minions: &[FleetPath]) -> (Vec<TargetRef>, u64) {
        let feeds = &self.conductor.jobs().feeds;
        let (ledger, roster) = (feeds.cluster.ledger().read(), feeds.roster().read());
        let target = |minion: &FleetPath| {
            let (chosen, holder_since) = (
                self.record.since(minion)?,
                ledger.accepted_since(minion.holder())?,
            );
            let is_same = match roster.get(minion.as_str(), holder_since) {
                _ if minion.is_local() => holder_since == chosen,
                Some(Listing::Minion { since, .. }) if *since != chosen => false,
                // This roster may be behind. The branch checks the key itself.
                _ => holder_since <= self.record.ledger_index,
            };
            is_same.then(|| (minion.clone(), chosen).into())
        };
        let mut targets = Vec::from_iter(minions.iter().filter_map(target));
        targets.sort();
        (targets, ledger.index())
    }
}

/// Ends only if the job history fails.
async fn follow(
    jobs: &Jobs,
    number: u32,
    job: Arc<Job>,
    published_at: Timestamp,
    inbox: &Inbox,
) -> Result<(), JobError> {
    let (responder, mut responses) = Responder::new();
    let report = async {
        loop {
            jobs.report(&job, published_at, true, &responder).await?;
            jobs.feeds.tasks.sleep(FOLLOW_PAUSE).await;
        }
    };
    let pass_on = async {
        while let Some(response) = responses.recv().await {
            if let Response::Outcomes(outcomes) = response {
                let keyed = outcomes
                    .into_iter()
                    .map(|(minion, outcome)| ((number, minion), outcome));
                inbox.outcomes.lock().extend(keyed);
                inbox.filled.notify_one();
            }
        }
    };
    tokio::select! { biased; failure = report => failure, () = pass_on => Ok(()) }
}
