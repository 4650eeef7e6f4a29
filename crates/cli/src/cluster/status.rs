//! The cluster's status, for people and for scripts.

use brine_protocol::operator::{ClusterStatus, FolderState, Health, MasterStatus, Role};
use brine_protocol::revision::Digest;
use brine_protocol::{Level, Timestamp, Value};
use serde_json::json;

use crate::output::table::{self, optional};
use crate::output::text::harmless;

/// Scripts rely on this shape, so it is spelt out and does not follow the protocol's types.
pub(super) fn document(cluster: &ClusterStatus) -> Value {
    let masters = cluster.masters.iter().map(|master| {
        let (report, health) = (master.report.as_ref(), health(master));
        json!({
            "address": master.address,
            "role": role_name(master.role),
            "reachable": report.is_some(),
            "drained": master.is_drained,
            "applied_index": report.map(|report| report.applied_index),
            "aes_epoch": report.map(|report| report.aes_epoch.0),
            "minions_connected": report.map(|report| report.minions_connected),
            "minions_with_standby": health.map(|health| health.with_standby),
            "version": report.map(|report| &report.version),
            "highest_level": highest_level(master),
            "unfit": health.and_then(|health| health.unfit.as_ref()),
            "failed_returns": health.map(|health| health.failed_returns),
            "quorum_latency_ms": latency_ms(master),
            "folders": health.and_then(|health| health.folders),
        })
    });
    json!({
        "cluster_id": cluster.cluster_id,
        "leader": cluster.leader,
        "term": cluster.term,
        "aes_epoch": cluster.aes_epoch.0,
        "masters": masters.collect::<Value>(),
        "warnings": cluster.warnings,
        "level": cluster.level,
        "branches": Value::from_iter(cluster.branches.iter().map(|(path, links)| json!({"name": path.name(), "links": links}))),
        "uplinks": uplinks(cluster),
        "last_backup": last_backup(cluster).map(|time| time.to_string()),
        "revisions": Value::from_iter(cluster.revisions.iter().map(Digest::short)),
    })
}

fn health(master: &MasterStatus) -> Option<&Health> {
    master.report.as_ref()?.health.as_ref()
}

/// A master of 0.1.0 that is asked drops the levels of the others, which then read as the first.
fn highest_level(master: &MasterStatus) -> Option<Level> {
    let report = master.report.as_ref()?;
    Some(report.highest_level).filter(|level| !level.is_one() || report.version == "0.1.0")
}

fn latency_ms(master: &MasterStatus) -> Option<f64> {
    Some((health(master)?.quorum_latency?.as_secs_f64() * 1e4).round() / 10.0)
}

/// `None` for a cluster that is no branch.
fn uplinks(cluster: &ClusterStatus) -> Option<usize> {
    let each = cluster
        .masters
        .iter()
        .filter_map(|master| health(master)?.uplinks);
    each.reduce(|sum, more| sum + more)
}

fn last_backup(cluster: &ClusterStatus) -> Option<Timestamp> {
    cluster
        .masters
        .iter()
        .filter_map(|master| health(master)?.last_backup)
        .max()
}

/// The lines on the tiers, the revision and the backup, where there are any.
fn surroundings(cluster: &ClusterStatus) -> Vec<String> {
    let links = |count: usize| format!("{count} link{}", if count == 1 { "" } else { "s" });
    let branches = cluster
        .branches
        .iter()
        .map(|(path, count)| format!("Branch {}: {}", path.name(), links(*count)));
    let uplink = uplinks(cluster).map(|count| format!("Tier above: {}", links(count)));
    let backup = last_backup(cluster).map(|time| {
        let hours = Timestamp::now()
            .since(time)
            .unwrap_or_default()
            .as_secs_f64()
            / 3600.0;
        format!("Last backup: {hours:.1} hours ago")
    });
    let revision = (!cluster.revisions.is_empty())
        .then(|| format!("Revision: {}", Digest::joined(&cluster.revisions)));
    let lacks_folders = |master: &&MasterStatus| {
        health(master).is_some_and(|health| health.folders == Some(FolderState::Missing))
    };
    let bare = cluster.masters.iter().filter(lacks_folders);
    let bare = bare.map(|master| {
        format!(
            "{} has no folders of its own, and serves the cluster's revision.",
            master.address
        )
    });
    branches
        .chain(uplink)
        .chain(revision)
        .chain(bare)
        .chain(backup)
        .collect()
}

pub(super) fn layout(cluster: &ClusterStatus) -> String {
    let headings = [
        "MASTER",
        "ROLE",
        "REACHABLE",
        "APPLIED",
        "EPOCH",
        "MINIONS",
        "VERSION",
        "HIGHEST_LEVEL",
        "FAILED",
        "LATENCY_MS",
    ];
    let mut out = table::render(headings, cluster.masters.iter().map(row)) + "\n";
    let name = cluster.cluster_id.iter().map(|id| format!("Cluster: {id}"));
    let leader = match &cluster.leader {
        Some(address) => format!("Leader: {address}"),
        None => "No leader: there is no quorum, so keys cannot change.".to_owned(),
    };
    let level = match reachable_level(cluster) {
        Some(higher) => format!(
            "Level: {}. Every master supports level {higher}; `brine-cluster upgrade` raises it.",
            cluster.level
        ),
        None => format!("Level: {}", cluster.level),
    };
    let warnings = cluster
        .warnings
        .iter()
        .map(|warning| format!("Warning: {warning}"));
    out.extend(
        name.chain([leader, level])
            .chain(surroundings(cluster))
            .chain(warnings)
            .map(|line| harmless(&line) + "\n"),
    );
    out
}

