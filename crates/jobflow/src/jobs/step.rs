//! Publishes the jobs and records that the cluster starts by itself.
//!
//! Fires once rests on this. A step's identity is derived, so two masters that both begin it publish
//! one job. Each first reads what a majority holds, and dates its publication from before that read.
//! So it either finds an earlier publication, or its own expires while the minions still remember that one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_jobs::rollout::Stage;
use brine_jobs::{
    Body, Cursors, Fact, Job, Lineage, Matcher, Plan, RolloutPlan, RosterIndex, group_of,
};
use brine_protocol::revision::RevisionId;
use brine_protocol::roster::Listing;
use brine_protocol::session::BULK_BYTES;
use brine_protocol::work::Gates;
use brine_protocol::{
    Call, Failure, FailureKind, FleetPath, JobId, Level, Matched, Target, TargetRef, Timestamp,
    Value, codec,
};

use super::{Draft, JobError, Jobs, Publisher};
use crate::feeds::{MAJORITY_LIMIT, Scope, WholeRoster};

/// How many rollouts and orchestrations one starter may have open: root or the reactor, and any other.
const MAX_OPEN_RECORDS: (usize, usize) = (1_000, 100);

/// With so many steps at once, an index of the roster saves more than it costs.
const INDEXED_STEPS: usize = 4;

/// How many records may stand inside each other.
const MAX_NESTING: usize = 8;

#[derive(Clone)]
pub struct Step {
    pub id: JobId,
    pub publisher: Arc<dyn Publisher>,
    pub kind: Kind,
    pub target: Target,
    /// Only so many of the minions that match.
    pub subset: Option<usize>,
    pub call: Call,
    pub ttl: Duration,
    pub revision: Option<RevisionId>,
    pub metadata: Option<Value>,
    pub lineage: Lineage,
}

#[derive(Clone)]
pub enum Kind {
    Job,
    Batch,
    Rollout(Box<Gates>),
    /// Its target is not resolved: it is the name that the masters go by in its result.
    Orchestration {
        is_reaction: bool,
    },
}

/// Shows that this master holds all that was on a majority at this time.
#[derive(Clone, Copy)]
pub struct Current(pub(crate) Timestamp);

impl Jobs {
    pub async fn catch_up(&self, scope: Scope) -> Result<Current, JobError> {
        let since = self.feeds.tasks.now();
        self.require_majority(scope, MAJORITY_LIMIT, false).await?;
        Ok(Current(since))
    }

    pub async fn begin_one(&self, step: Step, wall: Timestamp) -> Result<Draft, JobError> {
        self.begin(vec![step], wall).await?.remove(0)
    }

