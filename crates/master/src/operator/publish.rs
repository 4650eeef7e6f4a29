//! Turns an operator's request into a job that a majority of the masters hold.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_access::Power;
use brine_jobs::Matcher;
use brine_jobs::{Body, Fact, Job};
use brine_protocol::Matched;
use brine_protocol::access::Denial;
use brine_protocol::operator::{MAX_TTL, Publish, Response};
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::ticket::{Terms, Ticket};
use brine_protocol::{Call, Jid, MAX_CALL_BYTES, Target, Timestamp, codec};
use tokio::time::timeout;

use super::{NO_QUORUM, Operator, require_current, watch};
use crate::master::Master;

/// The most jobs whose deadline has not passed.
const MAX_STARTABLE_JOBS: usize = 20_000;

/// They travel to a branch in one message.
const MAX_TARGET_BYTES: usize = 56 << 20;

/// How long a majority has to store a job, or to give what it holds.
pub(crate) const MAJORITY_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn publish(
    master: &Arc<Master>,
    operator: &Operator,
    publish: Publish,
) -> anyhow::Result<()> {
    let (job, published_at) = match master.feeds.job(publish.job).await? {
        Some(known) => claim(operator, &publish, known)?,
        None => match draft(master, operator, &publish, None).await? {
            Some(job) => (job, master.clock.now()),
            None => return Ok(()),
        },
    };
    // The ticket goes out first, so that whatever is recorded here can be carried on elsewhere.
    let terms = Terms::new(
        operator.principal.identity.clone(),
        job.jid,
        Timestamp::now(),
        &publish,
    );
    let mut masters = master.login_addresses();
    masters.sort_by_key(|address| address.host == master.contact.address.host);
    let ticket = Ticket {
        sealed: terms.seal(&master.root.ticket_key()),
        cluster_key: master.root.identity().public(),
        masters,
    };
    operator.tell(Response::Ticket(ticket)).await?;
    carry_out(master, operator, job, published_at, publish.timeout).await
}

/// Goes on with a job whose master has died, perhaps before it had told any other.
pub(super) async fn resume(
    master: &Arc<Master>,
    operator: &Operator,
    terms: Terms,
    publish: Publish,
) -> anyhow::Result<()> {
    ensure!(terms.cover(&publish), "the ticket is for another job");
    let is_complete = master.catch_up(MAJORITY_LIMIT).await?;
    ensure!(is_complete || publish.allow_stale, "{NO_QUORUM}");
    let (job, published_at) = match master.feeds.job(publish.job).await? {
        Some(known) => claim(operator, &publish, known)?,
        None => {
            // Or a ticket would be a standing licence to run its job again.
            ensure!(
                !may_be_forgotten(master, master.clock.place(terms.issued)).await?,
                "job {} has expired",
                terms.jid
            );
            match draft(master, operator, &publish, Some(terms.jid)).await? {
                Some(job) => (job, master.clock.now()),
                None => return Ok(()),
            }
        }
    };
    carry_out(master, operator, job, published_at, publish.timeout).await
}

/// A job's identity is known to its minions, so naming one must not open another's returns.
fn claim(
    operator: &Operator,
    publish: &Publish,
    (job, published_at): (Arc<Job>, Timestamp),
) -> Result<(Arc<Job>, Timestamp), Denial> {
    let is_same =
        job.who == operator.name && job.target == publish.target && *job.call == publish.call;
    match is_same || operator.principal.is_owner() {
        true => Ok((job, published_at)),
        false => Err(operator.principal.deny("another job has this identity")),
    }
}

pub(super) async fn preview(
    master: &Arc<Master>,
    operator: &Operator,
    target: &Target,
    allow_stale: bool,
) -> anyhow::Result<()> {
    match resolve(master, operator, target, None, allow_stale).await? {
        Some((matched, _)) => operator.tell(Response::Matched(matched)).await,
        None => Ok(()),
    }
}

/// Whether a job that is no older than `published_at` may have come and gone.
pub(crate) async fn may_be_forgotten(
    master: &Master,
    published_at: Timestamp,
) -> anyhow::Result<bool> {
    let until = master
        .feeds
        .with_history(|history| Ok(history.forgotten_until()))
        .await?;
    Ok(Some(published_at) <= until
        || published_at.plus(master.config.keep_jobs) < master.clock.now())
}

/// The targets, and the ledger index at which they are. `None` once the operator is told of a fault.
async fn resolve(
    master: &Arc<Master>,
    operator: &Operator,
    target: &Target,
    call: Option<&Call>,
    allow_stale: bool,
) -> anyhow::Result<Option<(Matched, u64)>> {
    let matcher = match Matcher::new(target, &master.config.nodegroups) {
        Ok(matcher) => matcher,
        Err(error) => {
            return operator
                .tell(Response::BadTarget(error.into()))
                .await
                .map(|()| None);
        }
    };
    // This is what keeps a job from a minion whose delete has returned.
    require_current(master, allow_stale).await?;
    // Grains and the members of branches are not in the ledger, and this master may have been away.
    let principal = operator.principal.clone();
    let needs_grains = matcher.needs_grains() || principal.rights.needs_grains();
    let rests_on_notes =
        needs_grains || master.keys.read().accepted().any(|(id, _)| id.is_branch());
    ensure!(
        !rests_on_notes || allow_stale || master.catch_up(MAJORITY_LIMIT).await?,
        "{NO_QUORUM}"
    );
    let (roster, index) = master.settled_roster(needs_grains).await;
    let may_name_any = principal.rights.has(Power::ListKeys);
    for (branch, _) in roster
        .iter()
        .filter(|(_, listing)| may_name_any && *listing == Listing::Branch(BranchListing::Refused))
    {
        operator.tell(Response::Notice(format!("The branch {branch} would close a loop, and is left out; `brine-cluster tree` shows it."))).await?;
    }
    if matcher.needs_grains() && may_name_any {
        let mut silent = roster
            .iter()
            .filter(|(_, listing)| matches!(listing, Listing::Minion { grains: None, .. }));
        if let Some((first, _)) = silent.next() {
            let notice = format!(
                "No grains are known of {} of the minions, such as {first}: they have not logged in since they were accepted.",
                1 + silent.count()
            );
            operator.tell(Response::Notice(notice)).await?;
        }
    }
    let call = call.filter(|_| !principal.rights.is_unlimited()).cloned();
    let check = tokio::task::spawn_blocking(move || {
        let matched = matcher.resolve(&roster);
        principal
            .check_targets(call.as_ref(), &matched.targets, &roster)
            .map(|()| matched)
    });
    let matched = check.await??;
    Ok(Some((matched, index)))
}

