//! Turns an operator's request into a job that a majority of the masters hold.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_jobs::{Body, Fact, Job, Plan};
use brine_protocol::operator::{MAX_TTL, Publish};
use brine_protocol::revision::{Layers, RevisionId};
use brine_protocol::work::{MAX_METADATA_BYTES, MAX_METADATA_DEPTH};
use brine_protocol::{
    Call, Failure, FailureKind, Jid, JobId, Leveled, MAX_CALL_BYTES, Timestamp, codec, event,
};

use super::resolve::Resolved;
use super::{JobError, Jobs, Publisher, Responder, heading};
use crate::feeds::{MAJORITY_LIMIT, Scope, Trouble};

const CONTACT_POLL: Duration = Duration::from_millis(100);

/// The most that the names of a job's targets may take, since they travel to a branch in one message.
const MAX_TARGET_BYTES: usize = 56 << 20;

/// Where a job gets its jid from.
#[derive(Clone, Copy)]
pub enum Label {
    /// From this reading of the wall clock.
    New(Timestamp),
    /// From the ticket of a master that has died, perhaps before it had told any other of the job.
    /// `issued` is on this master's steady clock.
    Ticket { jid: Jid, issued: Timestamp },
}

/// A job that is allowed and within the limits. It may not be recorded yet.
pub struct Draft {
    pub job: Arc<Job>,
    pub published_at: Timestamp,
}

impl Jobs {
    /// Finds the job if it is known, or else makes it. Only notices are sent to `responder`.
    pub async fn draft(
        &self,
        publisher: Arc<dyn Publisher>,
        publish: &Publish,
        label: Label,
        responder: &Responder,
    ) -> Result<Draft, JobError> {
        if let Label::Ticket { .. } = label {
            self.require_majority(Scope::Job(publish.job), MAJORITY_LIMIT, publish.allow_stale)
                .await?;
        }
        if let Some((job, published_at)) = self.feeds.job(publish.job).await? {
            // Minions know a job's identity, so naming it must not open another operator's returns.
            let is_same = job.who == publisher.name()
                && job.target == publish.target
                && *job.call == publish.call;
            if !is_same && !publisher.is_owner() {
                return Err(publisher.deny("another job has this identity").into());
            }
            return Ok(Draft { job, published_at });
        }
        // Refuse a ticket that is older than the history: its job may have run and expired, and
        // would run twice.
        if let Label::Ticket { jid, issued } = label
            && self.may_be_forgotten(issued).await?
        {
            return Err(FailureKind::OutcomeUnknown
                .because(format!("job {jid} has expired"))
                .into());
        }
        let (who, sudo_user) = (publisher.name(), publisher.identity().sudo_user.clone());
        let is_unlimited = publisher.rights().is_unlimited();
        let call = Some(&publish.call);
        let Resolved {
            matched,
            ledger_index,
            level,
        } = self
            .resolve(
                publisher,
                &publish.target,
                call,
                publish.allow_stale,
                responder,
            )
            .await?;
        Failure::unless_cluster_has(publish.level(), level)?;
        if matched.targets.is_empty() && matched.unknown.is_empty() {
            return Err(JobError::NoMatch);
        }
        if !publish.allow_stale {
            self.require_contact().await?;
        }
        let batch = match publish.wave_of {
            Some(id) => Some(self.batch_for(id, &who, &publish.call).await?),
            None => None,
        };
        let job = Job {
            id: publish.job,
            jid: match label {
                _ if let Some(batch) = &batch => batch.jid,
                Label::New(wall) => self.next_jid(wall).await?,
                Label::Ticket { jid, .. } => jid,
            },
            call: Arc::new(publish.call.clone()),
            target: publish.target.clone(),
            matched,
            ledger_index,
            ttl: publish.ttl,
            slack: None,
            who,
            allow_stale: publish.allow_stale,
            marked_read_only: publish.call.gets_read_only_mark(level),
            needs: publish.needs,
            sudo_user: sudo_user.filter(|_| !level.is_one()),
            revisions: self.layers_for(&publish.call, publish.revision, &[]),
            metadata: publish.metadata.clone(),
            lineage: batch
                .map(|batch| batch.lineage.inside(batch.id, true))
                .unwrap_or_default(),
            plan: None,
        };
        self.check_limits(&job, is_unlimited).await?;
        Ok(Draft {
            job: Arc::new(job),
            published_at: self.feeds.tasks.now(),
        })
    }

