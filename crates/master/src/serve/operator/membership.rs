//! Draining, removing, and moving leadership. Each refuses a step that would leave no quorum.

use anyhow::{Context, anyhow, bail, ensure};
use brine_ledger::Action;
use brine_protocol::membership::{Member, View};
use brine_protocol::operator::{Operation, Response};
use brine_protocol::{Address, FailureKind, NodeId, RequestId};
use brine_raft::RemoveError;

use super::Operator;
use crate::cluster::master_name;
use crate::cluster::{Cluster, ClusterView};

pub(super) async fn operate(
    cluster: &Cluster,
    operator: &Operator,
    operation: Operation,
    name: Option<String>,
) -> anyhow::Result<()> {
    cluster.require_current(false).await?;
    let view = cluster.view();
    let mut member = match &name {
        Some(name) => find(&view, name).await?,
        None => view
            .member(cluster.node.id())
            .context("this master is no member of its cluster")?
            .clone(),
    };
    let label = master_name(&view, &member.contact.address);
    match operation {
        Operation::Drain => drain(cluster, operator, &view, &member, label).await?,
        Operation::Undrain => drop(
            cluster
                .propose(
                    RequestId::random(),
                    &operator.name,
                    Action::Undrain {
                        node: member.id,
                        name: label,
                    },
                )
                .await?,
        ),
        Operation::Remove => remove(cluster, operator, &view, &member, &label).await?,
        Operation::TransferLeader if name.is_none() => {
            member = cluster
                .hand_over_from(view.leader.unwrap_or_default())
                .await
                .map_err(|cause| anyhow!("leadership stays where it is: {cause}"))?;
        }
        Operation::TransferLeader => {
            ensure!(
                fit_ids(cluster).await.contains(&member.id),
                "{label} cannot lead a quorum: it does not answer, is drained, or does not vote yet"
            );
            cluster
                .node
                .hand_over(member.id)
                .await
                .map_err(|cause| anyhow!("{label} does not lead: {cause}"))?;
        }
    }
    let label = master_name(&view, &member.contact.address);
    let done = match operation {
        Operation::Drain => "drained",
        Operation::Undrain => "undrained",
        Operation::Remove => "removed",
        Operation::TransferLeader => "moved leadership to",
    };
    tracing::warn!("{} has {done} the master {label}", operator.name);
    operator.tell(Response::Operated(label)).await
}

/// By the name that `status` shows, by HOST:PORT, or by another name of its address.
async fn find(view: &View, name: &str) -> anyhow::Result<Member> {
    let wanted = Address::parse(name, 0)?;
    let ips = async |host: &str| {
        tokio::net::lookup_host((host, 0))
            .await
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
    };
    let on_port = || {
        view.members
            .iter()
            .filter(|member| [0, member.contact.address.port].contains(&wanted.port))
    };
    let mut found: Vec<_> = on_port()
        .filter(|member| member.contact.address.host == wanted.host)
        .collect();
    if found.is_empty() {
        let wanted = ips(&wanted.host).await;
        for member in on_port() {
            if ips(&member.contact.address.host)
                .await
                .iter()
                .any(|ip| wanted.contains(ip))
            {
                found.push(member);
            }
        }
    }
    let names: Vec<_> = view
        .members
        .iter()
        .map(|member| master_name(view, &member.contact.address))
        .collect();
    match found[..] {
        [member] => Ok(member.clone()),
        _ => bail!(
            "{name} does not name one master; they are {}",
            names.join(", ")
        ),
    }
}

async fn fit_ids(cluster: &Cluster) -> Vec<NodeId> {
    cluster
        .fit_voters()
        .await
        .iter()
        .map(|member| member.id)
        .collect()
}

fn voters(view: &View) -> usize {
    view.members.iter().filter(|member| member.votes).count()
}

/// A drained master is about to be stopped, so the others must be a quorum without it.
async fn drain(
    cluster: &Cluster,
    operator: &Operator,
    view: &View,
    member: &Member,
    name: String,
) -> anyhow::Result<()> {
    let mut others = fit_ids(cluster).await;
    others.retain(|id| *id != member.id);
    let needed = voters(view) / 2 + 1;
    cluster
        .propose(
            RequestId::random(),
            &operator.name,
            Action::Drain {
                node: member.id,
                name: name.clone(),
                others,
                needed,
            },
        )
        .await?;
    ensure!(
        cluster.read().is_drained(member.id),
        "refused: without {name}, too few masters answer and are undrained for a quorum, which takes {needed} of {}",
        voters(view)
    );
    Ok(())
}

async fn remove(
    cluster: &Cluster,
    operator: &Operator,
    view: &View,
    member: &Member,
    name: &str,
) -> anyhow::Result<()> {
    let staying = fit_ids(cluster)
        .await
        .into_iter()
        .filter(|id| *id != member.id)
        .count();
    let left = voters(view) - usize::from(member.votes);
    ensure!(
        2 * staying > left,
        "refused: without {name}, {staying} of {left} masters answer and are undrained, which is no quorum"
    );
    if cluster.view().leader == Some(member.id) {
        cluster
            .hand_over_from(member.id)
            .await
            .map_err(|cause| anyhow!("{name} leads, and cannot hand over: {cause}"))?;
        cluster.require_current(false).await?;
    }
    let seen = view.members.iter().map(|member| member.id).collect();
    cluster
        .remove(&operator.name, member.id, seen)
        .await
        .map_err(|cause| {
            let kind = match cause {
                RemoveError::Failed(_) => FailureKind::Other,
                RemoveError::Unknown => FailureKind::OutcomeUnknown,
            };
            kind.because(format!("cannot remove {name}: {cause}"))
        })?;
    // The master is out. This only lets the next `status` here show it.
    if member.id != cluster.id() {
        cluster.confirm_current().await;
    }
    Ok(())
}