/// The highest level that every master has reported, if that is above the cluster's.
fn reachable_level(cluster: &ClusterStatus) -> Option<Level> {
    let lowest = cluster.masters.iter().map(highest_level).min().flatten();
    lowest.filter(|lowest| *lowest > cluster.level)
}

fn row(master: &MasterStatus) -> [String; 10] {
    let report = master.report.as_ref();
    [
        format!(
            "{}{}",
            master.address,
            if master.asked { " (asked)" } else { "" }
        ),
        format!(
            "{}{}",
            role_name(master.role),
            if master.is_drained { ", drained" } else { "" }
        ),
        if report.is_some() { "yes" } else { "no" }.to_owned(),
        optional(report.map(|report| report.applied_index)),
        optional(report.map(|report| report.aes_epoch)),
        optional(report.map(|report| report.minions_connected)),
        optional(report.map(|report| &report.version)),
        optional(highest_level(master)),
        optional(health(master).map(|health| health.failed_returns)),
        optional(latency_ms(master)),
    ]
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::Epoch;
    use brine_protocol::operator::MasterReport;

    use super::*;

    fn without_quorum() -> ClusterStatus {
        let report = MasterReport {
            highest_level: Level::TWO,
            applied_index: 41,
            aes_epoch: Epoch(3),
            minions_connected: 2,
            syndics_connected: 0,
            version: "0.2.0".into(),
            health: Some(Health {
                uplinks: Some(1),
                failed_returns: 7,
                with_standby: 1,
                quorum_latency: Some(std::time::Duration::from_micros(1_540)),
                ..Health::default()
            }),
        };
        let master = |address: &str, role, report: Option<_>| MasterStatus {
            address: address.into(),
            role,
            is_drained: false,
            asked: report.is_some(),
            report,
        };
        ClusterStatus {
            level: Level::ONE,
            cluster_id: Some("prod".into()),
            leader: None,
            term: 2,
            aes_epoch: Epoch(3),
            masters: vec![
                master("a", Role::Follower, Some(report)),
                master("b", Role::Learner, None),
            ],
            warnings: vec!["Key policies differ.".into()],
            revisions: Vec::new(),
            pending_keys: None,
            branches: vec![("eu/".parse().unwrap(), 2)],
        }
    }

    #[test]
    fn the_table_marks_the_asked_master_and_the_lack_of_a_quorum() {
        let expected = "\
MASTER     ROLE      REACHABLE  APPLIED  EPOCH  MINIONS  VERSION  HIGHEST_LEVEL  FAILED  LATENCY_MS
a (asked)  follower  yes        41       3      2        0.2.0    2              7       1.5
b          learner   no         -        -      -        -        -              -       -

Cluster: prod
No leader: there is no quorum, so keys cannot change.
Level: 1
Branch eu: 2 links
Tier above: 1 link
Warning: Key policies differ.
";
        assert_eq!(layout(&without_quorum()), expected);
    }

    #[test]
    fn an_upgrade_is_suggested_only_when_every_master_could_go_higher() {
        let is_suggested = |level, highest| {
            let mut cluster = ClusterStatus {
                level,
                ..without_quorum()
            };
            let report = cluster.masters[0].report.clone().unwrap();
            cluster.masters[1].report = Some(MasterReport {
                highest_level: highest,
                ..report
            });
            layout(&cluster).contains("`brine-cluster upgrade`")
        };
        assert!(is_suggested(Level::ONE, Level::TWO));
        assert!(!is_suggested(Level::ONE, Level::ONE));
        assert!(!is_suggested(Level::TWO, Level::TWO));
    }

    #[test]
    fn the_document_has_null_for_what_is_unknown() {
        let expected = json!({
            "cluster_id": "prod", "leader": null, "term": 2, "aes_epoch": 3, "level": 1,
            "masters": [
                {"address": "a", "role": "follower", "reachable": true, "drained": false, "applied_index": 41,
                 "aes_epoch": 3, "minions_connected": 2, "minions_with_standby": 1, "version": "0.2.0", "highest_level": 2,
                 "unfit": null, "failed_returns": 7, "quorum_latency_ms": 1.5, "folders": null},
                {"address": "b", "role": "learner", "reachable": false, "drained": false, "applied_index": null,
                 "aes_epoch": null, "minions_connected": null, "minions_with_standby": null, "version": null, "highest_level": null,
                 "unfit": null, "failed_returns": null, "quorum_latency_ms": null, "folders": null},
            ],
            "warnings": ["Key policies differ."],
            "branches": [{"name": "eu", "links": 2}], "uplinks": 1, "last_backup": null, "revisions": [],
        });
        assert_eq!(document(&without_quorum()), expected);
    }
}
