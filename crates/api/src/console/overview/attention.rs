//! What is wrong with the clusters, in plain words, and what to do next. No I/O.

use brine_protocol::operator::{ClusterStatus, LinkState, MasterStatus, Role};
use serde::Serialize;

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Weight {
    /// Something does not work.
    Bad,
    Warn,
    Info,
}

#[derive(Debug, Serialize)]
pub(super) struct Matter {
    weight: Weight,
    what: String,
    next: String,
    command: Option<String>,
    /// The view that shows more, with the cluster's path.
    view: Option<(&'static str, String)>,
}

impl Matter {
    fn new(weight: Weight, what: String, next: impl Into<String>) -> Self {
        Self {
            weight,
            what,
            next: next.into(),
            command: None,
            view: None,
        }
    }

    fn with(self, command: impl Into<String>) -> Self {
        Self {
            command: Some(command.into()),
            ..self
        }
    }

    fn seen_in(self, view: &'static str, cluster: &Cluster) -> Self {
        Self {
            view: Some((view, cluster.path.clone())),
            ..self
        }
    }
}

/// The gravest first.
pub(super) fn of(clusters: &[Cluster]) -> Vec<Matter> {
    let mut all = Vec::new();
    for cluster in clusters {
        let name = Some(cluster.path.trim_end_matches('/'))
            .filter(|path| !path.is_empty())
            .unwrap_or(&cluster.name);
        let lost = format!(
            "{} no jobs from here",
            counted(
                cluster.minions.total,
                "minion there gets",
                "minions there get"
            )
        );
        match &cluster.link {
            LinkState::Down => {
                let next = "Look at the network between the sites, and at brine-syndic on the branch's masters.";
                all.push(
                    Matter::new(
                        Weight::Bad,
                        format!("The branch {name} is cut off: {lost}."),
                        next,
                    )
                    .with("journalctl -u brine-syndic"),
                );
            }
            LinkState::Refused(cause) => all.push(Matter::new(
                Weight::Bad,
                format!("The link of the branch {name} is refused: {lost}."),
                sentence(cause),
            )),
            LinkState::Up | LinkState::Unknown => {}
        }
        let status = cluster
            .status
            .as_ref()
            .and_then(|asked| asked.as_ref().ok());
        all.extend(
            status
                .into_iter()
                .flat_map(|status| of_masters(name, status)),
        );
        if let Some(down @ 1..) = cluster
            .minions
            .up
            .map(|up| cluster.minions.total.saturating_sub(up))
        {
            let what = format!(
                "{} down in {name}.",
                counted(down, "minion is", "minions are")
            );
            all.push(
                Matter::new(
                    Weight::Warn,
                    what,
                    "See which, and when each was last seen.",
                )
                .seen_in("down", cluster),
            );
        }
        if let Some(pending @ 1..) = status.and_then(|status| status.pending_keys) {
            let what = format!(
                "{} to be accepted in {name}.",
                counted(pending, "key waits", "keys wait")
            );
            all.push(
                Matter::new(
                    Weight::Info,
                    what,
                    "Compare each fingerprint with the host's, and accept or reject it.",
                )
                .seen_in("pending", cluster),
            );
        }
    }
    all.sort_by_key(|matter| matter.weight);
    all
}

fn of_masters(name: &str, status: &ClusterStatus) -> Vec<Matter> {
    let voters = || {
        status
            .masters
            .iter()
            .filter(|master| master.role != Role::Learner)
    };
    let (answering, needed) = (
        voters().filter(|master| master.report.is_some()).count(),
        voters().count() / 2 + 1,
    );
    let mut all = Vec::new();
    if status.leader.is_none() {
        let what =
            format!("{name} has no quorum, so its keys cannot change and it starts no jobs.");
        let next = format!(
            "{answering} of its masters answer, and {needed} have to reach each other. Bring the others back."
        );
        all.push(Matter::new(Weight::Bad, what, next).with("brine-cluster status"));
    }
    for MasterStatus {
        address,
        is_drained,
        report,
        ..
    } in &status.masters
    {
        if report.is_none() {
            let (weight, risk) = match answering == needed {
                true => (Weight::Bad, " One more loss ends the quorum."),
                false => (Weight::Warn, ""),
            };
            let what = format!("The master {address} of {name} does not answer.{risk}");
            all.push(
                Matter::new(
                    weight,
                    what,
                    "Look at its host and its service, and start it again.",
                )
                .with("systemctl status brine-master"),
            );
        } else if *is_drained {
            let what =
                format!("The master {address} of {name} is drained, so it takes no minions.");
            let word = shlex::try_quote(address).unwrap_or_default();
            all.push(
                Matter::new(
                    Weight::Info,
                    what,
                    "When the work on it is done, run this on a master there.",
                )
                .with(format!("brine-cluster undrain {word}")),
            );
        }
    }
    // The hierarchy has told of those branches already.
    let is_told = |warning: &&String| {
        status.branches.iter().any(|(branch, links)| {
            *links == 0 && warning.starts_with(&format!("the branch {} has no link", branch.name()))
        })
    };
    for warning in status.warnings.iter().filter(|warning| !is_told(warning)) {
        all.push(
            Matter::new(
                Weight::Warn,
                format!("In {name}: {}.", warning.trim_end_matches('.')),
                "The logs of its masters say more.",
            )
            .with("journalctl -u brine-master"),
        );
    }
    let highest = status
        .masters
        .iter()
        .map(|master| master.report.as_ref().map(|report| report.highest_level))
        .min()
        .flatten();
    if highest.is_some_and(|highest| highest > status.level) {
        let what = format!(
            "Every master of {name} is upgraded, but the cluster is still at level {}.",
            status.level
        );
        all.push(
            Matter::new(
                Weight::Info,
                what,
                "Raise it once you no longer need to go back.",
            )
            .with("brine-cluster upgrade"),
        );
    }
    all
}

fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    String::from_iter(
        characters
            .next()
            .into_iter()
            .flat_map(char::to_uppercase)
            .chain(characters)
            .chain(['.']),
    )
}

