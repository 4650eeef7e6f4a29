//! Runs a job from the tier above as a job of this cluster, under the same identity and jid.

use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Fact, Job, Lineage, Matcher};
use brine_protocol::access::valid_sudo_user;
use brine_protocol::branch::Relayed;
use brine_protocol::operator::{MAX_TTL, Response};
use brine_protocol::{Failure, FailureKind, Leveled, Matched, Outcome, Timestamp};

use super::{JobError, Jobs, Publisher, Responder};
use crate::FeedError;
use crate::feeds::{MAJORITY_LIMIT, Scope};

impl Jobs {
    /// Runs the job unless it is known already, and reports on the targets that `relayed` names.
    pub async fn follow_from_above(
        &self,
        publisher: &dyn Publisher,
        mut relayed: Relayed,
        responder: &Responder,
    ) -> Result<(), JobError> {
        relayed.targets.retain(|target| !target.path.is_branch());
        relayed.targets.sort();
        relayed.targets.dedup_by(|a, b| a.path == b.path);

        let mut known = self.feeds.job(relayed.job).await?;
        if known.is_none() && relayed.age_if_sent.is_some() {
            self.require_majority(Scope::Job(relayed.job), MAJORITY_LIMIT, relayed.allow_stale)
                .await?;
            known = self.feeds.job(relayed.job).await?;
        }
        let (job, published_at) = match known {
            // An operator above chooses a job's identity, and may have learnt that of a job here.
            Some((job, _)) if job.call != relayed.call || job.who != publisher.name() => {
                return Err(FailureKind::Other
                    .because("another job has this identity")
                    .into());
            }
            Some(known) => known,
            None => {
                self.feeds
                    .cluster
                    .require_current(relayed.allow_stale)
                    .await?;
                if !self.is_allowed(publisher, &relayed).await? {
                    let targets = relayed.targets.into_iter();
                    let refused = targets
                        .map(|target| (target.path, Outcome::Refused))
                        .collect();
                    return Ok(responder.tell_in_pages(refused, Response::Outcomes).await?);
                }
                self.adopt(publisher, &relayed).await?
            }
        };
        if relayed.is_cancelled {
            self.cancel(&job, publisher.name()).await?;
        }
        self.follow(
            &job,
            published_at,
            Duration::ZERO,
            Some(&relayed),
            responder,
        )
        .await
    }

    /// Whether `syndic_acl` lets the job in. A job that may have run here and been forgotten is not
    /// reported as refused, which would say that it never ran.
    async fn is_allowed(
        &self,
        publisher: &dyn Publisher,
        relayed: &Relayed,
    ) -> Result<bool, JobError> {
        if publisher.rights().is_unlimited() {
            return Ok(true);
        }
        if publisher.rights().needs_grains() && !relayed.allow_stale {
            self.require_majority(Scope::Roster, MAJORITY_LIMIT, false)
                .await?;
        }
        let roster = self.feeds.whole_roster().listings;
        match publisher.check_targets(Some(&relayed.call), &relayed.targets, &roster) {
            Ok(()) => Ok(true),
            Err(denial) if self.may_have_run(relayed).await? => Err(FailureKind::OutcomeUnknown
                .because(denial.to_string())
                .into()),
            Err(_) => Ok(false),
        }
    }

    /// Whether the job may have been here before, and have left the history since.
    async fn may_have_run(&self, relayed: &Relayed) -> Result<bool, FeedError> {
        let Some(age) = relayed.age_if_sent else {
            return Ok(false);
        };
        self.may_be_forgotten(self.feeds.tasks.now().minus(age).minus(relayed.slack))
            .await
    }

    /// The targets stay as the tier above named them. Each is sent the job only if this ledger has
    /// held the very key that it names without a break, and is reported as revoked otherwise.
    async fn adopt(
        &self,
        publisher: &dyn Publisher,
        relayed: &Relayed,
    ) -> Result<(Arc<Job>, Timestamp), JobError> {
        let now = self.feeds.tasks.now();
        let roster = self.feeds.whole_roster();
        let job = Arc::new(Job {
            id: relayed.job,
            jid: relayed.jid,
            call: relayed.call.clone(),
            target: relayed.target.clone(),
            matched: Matched {
                targets: relayed.targets.clone(),
                unknown: Vec::new(),
                shared_ids: Matcher::shared_ids(&relayed.targets, &roster.listings),
            },
            ledger_index: roster.ledger_index,
            // A job that comes too late is recorded all the same. The usual account then shows who
            // never got it, through this link or any other.
            ttl: relayed
                .deadline
                .since(now)
                .filter(|_| !relayed.is_cancelled)
                .unwrap_or_default()
                .min(MAX_TTL),
            slack: Some(relayed.slack.min(MAX_TTL)),
            who: publisher.name(),
            allow_stale: relayed.allow_stale,
            // This cluster marks only what it knows to be read-only itself. Without the mark, the
            // job runs as one with effects, which is safe.
            marked_read_only: relayed.marked_read_only
                && relayed.call.gets_read_only_mark(roster.level),
            needs: relayed.needs,
            metadata: None,
            lineage: Lineage::default(),
            plan: None,
            revisions: self.layers_for(&relayed.call, None, &relayed.revisions),
            sudo_user: relayed
                .sudo_user
                .as_deref()
                .and_then(valid_sudo_user)
                .filter(|_| !roster.level.is_one()),
        });
        Failure::unless_cluster_has(job.level(), roster.level)?;
        self.check_limits(&job, publisher.rights().is_unlimited())
            .await?;
        // If the job may have run here, it counts as sent to all, so that none is reported as offline.
        let sent = self.may_have_run(relayed).await?.then(|| {
            let targets = relayed.targets.iter();
            let mut recipients: Vec<_> = targets
                .map(|target| target.path.first_branch().unwrap_or(target.path.clone()))
                .collect();
            recipients.dedup();
            Fact::Sent(recipients)
        });
        self.record(&job, now, sent).await?;
        Ok((job, now))
    }
}
