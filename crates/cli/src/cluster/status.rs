//! The cluster's status, for people and for scripts.

use brine_protocol::Value;
use brine_protocol::operator::{ClusterStatus, MasterStatus, Role};
use serde_json::json;

use crate::output::table::{self, optional};
use crate::output::text::harmless;

/// Scripts rely on this shape, so it is spelt out and does not follow the protocol's types.
pub(super) fn document(cluster: &ClusterStatus) -> Value {
    let masters = cluster.masters.iter().map(|master| {
        let report = master.report.as_ref();
        json!({
            "address": master.address,
            "role": role_name(master.role),
            "reachable": report.is_some(),
            "drained": master.is_drained,
            "applied_index": report.map(|report| report.applied_index),
            "aes_epoch": report.map(|report| report.aes_epoch.0),
            "minions_connected": report.map(|report| report.minions_connected),
            "version": report.map(|report| &report.version),
        })
    });
    json!({
        "cluster_id": cluster.cluster_id,
        "leader": cluster.leader,
        "term": cluster.term,
        "aes_epoch": cluster.aes_epoch.0,
        "masters": masters.collect::<Value>(),
        "warnings": cluster.warnings,
    })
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
    ];
    let mut out = table::render(headings, cluster.masters.iter().map(row)) + "\n";
    let name = cluster.cluster_id.iter().map(|id| format!("Cluster: {id}"));
    let leader = match &cluster.leader {
        Some(address) => format!("Leader: {address}"),
        None => "No leader: there is no quorum, so keys cannot change.".to_owned(),
    };
    let warnings = cluster
        .warnings
        .iter()
        .map(|warning| format!("Warning: {warning}"));
    out.extend(
        name.chain([leader])
            .chain(warnings)
            .map(|line| harmless(&line) + "\n"),
    );
    out
}

fn row(master: &MasterStatus) -> [String; 7] {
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
            highest_level: brine_protocol::Level::ONE,
            applied_index: 41,
            aes_epoch: Epoch(3),
            minions_connected: 2,
            syndics_connected: 0,
            version: "0.1.0".into(),
        };
        let master = |address: &str, role, report: Option<_>| MasterStatus {
            address: address.into(),
            role,
            is_drained: false,
            asked: report.is_some(),
            report,
        };
        ClusterStatus {
            level: brine_protocol::Level::ONE,
            cluster_id: Some("prod".into()),
            leader: None,
            term: 2,
            aes_epoch: Epoch(3),
            masters: vec![
                master("a", Role::Follower, Some(report)),
                master("b", Role::Learner, None),
            ],
            warnings: vec!["Key policies differ.".into()],
        }
    }

    #[test]
    fn the_table_marks_the_asked_master_and_the_lack_of_a_quorum() {
        let expected = "\
MASTER     ROLE      REACHABLE  APPLIED  EPOCH  MINIONS  VERSION
a (asked)  follower  yes        41       3      2        0.1.0
b          learner   no         -        -      -        -

Cluster: prod
No leader: there is no quorum, so keys cannot change.
Warning: Key policies differ.
";
        assert_eq!(layout(&without_quorum()), expected);
    }

    #[test]
    fn the_document_has_null_for_what_is_unknown() {
        let expected = json!({
            "cluster_id": "prod", "leader": null, "term": 2, "aes_epoch": 3,
            "masters": [
                {"address": "a", "role": "follower", "reachable": true, "drained": false, "applied_index": 41,
                 "aes_epoch": 3, "minions_connected": 2, "version": "0.1.0"},
                {"address": "b", "role": "learner", "reachable": false, "drained": false, "applied_index": null,
                 "aes_epoch": null, "minions_connected": null, "version": null},
            ],
            "warnings": ["Key policies differ."],
        });
        assert_eq!(document(&without_quorum()), expected);
    }
}