#[cfg(test)]
mod tests {
    use brine_protocol::operator::{Headcount, MasterReport};
    use brine_protocol::{Epoch, Level};

    use super::*;

    fn cluster(path: &str, answers: &[bool], up: usize) -> Cluster {
        let report = MasterReport {
            applied_index: 1,
            aes_epoch: Epoch(1),
            minions_connected: 0,
            syndics_connected: 0,
            version: String::new(),
            highest_level: Level::TWO,
            health: None,
        };
        let master = |(answers, number): (&bool, u8)| MasterStatus {
            address: format!("m{number}"),
            role: Role::Follower,
            is_drained: false,
            asked: false,
            report: answers.then(|| report.clone()),
        };
        let status = ClusterStatus {
            cluster_id: None,
            leader: (answers.iter().filter(|answers| **answers).count() > answers.len() / 2)
                .then(|| "m1".into()),
            term: 1,
            aes_epoch: Epoch(1),
            level: Level::TWO,
            masters: answers.iter().zip(1..).map(master).collect(),
            warnings: Vec::new(),
            branches: Vec::new(),
            revisions: Vec::new(),
            pending_keys: Some(0),
        };
        Cluster {
            path: path.into(),
            name: "us".into(),
            link: LinkState::Up,
            syndics: Vec::new(),
            minions: Headcount {
                up: Some(up),
                total: 4,
            },
            status: Some(Ok(status)),
        }
    }

    fn words(clusters: &[Cluster]) -> Vec<String> {
        of(clusters).into_iter().map(|matter| matter.what).collect()
    }

    #[test]
    fn a_whole_fleet_needs_nothing_and_the_gravest_comes_first() {
        assert_eq!(words(&[cluster("", &[true; 3], 4)]), [""; 0]);
        let cut = Cluster {
            link: LinkState::Down,
            status: None,
            minions: Headcount { up: None, total: 1 },
            ..cluster("eu/", &[], 0)
        };
        let expected = [
            "The branch eu is cut off: 1 minion there gets no jobs from here.",
            "The master m5 of us does not answer.",
            "2 minions are down in us.",
        ];
        assert_eq!(
            words(&[cluster("", &[true, true, true, true, false], 2), cut]),
            expected
        );
    }

    #[test]
    fn it_says_when_the_quorum_is_about_to_end_and_when_it_has() {
        assert_eq!(
            words(&[cluster("", &[true, true, false], 4)]),
            ["The master m3 of us does not answer. One more loss ends the quorum."]
        );
        assert!(
            words(&[cluster("eu/a/", &[true, false, false], 4)])[0]
                .starts_with("eu/a has no quorum")
        );
    }
}
