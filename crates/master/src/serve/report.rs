//! What a master says of itself, for `brine-cluster status` and `tree`.

use std::sync::atomic::Ordering;

use brine_protocol::membership::Member;
use brine_protocol::operator::{Health, Replay};
use brine_protocol::{FleetPath, LogIndex};

use super::Master;
use crate::ca;
use crate::cluster::peers::Report;
use crate::cluster::{ClusterView, storage};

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
        report.figures.health = Some(self.health());
        report.settings = self.policy.summary();
        report.settings.extend(self.settings());
        report.troubles.extend(self.policy.troubles());
        report
            .troubles
            .extend(report.refusals.iter().map(|(_, cause)| cause.clone()));
        report.troubles.extend(self.troubles());
        report
    }

    /// Replays the events up to `index`, and reads the files of its revisions.
    pub(super) async fn verify(&self, index: LogIndex) -> anyhow::Result<Replay> {
        let replay = self.cluster.replay(index).await?;
        let holdings = self.revisions.holdings.clone();
        tokio::task::spawn_blocking(move || holdings.verify()).await??;
        let (_, faults) = self.audit.verify().await;
        anyhow::ensure!(faults.is_empty(), "in its audit log, {}", faults.join("; "));
        Ok(replay)
    }

    pub(super) fn health(&self) -> Health {
        let (config, condition) = (&self.cluster.config, self.cluster.condition.lock().clone());
        Health {
            unfit: condition.trouble,
            uplinks: config
                .syndic
                .as_ref()
                .map(|_| self.uplinks.load(Ordering::Relaxed)),
            with_standby: self.minions.with_standby.load(Ordering::Relaxed),
            failed_returns: self.minions.dispatch.failures(),
            quorum_latency: condition.quorum_latency,
            last_backup: storage::last_backup(config),
            folders: self.revisions.folders.state(),
        }
    }

    /// Each accepted branch, and how many of `links` are its own.
    pub(super) fn count_links(&self, links: &[(FleetPath, String)]) -> Vec<(FleetPath, usize)> {
        let ledger = self.cluster.read();
        let branches = ledger
            .accepted()
            .map(|(id, _)| id)
            .filter(|id| id.is_branch());
        let count = |branch: &FleetPath| links.iter().filter(|(of, _)| of == branch).count();
        branches
            .map(|branch| (branch.clone(), count(branch)))
            .collect()
    }

    /// The options beside the key policy that should be alike on all masters.
    fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let (config, lists) = (&self.cluster.config, self.access.lists());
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
                lists.summary.clone(),
            ),
            (
                "ca_status_allow",
                serde_json::json!(lists.ca_status_allow).to_string(),
            ),
        ];
        settings
            .into_iter()
            .chain(secret)
            .chain(self.automation.summary())
            .chain(
                (!self.cluster.level().is_one())
                    .then(|| ("keep_audit", format!("{} s", config.keep_audit.as_secs()))),
            )
            .map(|(option, value)| (option.to_owned(), value))
    }

    fn troubles(&self) -> Vec<String> {
        let cluster = &self.cluster;
        let mut troubles = Vec::from_iter(self.minions.lack_of_open_files());
        let trouble = cluster.condition.lock().trouble.clone();
        troubles.extend(trouble.map(|cause| format!("it gives way to the others: {cause}")));
        troubles.extend(self.reload_failure.lock().clone());
        troubles.extend(storage::damaged_histories(&cluster.config));
        let hoarders = self.feeds.overfilled_by().join(", ");
        if !hoarders.is_empty() {
            troubles.push(format!(
                "its job history is above job_history_bytes, because of the running jobs of {hoarders}"
            ));
        }
        troubles.extend(self.revisions.troubles());
        troubles.extend(self.automation.troubles());
        troubles.extend(self.audit.trouble());
        troubles.extend(trust_troubles(cluster));
        troubles.extend(ca::upkeep::endings(&self.ca));
        troubles.extend(self.minions.bus_exposure());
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

fn trust_troubles(cluster: &crate::cluster::Cluster) -> impl Iterator<Item = String> {
    let (leads, is_retired, ledger) =
        (cluster.leads(), cluster.is_secret_retired(), cluster.read());
    let all = [
        (
            is_retired,
            "its cluster_secret is retired, so no master can join and no backup is sealed under it; give every master a new one",
        ),
        (
            leads && ledger.holds_logins(),
            "no minion logs in until `brine-cluster release-logins`",
        ),
        (
            leads && ledger.rotation().phase != brine_ledger::root::Phase::Settled,
            "the root key is being rotated; see `brine-cluster rotate-root status`",
        ),
        (
            leads && ledger.rotation().is_uplink_key_stale && cluster.config.syndic.is_some(),
            "a removed master may hold this branch's key, which is replaced once the tier above answers at level 2",
        ),
    ];
    all.into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, trouble)| trouble.to_owned())
}
