//! Joining the cluster and leaving it, handing leadership over, and the record of who is a member.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::bail;
use brine_ledger::{Action, Masters};
use brine_os::log::Repeats;
use brine_protocol::membership::Member;
use brine_protocol::{Address, NodeId, RequestId};
use brine_raft::RemoveError;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::peers::Report;
use super::root_key::RootKey;
use super::{Cluster, ClusterView, CommitError, contact, master_name};

const MEMBER_CHECK: Duration = Duration::from_secs(1);
const JOIN_RETRY: Duration = Duration::from_millis(100);
const LEAD_CHECK: Duration = Duration::from_millis(250);

/// A join that takes no longer than this is not worth a warning.
const QUIET_JOIN: Duration = Duration::from_secs(5);

/// How long a master that is told to stop tries to hand over.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

/// The cluster has gone on without this master.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LeftBehind(String);

impl Cluster {
    /// Joins as a learner, becomes a voter, and keeps the cluster told of this master's address.
    /// Ends the master once the cluster has gone on without it. `disowned` returns whenever another
    /// master has said that this one is no member.
    pub(crate) async fn stay_member<F: Future<Output = ()>>(
        &self,
        disowned: impl Fn() -> F,
    ) -> anyhow::Result<Infallible> {
        let seeds = self
            .config
            .cluster
            .as_ref()
            .map_or(&[][..], |cluster| &cluster.peers);
        let mut voted_at = Instant::now();
        let mut repeats = Repeats::default();
        let mut is_disowned = false;
        loop {
            let is_voter = self.node.is_voter_at(&self.contact());
            let is_in_doubt = std::mem::take(&mut is_disowned) || !is_voter || !self.has_quorum();
            if is_in_doubt && self.node.store().has_caught_up()? {
                self.check_not_left_behind().await?;
            }
            if is_voter {
                is_disowned = timeout(MEMBER_CHECK, disowned()).await.is_ok();
                voted_at = Instant::now();
                continue;
            }
            if let Err(cause) = self.node.ask_to_join(&self.contact(), seeds).await
                && voted_at.elapsed() > QUIET_JOIN
                && repeats.is_new(&cause)
            {
                tracing::warn!(
                    "this master is no voter at {} yet: {cause}",
                    self.contact().address
                );
            }
            sleep(JOIN_RETRY).await;
        }
    }

    /// Notices a new address of this host, which [`Self::stay_member`] then tells the others. It looks
    /// only while something is amiss: a route that changes under a healthy master is no reason to move.
    pub(crate) async fn follow_own_address(&self) -> Infallible {
        loop {
            sleep(MEMBER_CHECK).await;
            if (self.has_trouble() || !self.has_quorum())
                && let Some(found) = contact::find(&self.config).await
                && std::mem::replace(&mut *self.contact.lock(), found.clone()) != found
            {
                tracing::warn!("this master's address is now {}", found.address);
            }
        }
    }

    async fn check_not_left_behind(&self) -> anyhow::Result<()> {
        let advice = format!(
            "To have it join again, move {} away",
            self.config.data_dir.display()
        );
        let others = self.others();
        let reports = join_all(others.iter().map(|member| self.report_of(member))).await;
        for report in reports.into_iter().flatten() {
            // A master that is behind this one may not have heard of its joining yet.
            if !report.members.contains(&self.id())
                && report.figures.applied_index >= self.node.applied_index()
            {
                bail!(LeftBehind(format!(
                    "this master was removed from its cluster. {advice}"
                )));
            }
        }
        for (peer, root) in self.peers_in_clusters().await {
            if root.succeeds(&self.root.whole()) {
                bail!(LeftBehind(format!(
                    "the cluster was restored or recovered without this master, and {peer} is in the new one. {advice}"
                )));
            }
        }
        Ok(())
    }

    /// The peers and members that are in any cluster, each with its root key.
    async fn peers_in_clusters(&self) -> Vec<(Address, RootKey)> {
        let Some(formation) = &self.formation else {
            return Vec::new();
        };
        let members = self
            .others()
            .into_iter()
            .map(|member| member.contact.address);
        formation.peers_in_clusters(members.collect()).await
    }

