//! Runs a job from the tier above as a job of this cluster, under the same identity and jid.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use brine_jobs::Matcher;
use brine_jobs::{Fact, Job};
use brine_protocol::Matched;
use brine_protocol::Outcome;
use brine_protocol::branch::Relayed;
use brine_protocol::operator::{MAX_TTL, Response};

use crate::master::Master;
use crate::operator::publish::{self, MAJORITY_LIMIT};
use crate::operator::{NO_QUORUM, Operator, require_current, watch};

pub(super) async fn answer(
    master: &Arc<Master>,
    operator: &Operator,
    mut relayed: Relayed,
) -> anyhow::Result<()> {
    relayed
        .targets
        .retain(|brine_protocol::TargetRef { path: minion, .. }| !minion.is_branch());
    relayed.targets.sort();
    relayed.targets.dedup_by(|a, b| a.path == b.path);

    let mut known = master.feeds.job(relayed.job).await?;
    if known.is_none() && relayed.age_if_sent.is_some() {
        ensure!(
            master.catch_up(MAJORITY_LIMIT).await? || relayed.allow_stale,
            "{NO_QUORUM}"
        );
        known = master.feeds.job(relayed.job).await?;
    }
    let (job, published_at) = match known {
        // An operator above chooses a job's identity, and may have learnt that of a job here.
        Some((job, _)) if job.call != relayed.call || job.who != operator.name => {
            anyhow::bail!("another job has this identity")
        }
        Some(known) => known,
        None => {
            require_current(master, relayed.allow_stale).await?;
            if !is_allowed(master, operator, &relayed).await? {
                let refused = relayed.targets.into_iter().map(
                    |brine_protocol::TargetRef { path: minion, .. }| (minion, Outcome::Refused),
                );
                return operator
                    .tell_in_pages(refused.collect(), Response::Outcomes)
                    .await;
            }
            let now = master.clock.now();
            // A job that comes too late is recorded all the same: the usual account then shows
            // who never got it, through this link or any other.
            let ttl = relayed.deadline.since(now).unwrap_or_default().min(MAX_TTL);
            let job = Arc::new(adopt(master, operator, &relayed, ttl));
            publish::check_limits(master, &job)?;
            // If it may have been here before, nobody can be said never to have got it.
            let mut sent = None;
            if let Some(age) = relayed.age_if_sent
                && publish::may_be_forgotten(master, now.minus(age).minus(relayed.slack)).await?
            {
                let mut recipients: Vec<_> = relayed
                    .targets
                    .iter()
                    .map(|brine_protocol::TargetRef { path: minion, .. }| {
                        minion.first_branch().unwrap_or(minion.clone())
                    })
                    .collect();
                recipients.dedup();
                sent = Some(Fact::Sent(recipients));
            }
            publish::record(master, &job, now, sent).await?;
            (job, now)
        }
    };
    watch::follow(
        master,
        operator,
        &job,
        published_at,
        Duration::ZERO,
        Some(&relayed.targets),
    )
    .await
}

/// Whether `syndic_acl` lets the job in. One that may have run here and been forgotten is not
/// reported as refused, which would say that it never ran.
async fn is_allowed(
    master: &Arc<Master>,
    operator: &Operator,
    relayed: &Relayed,
) -> anyhow::Result<bool> {
    let rights = &operator.principal.rights;
    if rights.is_unlimited() {
        return Ok(true);
    }
    ensure!(
        !rights.needs_grains() || relayed.allow_stale || master.catch_up(MAJORITY_LIMIT).await?,
        "{NO_QUORUM}"
    );
    let (roster, _) = master.whole_roster();
    let Err(denial) =
        operator
            .principal
            .check_targets(Some(&relayed.call), &relayed.targets, &roster)
    else {
        return Ok(true);
    };
    if let Some(age) = relayed.age_if_sent {
        let published_at = master.clock.now().minus(age).minus(relayed.slack);
        ensure!(
            !publish::may_be_forgotten(master, published_at).await?,
            "{denial}"
        );
    }
    Ok(false)
}

/// The targets stay as the tier above named them. Each is sent the job only if this ledger has
/// held the very key that it names without a break, and is reported as revoked otherwise.
fn adopt(master: &Master, operator: &Operator, relayed: &Relayed, ttl: Duration) -> Job {
    let (roster, ledger_index) = master.whole_roster();
    let shared_ids = Matcher::shared_ids(&relayed.targets, &roster);
    Job {
        id: relayed.job,
        jid: relayed.jid,
        call: relayed.call.clone(),
        target: relayed.target.clone(),
        matched: Matched {
            targets: relayed.targets.clone(),
            unknown: Vec::new(),
            shared_ids,
        },
        ledger_index,
        ttl,
        slack: Some(relayed.slack.min(MAX_TTL)),
        who: operator.name.clone(),
        allow_stale: relayed.allow_stale,
        marked_read_only: false,
        needs: relayed.needs,
    }
}
