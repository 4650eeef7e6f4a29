//! The state of the cluster, as its masters report it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_protocol::operator::{ClusterStatus, MasterReport, MasterStatus, Role};
use brine_protocol::{Address, Epoch};
use brine_raft::Member;
use futures_util::future::{join, join_all};
use tokio::time::Instant;

use crate::master::{self, Master, Stage};
use crate::peers::Report;
use crate::root_key::RootKey;

/// How long the leader has to confirm its quorum.
const ANSWER_LIMIT: Duration = Duration::from_millis(1500);

pub(super) async fn of(stage: &Stage) -> ClusterStatus {
    let mut status = match stage.master() {
        Some(master) => gather(&master).await,
        None => ClusterStatus {
            cluster_id: None,
            leader: None,
            term: 0,
            aes_epoch: Epoch(0),
            level: brine_protocol::Level::ONE,
            masters: Vec::new(),
            warnings: Vec::new(),
        },
    };
    status.warnings.extend(stage.serving().err());
    status
}

async fn gather(master: &Master) -> ClusterStatus {
    let has_quorum = master
        .node
        .barrier(Instant::now() + ANSWER_LIMIT)
        .await
        .is_ok();
    let mut view = master.view();
    view.members
        .sort_by(|a, b| a.contact.address.cmp(&b.contact.address));
    let leader = view.leader.filter(|_| has_quorum);
    let name = |member: &Member| master::name(&view, &member.contact.address);

    let ask = view.members.iter().map(|member| master.report_of(member));
    let (reports, mut warnings) = join(join_all(ask), master.peers_in_other_clusters()).await;
    let answered = view
        .members
        .iter()
        .zip(&reports)
        .filter_map(|(member, report)| Some((name(member), report.as_ref()?)));
    warnings.extend(compare(&answered.collect::<Vec<_>>()));

    let row = |(member, report): (&Member, Option<Report>)| MasterStatus {
        address: name(member),
        role: match member.votes {
            _ if leader == Some(member.id) => Role::Leader,
            true => Role::Follower,
            false => Role::Learner,
        },
        is_drained: master.keys.read().is_drained(member.id),
        asked: member.id == master.node.id(),
        report: report.map(|report| report.figures),
    };
    ClusterStatus {
        cluster_id: master
            .config
            .cluster
            .as_ref()
            .map(|cluster| cluster.id.clone()),
        term: master.node.term(),
        leader: leader.and_then(|id| view.member(id)).map(name),
        aes_epoch: master.keys.read().epoch(),
        level: brine_protocol::Level::ONE,
        masters: view.members.iter().zip(reports).map(row).collect(),
        warnings,
    }
}

/// Each master's troubles, and each setting on which the masters differ.
fn compare(reports: &[(String, &Report)]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut holders: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for (name, report) in reports {
        warnings.extend(
            report
                .troubles
                .iter()
                .map(|trouble| format!("{name}: {trouble}")),
        );
        for (option, value) in &report.settings {
            holders
                .entry(option)
                .or_default()
                .entry(value)
                .or_default()
                .push(name);
        }
    }
    for (option, values) in holders.into_iter().filter(|(_, values)| values.len() > 1) {
        let values: Vec<_> = values
            .iter()
            .map(|(value, names)| format!("{value} on {}", names.join(", ")))
            .collect();
        warnings.push(format!(
            "the masters' policies differ in {option}: {}",
            values.join("; ")
        ));
    }
    warnings
}

impl Master {
    pub(crate) fn report(&self) -> Report {
        let mut settings = self.policy.summary();
        if let Some(formation) = &self.formation {
            let digest = formation.secret_fingerprint.to_string().replace(':', "");
            settings.insert(
                "cluster_secret or cluster_id".into(),
                format!("digest {}", &digest[..12]),
            );
        }
        let figures = MasterReport {
            applied_index: self.node.applied_index(),
            aes_epoch: self.keys.read().epoch(),
            minions_connected: self.dispatch.attached(),
            syndics_connected: self.branches.live(self.clock.now()).len(),
            version: env!("CARGO_PKG_VERSION").into(),
            highest_level: brine_protocol::Level::HIGHEST,
        };
        settings.insert(
            "order_masters".into(),
            self.config.order_masters.to_string(),
        );
        settings.insert(
            "publisher_acl, external_auth or syndic_acl".into(),
            self.access.summary.clone(),
        );
        let (refusals, mut troubles) = (self.refusals(), self.policy.troubles());
        troubles.extend(refusals.iter().map(|(_, cause)| cause.clone()));
        troubles.extend(self.lack_of_open_files());
        troubles.extend(crate::ca::upkeep::trouble(self));
        settings.insert(
            "ca_status_allow".into(),
            serde_json::json!(self.config.ca.status_allow).to_string(),
        );
        if !self.node.store().has_caught_up().unwrap_or(false) {
            troubles.push(
                "it has not caught up with the leader, and serves nothing yet; its log says why"
                    .into(),
            );
        }
        if self
            .config
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.peers.is_empty())
            && !self.others().is_empty()
        {
            troubles.push(
                "its cluster_peers is empty, so it could not rejoin after the loss of its disk"
                    .into(),
            );
        }
        troubles.extend(self.clones.conflicts(self.clock.now()).1);
        Report {
            figures,
            members: self.view().members.iter().map(|member| member.id).collect(),
            is_leaving: self.is_leaving.load(Ordering::Relaxed),
            settings,
            troubles,
            refusals,
            links: self.branches.live(self.clock.now()),
        }
    }

    /// The peers and members that are in any cluster, each with its root key.
    pub(crate) async fn peers_in_clusters(&self) -> Vec<(Address, RootKey)> {
        match &self.formation {
            Some(formation) => {
                formation
                    .peers_in_clusters(
                        self.others()
                            .into_iter()
                            .map(|member| member.contact.address)
                            .collect(),
                    )
                    .await
            }
            None => Vec::new(),
        }
    }

    pub(crate) async fn peers_in_other_clusters(&self) -> Vec<String> {
        let peers = self
            .peers_in_clusters()
            .await
            .into_iter()
            .filter(|(_, root)| !root.is_same_as(&self.root))
            .map(|(peer, _)| peer);
        let describe = |peer| {
            format!(
                "{peer} is in cluster_peers and has a cluster of its own. Two clusters never merge: \
                 for one master to join the other, stop it and move its data_dir and pki_dir away"
            )
        };
        peers.map(describe).collect()
    }
}
