//! The hierarchy: what the roster remembers, with what the linked branches say now.

use std::collections::{BTreeMap, HashMap};

use brine_protocol::FleetPath;
use brine_protocol::branch::Question;
use brine_protocol::operator::{BranchState, Headcount, LinkState, Response, SyndicState, Tree};
use brine_protocol::roster::Listing;
use futures_util::future::join_all;

use super::Operator;
use crate::cluster::ClusterView;
use crate::cluster::master_name;
use crate::serve::Master;

pub(crate) async fn answer(
    master: &Master,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    master.cluster.require_current(allow_stale).await?;
    let (total, mut branches) = remembered(&master.feeds.whole_roster().listings);

    let view = master.cluster.view();
    let reports = join_all(view.members.iter().map(|member| master.report_of(member))).await;
    let mut attached = 0;
    for (member, report) in view.members.iter().zip(reports) {
        let Some(report) = report else { continue };
        attached += report.figures.minions_connected;
        for (path, cause) in report.refusals {
            branches
                .entry(path)
                .and_modify(|branch| branch.link = LinkState::Refused(cause));
        }
        for (path, address) in report.links {
            let syndic = SyndicState {
                address,
                upper_master: master_name(&view, &member.contact.address),
            };
            branches
                .entry(path)
                .and_modify(|branch| branch.syndics.push(syndic));
        }
    }

    let linked = branches
        .values()
        .filter(|branch| !branch.syndics.is_empty() && branch.link == LinkState::Down);
    let linked: Vec<_> = linked.map(|branch| branch.path.clone()).collect();
    let answers = join_all(
        linked
            .iter()
            .map(|branch| master.branches.ask(branch, &Question::Tree)),
    )
    .await;
    for (path, answer) in linked.iter().zip(answers) {
        if let Some(Response::Tree(tree)) = answer?.ok().and_then(|mut responses| responses.pop()) {
            graft(&mut branches, path, tree);
        }
    }
    branches
        .values_mut()
        .for_each(|branch| branch.syndics.sort());
    // A minion that has just moved is counted by two masters.
    let minions = Headcount {
        up: Some(attached.min(total)),
        total,
    };
    operator
        .tell(Response::Tree(Tree {
            name: master.cluster.cluster_name(),
            minions,
            branches: branches.into_values().collect(),
        }))
        .await
}

/// The number of this cluster's own minions, and every branch as if no link were up.
fn remembered(roster: &[(FleetPath, Listing)]) -> (usize, BTreeMap<FleetPath, BranchState>) {
    let mut totals: HashMap<&str, usize> = HashMap::new();
    for (minion, _) in roster.iter().filter(|(path, _)| !path.is_branch()) {
        *totals.entry(minion.parent()).or_default() += 1;
    }
    let total = |path: &str| totals.get(path.trim_end_matches('/')).copied().unwrap_or(0);
    let state = |path: &FleetPath| BranchState {
        path: path.clone(),
        link: if path.is_local() {
            LinkState::Down
        } else {
            LinkState::Unknown
        },
        syndics: Vec::new(),
        minions: Headcount {
            up: None,
            total: total(path.as_str()),
        },
    };
    let branches = roster.iter().filter(|(path, _)| path.is_branch());
    (
        total(""),
        branches
            .map(|(path, _)| (path.clone(), state(path)))
            .collect(),
    )
}

fn graft(branches: &mut BTreeMap<FleetPath, BranchState>, at: &FleetPath, tree: Tree) {
    branches.retain(|path, _| path.within(at).is_none());
    branches
        .entry(at.clone())
        .and_modify(|branch| (branch.link, branch.minions) = (LinkState::Up, tree.minions));
    for branch in tree
        .branches
        .into_iter()
        .filter(|branch| branch.path.is_branch())
    {
        if let Ok(path) = branch.path.under(at) {
            branches.insert(path.clone(), BranchState { path, ..branch });
        }
    }
}
