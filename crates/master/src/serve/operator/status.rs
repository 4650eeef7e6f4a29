//! The state of the cluster, as its masters report it.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::keys::KeyState;
use brine_protocol::membership::Member;
use brine_protocol::operator::{ClusterStatus, MasterStatus, Role};
use brine_protocol::{Epoch, FleetPath, Level};
use futures_util::future::{join, join_all};
use tokio::time::Instant;

use crate::cluster::ClusterView;
use crate::cluster::master_name;
use crate::cluster::peers::Report;
use crate::serve::{Master, Stage};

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
            level: Level::ONE,
            masters: Vec::new(),
            warnings: Vec::new(),
            branches: Vec::new(),
            revisions: Vec::new(),
            pending_keys: None,
        },
    };
    status
        .warnings
        .extend(stage.serving().err().map(|cause| cause.message));
    status
}

pub(super) async fn gather(master: &Master) -> ClusterStatus {
    let has_quorum = master
        .cluster
        .node
        .barrier(Instant::now() + ANSWER_LIMIT)
        .await
        .is_ok();
    let mut view = master.cluster.view();
    view.members
        .sort_by(|a, b| a.contact.address.cmp(&b.contact.address));
    let leader = view.leader.filter(|_| has_quorum);
    let name = |member: &Member| master_name(&view, &member.contact.address);

    let ask = view.members.iter().map(|member| master.report_of(member));
    let (reports, mut warnings) =
        join(join_all(ask), master.cluster.peers_in_other_clusters()).await;
    let answered = view
        .members
        .iter()
        .zip(&reports)
        .filter_map(|(member, report)| Some((name(member), report.as_ref()?)));
    warnings.extend(compare(&answered.collect::<Vec<_>>()));
    let heard = Vec::from_iter(reports.iter().flatten());
    let links = Vec::from_iter(heard.iter().flat_map(|report| report.links.clone()));
    let branches = master.count_links(&links);
    warnings.extend(lost_links(&branches, &heard));

    let row = |(member, report): (&Member, Option<Report>)| MasterStatus {
        address: name(member),
        role: match member.votes {
            _ if leader == Some(member.id) => Role::Leader,
            true => Role::Follower,
            false => Role::Learner,
        },
        is_drained: master.cluster.read().is_drained(member.id),
        asked: member.id == master.cluster.node.id(),
        report: report.map(|report| report.figures),
    };
    ClusterStatus {
        cluster_id: master
            .cluster
            .config
            .cluster
            .as_ref()
            .map(|cluster| cluster.id.clone()),
        term: master.cluster.node.term(),
        leader: leader.and_then(|id| view.member(id)).map(name),
        aes_epoch: master.cluster.read().epoch(),
        level: master.cluster.level(),
        masters: view.members.iter().zip(reports).map(row).collect(),
        warnings,
        branches,
        revisions: master.cluster.read().revisions().layers(),
        pending_keys: Some(
            master
                .cluster
                .read()
                .keys()
                .filter(|(_, key)| key.state == KeyState::Pending)
                .count(),
        ),
    }
}

/// A sentence on each branch without a link, and on this cluster if it is such a branch.
fn lost_links(branches: &[(FleetPath, usize)], reports: &[&Report]) -> Vec<String> {
    let lost = branches.iter().filter(|(_, links)| *links == 0);
    let mut warnings = Vec::from_iter(lost.map(|(branch, _)| {
        format!(
            "the branch {} has no link, so its minions get no jobs; look at its brine-syndic",
            branch.name()
        )
    }));
    // A master of 0.1.0 may have a link, and does not say.
    let health: Option<Vec<_>> = reports
        .iter()
        .map(|report| report.figures.health.as_ref())
        .collect();
    if health
        .into_iter()
        .flatten()
        .filter_map(|health| health.uplinks)
        .max()
        == Some(0)
    {
        warnings.push(
            "this cluster has no link to the tier above; look at the log of brine-syndic".into(),
        );
    }
    warnings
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