    /// Publishes those that are not known yet. On return a majority holds each that has not failed.
    pub async fn begin(
        &self,
        steps: Vec<Step>,
        wall: Timestamp,
    ) -> Result<Vec<Result<Draft, JobError>>, JobError> {
        Failure::unless_cluster_has(Level::TWO, self.feeds.cluster.level())?;
        let mut matchers = Vec::new();
        for step in &steps {
            matchers.push(self.compile(&*step.publisher, &step.target).await);
        }
        let needs_grains = matchers.iter().flatten().any(Matcher::needs_grains)
            || steps.iter().any(|step| {
                step.publisher.rights().needs_grains()
                    || matches!(&step.kind, Kind::Rollout(gates) if gates.group_by.is_some())
            });
        let has_large = steps
            .iter()
            .any(|step| codec::encode(&step.call).len() > BULK_BYTES);
        let scope = match &steps[..] {
            [_, _, ..] if has_large => Scope::All,
            [first, ..] => Scope::Job(first.id),
            [] => return Ok(Vec::new()),
        };
        let (current, roster) = tokio::try_join!(biased; self.catch_up(scope), self.current_roster(needs_grains, None, false))?;
        self.require_contact().await?;

        let index = (steps.len() >= INDEXED_STEPS).then(|| RosterIndex::new(&roster.listings));
        let roster_for =
            |matcher: &Matcher| match index.as_ref().and_then(|index| index.narrow(matcher)) {
                Some(listings) => Arc::new(WholeRoster {
                    listings,
                    ..*roster
                }),
                None => roster.clone(),
            };
        let (mut drafts, mut open) = (Vec::new(), None);
        for (step, matcher) in steps.into_iter().zip(matchers) {
            drafts.push(match self.feeds.job(step.id).await? {
                // Only an operator chooses an identity, and may have learnt that of another's job.
                Some((job, _)) if job.who != step.publisher.name() => {
                    Err(step.publisher.deny("another job has this identity").into())
                }
                Some((job, _)) => Ok(job),
                None => match self.has_room_for(&step, &mut open).await.and(matcher) {
                    Ok(matcher) => {
                        let roster = roster_for(&matcher);
                        self.draft_step(step, matcher, roster, wall).await
                    }
                    Err(error) => Err(error),
                },
            });
        }
        let jobs = drafts.iter().flatten().cloned().collect();
        let mut times = self.record_steps(jobs, current).await?.into_iter();
        let mut dated = |job| Draft {
            job,
            published_at: times.next().unwrap_or(current.0),
        };
        Ok(drafts.into_iter().map(|job| job.map(&mut dated)).collect())
    }

    /// `open` is who has started each open record, once that has been read.
    async fn has_room_for(
        &self,
        step: &Step,
        open: &mut Option<Vec<String>>,
    ) -> Result<(), JobError> {
        if step.lineage.within.len() >= MAX_NESTING {
            let cause = format!("orchestrations start each other at most {MAX_NESTING} deep");
            return Err(FailureKind::Other.because(cause).into());
        } else if matches!(step.kind, Kind::Job | Kind::Batch) || !step.lineage.within.is_empty() {
            return Ok(());
        } else if open.is_none() {
            let records = self
                .feeds
                .with_history(|history| history.open_records())
                .await?;
            *open = Some(records.into_iter().map(|(_, who)| who).collect());
        }
        let (open, who) = (open.get_or_insert_default(), step.publisher.name());
        let (of_root, of_user) = MAX_OPEN_RECORDS;
        let most = if step.publisher.rights().is_unlimited() {
            of_root
        } else {
            of_user
        };
        if open.iter().filter(|other| **other == who).count() >= most {
            let cause = format!(
                "{who} has {most} rollouts and orchestrations under way, which is the limit"
            );
            return Err(FailureKind::Limit.because(cause).into());
        }
        open.push(who);
        Ok(())
    }

