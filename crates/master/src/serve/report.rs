//! What a master says of itself, for `brine-cluster status` and `tree`.

use brine_protocol::membership::Member;

use super::Master;
use crate::ca;
use crate::cluster::ClusterView;
use crate::cluster::peers::Report;

impl Master {
    /// `None` if that member does not answer.
    pub(super) async fn report_of(&self, member: &Member) -> Option<Report> {
        if member.id == self.cluster.id() {
            return Some(self.report());
        }
        self.cluster.report_of(member).await
    }

    pub(super) fn report(&self) -> Report {
        let mut report = self.cluster.own_report();
        report.links = self.branches.live();
        report.refusals = self.branches.refusals();
        report.figures.minions_connected = self.minions.dispatch.attached();
        report.figures.syndics_connected = report.links.len();
        report.settings = self.policy.summary();
        report.settings.extend(self.settings());
        report.troubles.extend(self.policy.troubles());
        report
            .troubles
            .extend(report.refusals.iter().map(|(_, cause)| cause.clone()));
        report.troubles.extend(self.troubles());
        report
    }

    /// The options beside the key policy that should be alike on all masters.
    fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let config = &self.cluster.config;
        let secret = self.cluster.formation.as_ref().map(|formation| {
            let digest = formation.secret_fingerprint.to_string().replace(':', "");
            (
                "cluster_secret or cluster_id",
                format!("digest {}", &digest[..12]),
            )
        });
        let settings = [
            ("order_masters", config.order_masters.to_string()),
            (
                "publisher_acl, external_auth or syndic_acl",
                self.access.summary.clone(),
            ),
            (
                "ca_status_allow",
                serde_json::json!(config.ca.status_allow).to_string(),
            ),
        ];
        settings
            .into_iter()
            .chain(secret)
            .map(|(option, value)| (option.to_owned(), value))
    }

    fn troubles(&self) -> Vec<String> {
        let cluster = &self.cluster;
        let mut troubles = Vec::from_iter(self.minions.lack_of_open_files());
        troubles.extend(ca::upkeep::trouble(&self.ca));
        if !cluster.node.store().has_caught_up().unwrap_or(false) {
            troubles.push(
                "it has not caught up with the leader, and serves nothing yet; its log says why"
                    .into(),
            );
        }
        let lists_no_peer = cluster
            .config
            .cluster
            .as_ref()
            .is_some_and(|options| options.peers.is_empty());
        if lists_no_peer && !cluster.others().is_empty() {
            troubles.push(
                "its cluster_peers is empty, so it could not rejoin after the loss of its disk"
                    .into(),
            );
        }
        troubles.extend(self.minions.clones.conflicts(cluster.clock.now()).1);
        troubles
    }
}
