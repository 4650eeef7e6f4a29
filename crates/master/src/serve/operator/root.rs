//! `brine-cluster rotate-root`.
//!
//! Masters admit both keys from `prepare` on, prove the new one from `switch` on, and admit only that after `finish`.
//! Each step waits until every member has applied the one before, so no two masters are ever more than one step apart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use brine_jobflow::feeds::Scope;
use brine_ledger::Action;
use brine_ledger::root::{Phase, Step};
use brine_protocol::operator::Response;
use brine_protocol::root::{Envelope, NEXT_GRAIN, RootStep, Stand};
use brine_protocol::roster::Listing;
use brine_protocol::{
    Failure, Fingerprint, FleetPath, Level, NodeId, RequestId, Secret, VerifyingKey,
};
use futures_util::future::join_all;
use serde_json::json;

use super::Operator;
use crate::cluster::root_key::identity_of;
use crate::cluster::{Cluster, ClusterView, master_name};
use crate::serve::Master;

/// For how long a step waits for the masters to apply the one before.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);
const MAX_NAMED: usize = 10;

pub(super) async fn answer(
    master: &Master,
    operator: &Operator,
    step: RootStep,
) -> anyhow::Result<()> {
    let cluster = &master.cluster;
    cluster.require_current(false).await?;
    Failure::unless_cluster_has(Level::TWO, cluster.level())?;
    let phase = true_phase(cluster).await?;
    let take = async |step| take(cluster, operator, |_| step).await;
    match (step, phase) {
        (
            RootStep::Prepare {
                keeps_secret: false,
            },
            Phase::Prepared,
        ) if cluster.config.cluster.is_some() && !cluster.is_secret_retired() => {
            bail!(
                "the rotation under way keeps this cluster_secret; to retire it, roll back and prepare again"
            )
        }
        (RootStep::Status, _)
        | (RootStep::Prepare { .. }, Phase::Prepared)
        | (RootStep::Switch, Phase::Switched) => {}
        (RootStep::Prepare { keeps_secret }, Phase::Settled) => {
            let secret = Secret::random();
            let prepare = |members: Members| Step::RootPrepared {
                identity: identity_of(&secret).public(),
                envelopes: members
                    .iter()
                    .map(|(id, (key, _))| (*id, Envelope::new(&secret, *key)))
                    .collect(),
                retires: members
                    .values()
                    .filter_map(|(_, join_key)| join_key.filter(|_| !keeps_secret))
                    .collect(),
            };
            self::take(cluster, operator, prepare).await?;
        }
        (RootStep::Switch, Phase::Prepared) => take(Step::RootSwitched).await?,
        (RootStep::Finish { is_forced }, Phase::Switched) => {
            let behind = behind(master).await?;
            ensure!(
                is_forced || behind.is_empty(),
                "refused: the new identity is not known to {} of the minions and branches, which would obey no master afterwards, such as {}. \
                 Start, upgrade or delete them, or give --force. Nothing was changed",
                behind.len(),
                Vec::from_iter(behind.iter().take(MAX_NAMED).map(FleetPath::as_str)).join(", ")
            );
            take(Step::RootFinished).await?;
        }
        (RootStep::Rollback, Phase::Switched) => {
            take(Step::RootSwitchedBack).await?;
            take(Step::RootDropped).await?;
        }
        (RootStep::Rollback, Phase::Prepared) => take(Step::RootDropped).await?,
        (_, Phase::Settled) => bail!("no rotation is under way; `rotate-root prepare` begins one"),
        (RootStep::Finish { .. }, Phase::Prepared) => bail!("`rotate-root switch` comes first"),
        (RootStep::Prepare { .. }, Phase::Switched) => {
            bail!("a rotation is under way; finish it, or roll it back")
        }
    }
    let (phase, stand, view) = (
        cluster.read().rotation().phase,
        cluster.root.stand(),
        cluster.view(),
    );
    let status = json!({
        "phase": match phase { Phase::Settled => "settled", Phase::Prepared => "prepared", Phase::Switched => "switched" },
        "identity": stand.settled.fingerprint().to_string(),
        "next_identity": stand.next.map(|next| next.fingerprint().to_string()),
        "masters": Vec::from_iter(view.members.iter().map(|member| master_name(&view, &member.contact.address))),
        "not_learnt": behind(master).await?,
        "cluster_secret_retired": cluster.is_secret_retired(),
    });
    operator.tell(Response::Document(status)).await
}