/// `None` once the operator is told why there is no job.
async fn draft(
    master: &Arc<Master>,
    operator: &Operator,
    publish: &Publish,
    jid: Option<Jid>,
) -> anyhow::Result<Option<Arc<Job>>> {
    let Some((matched, ledger_index)) = resolve(
        master,
        operator,
        &publish.target,
        Some(&publish.call),
        publish.allow_stale,
    )
    .await?
    else {
        return Ok(None);
    };
    if matched.targets.is_empty() && matched.unknown.is_empty() {
        return operator.tell(Response::NoMatch).await.map(|()| None);
    }
    let job = Job {
        id: publish.job,
        jid: match jid {
            Some(jid) => jid,
            None => next_jid(master).await?,
        },
        call: Arc::new(publish.call.clone()),
        target: publish.target.clone(),
        matched,
        ledger_index,
        ttl: publish.ttl,
        slack: None,
        who: operator.name.clone(),
        allow_stale: publish.allow_stale,
        marked_read_only: false,
        needs: publish.needs,
    };
    check_limits(master, &job)?;
    Ok(Some(Arc::new(job)))
}

pub(crate) fn check_limits(master: &Master, job: &Job) -> anyhow::Result<()> {
    let size = codec::encode(&job.call).len();
    ensure!(
        size <= MAX_CALL_BYTES,
        "the arguments take {size} bytes, and the limit is {MAX_CALL_BYTES}"
    );
    let size: usize = job
        .matched
        .targets
        .iter()
        .map(|brine_protocol::TargetRef { path: minion, .. }| minion.as_str().len() + 16)
        .sum();
    ensure!(
        size <= MAX_TARGET_BYTES,
        "the names of the targets take {size} bytes, and the limit is {MAX_TARGET_BYTES}; nothing was sent"
    );
    ensure!(
        job.ttl <= MAX_TTL,
        "a job's ttl is at most {} seconds",
        MAX_TTL.as_secs()
    );
    ensure!(
        master.dispatch.startable_jobs() < MAX_STARTABLE_JOBS,
        "{MAX_STARTABLE_JOBS} jobs are within their ttl, which is the limit; nothing was sent"
    );
    Ok(())
}

async fn next_jid(master: &Master) -> anyhow::Result<Jid> {
    let slot = master
        .view()
        .member(master.node.id())
        .map(|member| member.slot);
    let slot = slot.context("this master is no longer a member of its cluster")?;
    let mut last_jid = master.feeds.last_jid.lock().await;
    let mut jid = Jid::next(Timestamp::now(), slot, *last_jid);
    let unused = master.feeds.with_history(move |history| {
        // A label is taken only after a step back of the clock, or by the tier above.
        while history.job_labelled(jid)?.is_some() {
            jid = Jid::next(jid.time(), slot, Some(jid));
        }
        Ok(jid)
    });
    Ok(*last_jid.insert(unused.await?))
}

async fn carry_out(
    master: &Arc<Master>,
    operator: &Operator,
    job: Arc<Job>,
    published_at: Timestamp,
    wait: Option<Duration>,
) -> anyhow::Result<()> {
    record(master, &job, published_at, None).await?;
    operator.tell(watch::heading(&job)).await?;
    match wait {
        Some(timeout) => watch::follow(master, operator, &job, published_at, timeout, None).await,
        None => Ok(()),
    }
}

/// Returns once a majority holds the job. To record one again does no harm.
pub(crate) async fn record(
    master: &Arc<Master>,
    job: &Arc<Job>,
    published_at: Timestamp,
    with: Option<Fact>,
) -> anyhow::Result<()> {
    let jid = job.jid;
    tracing::info!(
        "{} publishes {} to {} minions as job {jid}",
        job.who.escape_debug(),
        job.call.function.escape_debug(),
        job.matched.targets.len()
    );
    master.counters.jobs.add(1);
    let facts = [Fact::Published(job.clone())]
        .into_iter()
        .chain(with)
        .map(|fact| Body::Fact(job.id, fact));
    let end = master
        .append_as_of(facts.collect(), !job.is_read_only(), published_at)
        .await?;
    ensure!(
        job.allow_stale
            || timeout(MAJORITY_LIMIT, master.stored_on_majority(&end))
                .await
                .is_ok(),
        "the quorum was lost while job {jid} was published, and it may still run until its deadline. Look it up with `brine-run jobs.lookup_jid {jid}`"
    );
    Ok(())
}