    /// The batch run that a command names for its next wave.
    async fn batch_for(&self, id: JobId, who: &str, call: &Call) -> Result<Arc<Job>, JobError> {
        if self.feeds.job(id).await?.is_none() {
            self.require_majority(Scope::Job(id), MAJORITY_LIMIT, false)
                .await?;
        }
        let is_meant = |job: &Arc<Job>| {
            job.plan.as_deref() == Some(&Plan::Batch) && job.who == who && *job.call == *call
        };
        let refuse = |kind: FailureKind, cause| Err(kind.because(cause).into());
        match self
            .feeds
            .job(id)
            .await?
            .map(|(job, _)| job)
            .filter(is_meant)
        {
            None => refuse(
                FailureKind::Other,
                "this batch run is not in the job history",
            ),
            Some(batch) if self.feeds.is_cancelled(&batch) => {
                refuse(FailureKind::Cancelled, "this batch run was cancelled")
            }
            Some(batch) => Ok(batch),
        }
    }

    /// The revisions that a job reads. The ledger gives those that are not named.
    pub(super) fn layers_for(
        &self,
        call: &Call,
        own: Option<RevisionId>,
        above: &[RevisionId],
    ) -> Layers {
        let ledger = self.feeds.cluster.ledger().read();
        if call.is_read_only() || ledger.level().is_one() {
            return Layers::new();
        }
        let known = ledger.revisions();
        let above = if above.is_empty() {
            known.inherited()
        } else {
            above
        };
        own.or(known.current())
            .iter()
            .chain(above)
            .copied()
            .collect()
    }

    /// Records the job, and sends its heading. With a `timeout`, its outcomes follow.
    pub async fn publish(
        &self,
        draft: Draft,
        timeout: Option<Duration>,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let Draft { job, published_at } = draft;
        self.record(&job, published_at, None).await?;
        responder.tell(heading(&job)).await?;
        match timeout {
            Some(timeout) => {
                self.follow(&job, published_at, timeout, None, responder)
                    .await
            }
            None => Ok(()),
        }
    }

    /// Without contact, no majority would store the job, and its outcome would stay unknown. Contact
    /// may be about to return, as after a cut has healed.
    pub(super) async fn require_contact(&self) -> Result<(), Failure> {
        let feeds = &self.feeds;
        let give_up = feeds.tasks.now().plus(MAJORITY_LIMIT);
        while let Some(trouble @ (Trouble::NotReachedBy(_) | Trouble::CannotReach(_))) =
            feeds.trouble()
        {
            if feeds.tasks.now() > give_up {
                return Err(FailureKind::NoQuorum.because(format!(
                    "no quorum for jobs at this master: {}. Nothing was changed or sent, and nothing will take effect later; use another master",
                    trouble.describe(&feeds.cluster.view())
                )));
            }
            feeds.tasks.sleep(CONTACT_POLL).await;
        }
        Ok(())
    }