    /// A warning on each peer that has a cluster of its own.
    pub(crate) async fn peers_in_other_clusters(&self) -> Vec<String> {
        let peers = self.peers_in_clusters().await.into_iter();
        let describe = |(peer, _)| {
            format!(
                "{peer} is in cluster_peers and has a cluster of its own. Two clusters never merge: \
                 for one master to join the other, stop it and move its data_dir and pki_dir away"
            )
        };
        peers
            .filter(|(_, root)| !root.is_same_as(&self.root.whole()))
            .map(describe)
            .collect()
    }

    /// Takes a member out that does not lead. From level 2 on, the ledger records who did that.
    pub(crate) async fn remove(
        &self,
        who: &str,
        node: NodeId,
        seen: Vec<NodeId>,
    ) -> Result<(), RemoveError> {
        let record = self.command(RequestId::random(), who, Action::RecordRemoval { node });
        self.node.remove(node, seen, record.ok()).await
    }

    /// While this master leads, it records each join and removal that the ledger lacks. It compares
    /// the two lists, so a change that a leader did not live to record is recorded by the next.
    pub(crate) async fn record_members(&self) -> Infallible {
        let mut views = self.views();
        loop {
            if self.leads()
                && !self.level().is_one()
                && let Err(error) = self.record_changes().await
            {
                tracing::info!("a change of the masters is not on record yet: {error}");
            }
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = sleep(MEMBER_CHECK) => {}
            }
        }
    }

    async fn record_changes(&self) -> Result<(), CommitError> {
        let membership = self.node.hold_membership().await;
        let view = self.view();
        let contacts = membership.contacts.iter();
        let members: Masters = contacts
            .map(|(id, contact)| (*id, master_name(&view, &contact.address)))
            .collect();
        let changes = || self.read().membership_changes(&members);
        // A master that has lost the lead without knowing must not record what it last saw.
        if changes().is_empty() || !self.confirm_current().await || !self.leads() {
            return Ok(());
        }
        for change in changes() {
            self.propose(RequestId::random(), "brine-master", change)
                .await?;
        }
        Ok(())
    }

    pub(crate) fn is_fit_by(&self, member: &Member, report: &Report) -> bool {
        let health = report.figures.health.as_ref();
        !report.is_leaving
            && !self.read().is_drained(member.id)
            && health.is_none_or(|health| health.unfit.is_none())
    }

    /// The voters that answer, are in contact with a majority, and are neither drained nor stopping.
    /// The most current comes first.
    pub(crate) async fn fit_voters(&self) -> Vec<Member> {
        let voters = self
            .view()
            .members
            .into_iter()
            .filter(|member| member.votes);
        let ask = async |member| self.report_of(&member).await.map(|report| (member, report));
        let reports = join_all(voters.map(ask)).await.into_iter().flatten();
        let mut fit: Vec<_> = reports
            .filter(|(member, report)| self.is_fit_by(member, report))
            .collect();
        fit.sort_by_key(|(_, report)| std::cmp::Reverse(report.figures.applied_index));
        fit.into_iter().map(|(member, _)| member).collect()
    }

    /// Makes any fit master other than `from` the leader, and returns it.
    pub(crate) async fn hand_over_from(&self, from: NodeId) -> Result<Member, String> {
        let mut cause = "no other master answers and is undrained".to_owned();
        for member in self
            .fit_voters()
            .await
            .into_iter()
            .filter(|member| member.id != from)
        {
            match self.node.hand_over(member.id).await {
                Ok(()) => return Ok(member),
                Err(error) => cause = format!("{}: {error}", member.contact.address),
            }
        }
        Err(cause)
    }

    /// Hands leadership over whenever this master has it while it is drained, or out of contact.
    pub(crate) async fn shed_leadership(&self) -> Infallible {
        loop {
            sleep(LEAD_CHECK).await;
            if self.leads() && (self.is_drained() || self.has_trouble()) && self.has_quorum() {
                self.step_down().await;
            }
        }
    }

    /// Prepares to stop.
    pub(crate) async fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        if self.leads() && !self.others().is_empty() {
            let _ = timeout(LEAVE_LIMIT, self.step_down()).await;
        }
    }

    async fn step_down(&self) {
        match self.hand_over_from(self.id()).await {
            Ok(to) => tracing::info!("handed leadership to {}", to.contact.address),
            Err(cause) => tracing::info!("cannot hand leadership over: {cause}"),
        }
    }
}