/// A restore takes the ledger back, and not the key that the minions believe. So the key's phase counts, and is recorded.
async fn true_phase(cluster: &Cluster) -> anyhow::Result<Phase> {
    let (recorded, since) = {
        let ledger = cluster.read();
        (ledger.rotation().phase, ledger.rotation().since)
    };
    let phase = match cluster.root.stand() {
        Stand { next: None, .. } => Phase::Settled,
        Stand {
            is_switched: false, ..
        } => Phase::Prepared,
        Stand {
            is_switched: true, ..
        } => Phase::Switched,
    };
    if phase != recorded {
        // If they only differ as a step is being applied, `since` has changed, and the ledger ignores this.
        let step = Step::RootPhaseRestored(phase).into();
        cluster
            .propose(
                RequestId::random(),
                "brine-master --restore",
                Action::Root { step, since },
            )
            .await?;
    }
    Ok(cluster.read().rotation().phase)
}

/// Each with its own key, and that which comes from its `cluster_secret`.
type Members = BTreeMap<NodeId, (VerifyingKey, Option<Fingerprint>)>;

async fn take(
    cluster: &Cluster,
    operator: &Operator,
    step: impl FnOnce(Members) -> Step,
) -> anyhow::Result<()> {
    let (since, give_up) = (
        cluster.read().rotation().since,
        Instant::now() + CATCH_UP_LIMIT,
    );
    let members = loop {
        let (view, mut members, mut late) = (cluster.view(), Members::new(), Vec::new());
        for (member, report) in view
            .members
            .iter()
            .zip(join_all(view.members.iter().map(|member| cluster.report_of(member))).await)
        {
            match report
                .filter(|report| report.figures.applied_index >= since)
                .and_then(|report| report.own_keys)
            {
                Some(keys) => _ = members.insert(member.id, *keys),
                None => late.push(master_name(&view, &member.contact.address)),
            }
        }
        if late.is_empty() {
            break members;
        }
        ensure!(
            Instant::now() < give_up,
            "refused: every master must take part, and {} does not answer or is behind; start or remove it",
            late.join(", ")
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    let (request, step) = (RequestId::random(), step(members));
    let name = step.name();
    cluster
        .propose(
            request,
            &operator.name,
            Action::Root {
                step: step.into(),
                since,
            },
        )
        .await?;
    ensure!(
        cluster.read().receipt(request).is_some(),
        "the rotation or the masters have changed meanwhile; look at `rotate-root status`"
    );
    tracing::warn!("{} takes the step {name}", operator.name);
    Ok(())
}

/// This cluster's own minions and branches that are not known to have stored the next identity.
/// Between rotations, the minions that still believe two.
async fn behind(master: &Master) -> anyhow::Result<Vec<FleetPath>> {
    let next = master
        .cluster
        .root
        .stand()
        .next
        .map(|next| next.fingerprint().to_string().into());
    master.jobs.catch_up(Scope::Roster).await?;
    Ok(tokio::task::block_in_place(|| {
        let branches = master.cluster.read().rotation().learnt_by.clone();
        let has_learnt = |path: &FleetPath, listing: &Listing| match listing {
            Listing::Minion { grains, .. } => {
                grains
                    .as_ref()
                    .and_then(|grains| grains.decode().get(NEXT_GRAIN).cloned())
                    == next
            }
            Listing::Branch(_) => next.is_none() || branches.contains(path),
        };
        let all = master.feeds.whole_roster().listings.into_iter();
        all.filter(|(path, listing)| path.is_local() && !has_learnt(path, listing))
            .map(|(path, _)| path)
            .collect()
    }))
}
