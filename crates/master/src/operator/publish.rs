//! Turns an operator's request into a job that a majority of the masters hold.

use std::sync::Arc;
use std::time::Duration;

use brine_history::{Fact, Job};
use brine_protocol::operator::{MAX_TTL, Publish, Response};
use brine_protocol::{Jid, MAX_CALL_BYTES, Timestamp, codec};
use tokio::time::timeout;

use super::{Operator, require_current, watch};
use crate::master::Master;

/// The most jobs whose deadline has not passed.
const MAX_STARTABLE_JOBS: usize = 20_000;

const STORE_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn publish(
    master: &Arc<Master>,
    operator: &Operator,
    publish: Publish,
) -> anyhow::Result<()> {
    let size = codec::encode(&publish.call).len();
    anyhow::ensure!(
        size <= MAX_CALL_BYTES,
        "the arguments take {size} bytes, and the limit is {MAX_CALL_BYTES}"
    );
    anyhow::ensure!(
        publish.ttl <= MAX_TTL,
        "a job's ttl is at most {} seconds",
        MAX_TTL.as_secs()
    );
    anyhow::ensure!(
        master.dispatch.startable_jobs() < MAX_STARTABLE_JOBS,
        "{MAX_STARTABLE_JOBS} jobs are within their ttl, which is the limit; nothing was sent"
    );
    // This is what keeps a job from a minion whose delete has returned.
    require_current(master, publish.allow_stale).await?;

    let wait = publish.timeout;
    let Some((job, born, number)) = record(master, &operator.name, publish).await? else {
        return operator.tell(Response::NoMatch).await;
    };
    if !job.allow_stale
        && timeout(STORE_LIMIT, master.stored_on_majority(number))
            .await
            .is_err()
    {
        let jid = job.jid;
        anyhow::bail!(
            "the quorum was lost while job {jid} was published, and it may still run until its \
             deadline. Look it up with `brine-run jobs.lookup_jid {jid}`"
        );
    }
    operator.tell(watch::heading(&job)).await?;
    match wait {
        Some(timeout) => watch::follow(master, operator, job, born, timeout).await,
        None => Ok(()),
    }
}

/// Appends the job to this master's feed, unless it is known already: the request is a retry.
/// Gives the job, its birth, and how far the feed must be copied. `None` if nothing matches.
async fn record(
    master: &Arc<Master>,
    who: &str,
    publish: Publish,
) -> anyhow::Result<Option<(Arc<Job>, Timestamp, u64)>> {
    let Publish {
        job: id,
        target,
        call,
        ttl,
        allow_stale,
        ..
    } = publish;
    let (resolved, ledger_index) = {
        let ledger = master.keys.read();
        (
            brine_jobs::resolve(&target, ledger.accepted())?,
            ledger.index(),
        )
    };
    let slot = master
        .view()
        .member(master.node.id())
        .map(|member| member.slot);
    let slot =
        slot.ok_or_else(|| anyhow::anyhow!("this master is no longer a member of its cluster"))?;

    let mut last_jid = master.feeds.last_jid.lock().await;
    let previous = *last_jid;
    let (known, jid) = master
        .feeds
        .with_history(move |history| {
            let mut jid = Jid::next(Timestamp::now(), slot, previous);
            // Only a clock that stepped back across a restart can meet an old label.
            while history.job_labelled(jid)?.is_some() {
                jid = Jid::next(jid.time(), slot, Some(jid));
            }
            Ok((history.job(id)?, jid))
        })
        .await?;
    if let Some((job, born)) = known {
        return Ok(Some((job, born, master.feeds.own_end())));
    }
    if resolved.targets.is_empty() && resolved.unknown.is_empty() {
        return Ok(None);
    }
    *last_jid = Some(jid);
    let job = Arc::new(Job {
        id,
        jid,
        call: Arc::new(call),
        target,
        targets: resolved.targets,
        unknown: resolved.unknown,
        ledger_index,
        ttl,
        who: who.to_owned(),
        allow_stale,
    });
    tracing::info!(
        "{who} publishes {} to {} minions as job {jid}",
        job.call.function.escape_debug(),
        job.targets.len()
    );
    let (number, born) = master
        .append(
            vec![(id, Fact::Published(job.clone()))],
            !job.call.is_read_only(),
        )
        .await?;
    Ok(Some((job, born, number)))
}