    /// `is_unlimited` is for root, whom no other user's jobs can keep from publishing.
    pub async fn check_limits(&self, job: &Job, is_unlimited: bool) -> Result<(), Failure> {
        let call_bytes = codec::encode(&job.call).len();
        let targets = job.matched.targets.iter();
        let target_bytes: usize = targets.map(|target| target.path.as_str().len() + 16).sum();
        let excess = if call_bytes > MAX_CALL_BYTES {
            format!("the arguments take {call_bytes} bytes, and the limit is {MAX_CALL_BYTES}")
        } else if target_bytes > MAX_TARGET_BYTES {
            format!(
                "the names of the targets take {target_bytes} bytes, and the limit is {MAX_TARGET_BYTES}; nothing was sent"
            )
        } else if job.metadata.as_ref().is_some_and(|metadata| {
            codec::encode(metadata).len() > MAX_METADATA_BYTES
                || event::depth(metadata) > MAX_METADATA_DEPTH
        }) {
            format!(
                "a job's metadata takes at most {MAX_METADATA_BYTES} bytes, in {MAX_METADATA_DEPTH} levels"
            )
        } else if job.ttl > MAX_TTL {
            format!("a job's ttl is at most {} seconds", MAX_TTL.as_secs())
        } else if !is_unlimited && self.feeds.overfilled_by().contains(&job.who) {
            "this user's running jobs fill their share of job_history_bytes; nothing was sent"
                .into()
        } else if let Some(excess) = self
            .dispatch
            .excess_of(&job.who, is_unlimited, self.feeds.tasks.now())
            .await
        {
            format!("{excess}; nothing was sent")
        } else {
            return Ok(());
        };
        Err(FailureKind::Limit.because(excess))
    }

    pub async fn next_jid(&self, wall: Timestamp) -> Result<Jid, JobError> {
        let cluster = &self.feeds.cluster;
        let slot = cluster
            .view()
            .member(cluster.id())
            .map(|member| member.slot);
        let slot = slot.ok_or_else(|| {
            FailureKind::NoQuorum.because("this master is no longer a member of its cluster")
        })?;
        let mut last_jid = self.last_jid.lock().await;
        let mut jid = Jid::next(wall, slot, *last_jid);
        let unused = self.feeds.with_history(move |history| {
            // A jid is in use already only if the clock has stepped back, or the tier above gave it.
            while history.job_labelled(jid)?.is_some() {
                jid = Jid::next(jid.time(), slot, Some(jid));
            }
            Ok(jid)
        });
        Ok(*last_jid.insert(unused.await?))
    }

    pub(super) fn log_publication(&self, job: &Job) {
        let jid = job.jid;
        tracing::info!(
            "{} publishes {} to {} minions as job {jid}",
            job.user().escape_debug(),
            job.call.function.escape_debug(),
            job.matched.targets.len()
        );
    }

    /// Returns once a majority holds the job. To record one again does no harm.
    pub(super) async fn record(
        &self,
        job: &Arc<Job>,
        published_at: Timestamp,
        with: Option<Fact>,
    ) -> Result<(), JobError> {
        let (feeds, jid) = (&self.feeds, job.jid);
        let unknown = || {
            FailureKind::OutcomeUnknown.because(format!(
                "the quorum was lost while job {jid} was published, and it may still run until its \
                 deadline. Look it up with `brine-run jobs.lookup_jid {jid}`"
            ))
        };
        // Another master may have published it under a level that is not applied here yet.
        if job.level() > feeds.cluster.level() {
            let applied = feeds.cluster.ledger().reached(job.ledger_index);
            feeds
                .tasks
                .timeout(MAJORITY_LIMIT, applied)
                .await
                .ok_or_else(unknown)?;
        }
        self.log_publication(job);
        self.recorded.fetch_add(1, Ordering::Relaxed);
        let facts = [Fact::Published(job.clone())].into_iter().chain(with);
        let bodies = facts.map(|fact| Body::Fact(job.id, fact)).collect();
        let end = feeds
            .append_as_of(bodies, !job.is_read_only(), published_at)
            .await?;
        if !job.allow_stale {
            let stored = || {
                feeds
                    .tasks
                    .timeout(MAJORITY_LIMIT, feeds.stored_on_majority(&end))
            };
            while stored().await.is_none() {
                // A large job may be on its way for as long as it can still start.
                let is_large = feeds.prompt_part(&end) != end;
                if !is_large || feeds.tasks.age(published_at) > job.ttl || feeds.trouble().is_some()
                {
                    return Err(unknown().into());
                }
            }
        }
        Ok(())
    }
}
