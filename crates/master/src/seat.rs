//! This master's place in its cluster: taking it, giving up the lead, and learning that it is gone.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::bail;
use brine_os::log::Repeats;
use brine_raft::Member;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::master::Master;

const SEAT_CHECK: Duration = Duration::from_secs(1);
const SEAT_RETRY: Duration = Duration::from_millis(100);
const LEAD_CHECK: Duration = Duration::from_millis(250);

/// A join that takes no longer than this is not worth a warning.
const QUIET_JOIN: Duration = Duration::from_secs(5);

/// How long a master that is told to stop tries to hand over.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LeftBehind(String);

/// Joins as a learner, becomes a voter, and keeps the cluster told of this master's address. Ends
/// the master once the cluster has gone on without it.
pub(crate) async fn keep(master: Arc<Master>) -> anyhow::Result<Infallible> {
    let seeds = master
        .config
        .cluster
        .as_ref()
        .map_or(&[][..], |cluster| &cluster.peers);
    let (mut seated_at, mut repeats) = (Instant::now(), Repeats::default());
    let mut is_disowned = false;
    loop {
        let is_seated = master.node.is_seated(&master.contact);
        let is_in_doubt = std::mem::take(&mut is_disowned) || !is_seated || !master.has_quorum();
        if is_in_doubt && master.node.store().has_caught_up()? {
            check_not_left_behind(&master).await?;
        }
        if is_seated {
            is_disowned = timeout(SEAT_CHECK, master.feeds.disowned.notified())
                .await
                .is_ok();
            seated_at = Instant::now();
            continue;
        }
        if let Err(cause) = master.node.ask_for_seat(&master.contact, seeds).await
            && seated_at.elapsed() > QUIET_JOIN
            && repeats.is_new(&cause)
        {
            tracing::warn!(
                "this master is no voter at {} yet: {cause}",
                master.contact.address
            );
        }
        sleep(SEAT_RETRY).await;
    }
}

async fn check_not_left_behind(master: &Master) -> anyhow::Result<()> {
    let advice = format!(
        "To have it join again, move {} away",
        master.config.data_dir.display()
    );
    let (others, own) = (master.others(), master.node.id());
    for report in join_all(others.iter().map(|member| master.report_of(member)))
        .await
        .into_iter()
        .flatten()
    {
        // One that is behind this master may not have heard of its joining yet.
        if !report.members.contains(&own)
            && report.figures.applied_index >= master.node.applied_index()
        {
            bail!(LeftBehind(format!(
                "this master was removed from its cluster. {advice}"
            )));
        }
    }
    for (peer, root) in master.peers_in_clusters().await {
        if root.succeeds(&master.root) {
            bail!(LeftBehind(format!(
                "the cluster was restored or recovered without this master, and {peer} is in the new one. {advice}"
            )));
        }
    }
    Ok(())
}

impl Master {
    /// The voters that answer and are neither drained nor stopping, the most current first.
    pub(crate) async fn fit_voters(&self) -> Vec<Member> {
        let voters = self
            .view()
            .members
            .into_iter()
            .filter(|member| member.votes);
        let reports = join_all(
            voters.map(async |member| self.report_of(&member).await.map(|report| (member, report))),
        )
        .await;
        let mut fit: Vec<_> = reports
            .into_iter()
            .flatten()
            .filter(|(member, report)| {
                !report.is_leaving && !self.keys.read().is_drained(member.id)
            })
            .collect();
        fit.sort_by_key(|(_, report)| std::cmp::Reverse(report.figures.applied_index));
        fit.into_iter().map(|(member, _)| member).collect()
    }

    /// Has any fit master but `not` lead, and returns it.
    pub(crate) async fn hand_over_from(&self, not: brine_raft::NodeId) -> Result<Member, String> {
        let mut cause = "no other master answers and is undrained".to_owned();
        for member in self
            .fit_voters()
            .await
            .into_iter()
            .filter(|member| member.id != not)
        {
            match self.node.hand_over(member.id).await {
                Ok(()) => return Ok(member),
                Err(error) => cause = format!("{}: {error}", member.contact.address),
            }
        }
        Err(cause)
    }
}

pub(crate) async fn shed_leadership(master: &Master) -> Infallible {
    loop {
        sleep(LEAD_CHECK).await;
        if master.leads() && master.is_drained() && master.has_quorum() {
            hand_over(master).await;
        }
    }
}

pub(crate) async fn leave(master: &Master) {
    master.is_leaving.store(true, Ordering::Relaxed);
    if master.leads() && !master.others().is_empty() {
        drop(timeout(LEAVE_LIMIT, hand_over(master)).await);
    }
}

async fn hand_over(master: &Master) {
    match master.hand_over_from(master.node.id()).await {
        Ok(to) => tracing::info!("handed leadership to {}", to.contact.address),
        Err(cause) => tracing::info!("cannot hand leadership over: {cause}"),
    }
}