    async fn draft_step(
        &self,
        step: Step,
        matcher: Matcher,
        roster: Arc<WholeRoster>,
        wall: Timestamp,
    ) -> Result<Arc<Job>, JobError> {
        let publisher = step.publisher;
        let mut matched = match step.kind {
            Kind::Orchestration { .. } => {
                let masters = step
                    .target
                    .expression
                    .parse()
                    .map_err(|_| JobError::NoMatch)?;
                Matched {
                    targets: vec![(masters, 0).into()],
                    ..Matched::default()
                }
            }
            _ => {
                self.select(publisher.clone(), matcher, roster.clone(), Some(&step.call))
                    .await?
                    .matched
            }
        };
        if matched.targets.is_empty() && matched.unknown.is_empty() {
            return Err(JobError::NoMatch);
        } else if let Some(count) = step.subset {
            let lot = |target: &TargetRef| {
                self.feeds
                    .cluster
                    .derive_id(&codec::encode(&(step.id, target)))
            };
            matched.targets.sort_by_cached_key(lot);
            matched.targets.truncate(count);
            matched.targets.sort();
        }
        let starter = publisher.identity().clone();
        let plan = match step.kind {
            Kind::Job => None,
            Kind::Batch => Some(Plan::Batch),
            Kind::Orchestration { is_reaction } => Some(Plan::Orchestration {
                starter,
                is_reaction,
            }),
            Kind::Rollout(gates) => {
                for call in Stage::calls(&gates) {
                    publisher.check_targets(Some(&call), &matched.targets, &roster.listings)?;
                }
                let groups = groups(
                    gates.group_by.as_deref(),
                    &matched.targets,
                    &roster.listings,
                )?;
                Some(Plan::Rollout(Box::new(RolloutPlan {
                    starter,
                    gates: *gates,
                    ttl: step.ttl,
                    groups,
                })))
            }
        };
        let mut job = Job {
            id: step.id,
            jid: self.next_jid(wall).await?,
            target: step.target,
            matched,
            ledger_index: roster.ledger_index,
            ttl: step.ttl,
            slack: None,
            who: publisher.name(),
            allow_stale: false,
            marked_read_only: step.call.gets_read_only_mark(roster.level),
            needs: step.revision.map_or(Level::ONE, |_| Level::TWO),
            sudo_user: publisher.identity().sudo_user.clone(),
            revisions: self.layers_for(&step.call, step.revision, &[]),
            call: Arc::new(step.call),
            metadata: step.metadata,
            lineage: step.lineage,
            plan: plan.map(Arc::new),
        };
        self.check_limits(&job, publisher.rights().is_unlimited())
            .await?;
        if job.plan.is_some() {
            job.ttl = Duration::ZERO;
        }
        Ok(Arc::new(job))
    }

    /// Appends those that are not in the history, all at once. Returns when each was published.
    pub(crate) async fn record_steps(
        &self,
        jobs: Vec<Arc<Job>>,
        current: Current,
    ) -> Result<Vec<Timestamp>, JobError> {
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        let places = self.feeds.with_history(move |history| {
            let place = |id| {
                Ok(history
                    .publication(id)?
                    .map(|entry| (entry.feed, entry.number, entry.appended_at)))
            };
            ids.into_iter().map(place).collect::<Result<Vec<_>, _>>()
        });
        let (mut end, mut times, mut bodies) = (Cursors::new(), Vec::new(), Vec::new());
        let mut new = BTreeSet::new();
        for (job, place) in jobs.into_iter().zip(places.await?) {
            times.push(place.map_or(current.0, |(.., at)| at));
            if let Some((feed, number, _)) = place {
                end.insert(feed, number.max(end.get(&feed).copied().unwrap_or(0)));
            } else if new.insert(job.id) {
                self.log_publication(&job);
                bodies.push(Body::Fact(job.id, Fact::Published(job)));
            }
        }
        self.recorded
            .fetch_add(bodies.len() as u64, Ordering::Relaxed);
        end.extend(self.feeds.append_as_of(bodies, true, current.0).await?);
        self.feeds.require_stored(&end).await?;
        Ok(times)
    }
}

/// Numbers the targets' groups in the order of their names. A target without the grain could be in
/// any group, so it is refused.
fn groups(
    grain: Option<&str>,
    targets: &[TargetRef],
    roster: &[(FleetPath, Listing)],
) -> Result<Vec<u32>, Failure> {
    let Some(grain) = grain else {
        return Ok(Vec::new());
    };
    let listings = BTreeMap::from_iter(roster.iter().map(|(path, listing)| (path, listing)));
    let name = |TargetRef { path, .. }: &TargetRef| {
        let grains = match listings.get(path) {
            Some(Listing::Minion { grains, .. }) => grains.as_ref(),
            _ => None,
        };
        group_of(path, grains, grain).ok_or_else(|| {
            FailureKind::Other.because(format!(
                "{path} has no grain {grain:?}, so its group is unknown. Nothing was sent; set the grain, or leave that minion out"
            ))
        })
    };
    let names = targets.iter().map(name).collect::<Result<Vec<_>, _>>()?;
    let numbers = BTreeMap::from_iter(BTreeSet::from_iter(&names).into_iter().zip(0..));
    Ok(names.iter().map(|name| numbers[name]).collect())
}
