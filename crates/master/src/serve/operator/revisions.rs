//! Answers the functions of `brine-run` on revisions, pillar and the mine.

mod diff;
pub(super) mod drift;
mod export;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use brine_jobflow::feeds::Scope;
use brine_ledger::{Deed, Kept};
use brine_protocol::files::{PillarQuery, by_id};
use brine_protocol::operator::{Response, RevisionRequest};
use brine_protocol::revision::{Digest, RevisionId};
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{FleetPath, Map, Value};
use serde_json::json;

use self::export::{export, relay};
use super::Operator;
use crate::cluster::ClusterView;
use crate::revisions::Opened;
use crate::serve::Master;
use crate::serve::mine::Reader;
use brine_jobflow::jobs::Publisher;

pub(super) async fn answer(
    master: &Master,
    operator: &Operator,
    request: RevisionRequest,
) -> anyhow::Result<()> {
    let Master {
        cluster, revisions, ..
    } = master;
    // Root has no limit.
    let user = Some(operator.principal.name()).filter(|_| !operator.principal.is_owner());
    let request = match request {
        RevisionRequest::Export { index, more } => {
            return export(master, operator, index, more).await;
        }
        RevisionRequest::Relay(ask) => {
            return operator
                .tell(Response::Relayed(relay(master, *ask).await?))
                .await;
        }
        RevisionRequest::LeavePart(bytes) => {
            return revisions.holdings.leave_part(user.as_deref(), &bytes).await;
        }
        RevisionRequest::MakeParcel(parts) => {
            let parcel = revisions
                .holdings
                .make_parcel(user.as_deref(), &parts)
                .await?;
            return operator.tell(Response::Revision(parcel)).await;
        }
        other => other,
    };
    let reads_current = matches!(
        request,
        RevisionRequest::Environments { revision: None }
            | RevisionRequest::Paths { revision: None, .. }
            | RevisionRequest::Pillar { revision: None, .. }
    );
    if reads_current && let Some(notice) = revisions.folders.look().await {
        operator.tell(Response::Notice(notice)).await?;
    }
    cluster.require_current(false).await?;
    let document = match request {
        RevisionRequest::Update { activates } => {
            let revision = revisions
                .folders
                .update(operator.name.clone(), activates)
                .await?;
            describe_one(master, revision)
        }
        RevisionRequest::Rollback { to } => {
            let revision = match revisions.find(to.as_deref())? {
                current if to.is_none() => before(master, current)?,
                named => named,
            };
            revisions.activate(&operator.name, revision).await?;
            describe_one(master, revision)
        }
        RevisionRequest::DropInherited => revisions
            .drop_inherited(&operator.name)
            .await?
            .iter()
            .map(Digest::short)
            .collect(),
        RevisionRequest::Find { name } => {
            return operator
                .tell(Response::Revision(revisions.find(Some(&name))?))
                .await;
        }
        RevisionRequest::List => {
            let ledger = cluster.read();
            let known = ledger.revisions();
            let inherited = known.inherited().iter().map(|revision| json!({"revision": revision.short(), "current": true, "inherited": true}));
            inherited
                .rev()
                .chain(
                    known
                        .kept()
                        .iter()
                        .map(|kept| describe(kept, known.current())),
                )
                .collect()
        }
        RevisionRequest::Environments { revision } => {
            let layers = open(master, revision).await?;
            let all = layers.iter().flat_map(|opened| &opened.tree.environments);
            BTreeSet::from_iter(all.filter(|one| one.is_listed).map(|one| one.name.as_str()))
                .into_iter()
                .collect()
        }
        RevisionRequest::Paths {
            revision,
            environment,
            wants_folders,
        } => {
            let layers = open(master, revision).await?;
            let entries = layers
                .iter()
                .flat_map(|opened| opened.tree.entries(&environment));
            let wanted = entries.filter(|entry| entry.file.is_none() == wants_folders);
            BTreeSet::from_iter(wanted.map(|entry| entry.path.as_str()))
                .into_iter()
                .collect()
        }
        RevisionRequest::Diff { from, to } => {
            let to = revisions.find(to.as_deref())?;
            let from =
                from.map_or_else(|| before(master, to), |name| revisions.find(Some(&name)))?;
            diff::between(&revisions.holdings, from, to).await?
        }
        RevisionRequest::Pillar {
            revision,
            minion,
            saltenv,
            pillarenv,
            grains,
        } => {
            let own = revision
                .map(|name| revisions.find(Some(&name)))
                .transpose()?;
            let layers = {
                let ledger = cluster.read();
                let known = ledger.revisions();
                Vec::from_iter(
                    own.or(known.current())
                        .iter()
                        .chain(known.inherited())
                        .copied(),
                )
            };
            let (minion, mut known) = remembered(master, &minion).await?;
            known.extend(grains);
            let query = PillarQuery {
                minion,
                grains: Grains::new(&known),
                saltenv,
                pillarenv,
            };
            revisions.pillars.merged(&layers, query, true).await?
        }
        RevisionRequest::Drift(target) => drift::of(master, &target).await?,
        RevisionRequest::Mine { target, function } => {
            by_id(master.mine(Reader::Operator, target, function).await?).into()
        }
        RevisionRequest::Export { .. }
        | RevisionRequest::Relay(_)
        | RevisionRequest::LeavePart(_)
        | RevisionRequest::MakeParcel(_) => return Ok(()),
    };
    operator.tell(Response::Document(document)).await
}

fn before(master: &Master, revision: RevisionId) -> anyhow::Result<RevisionId> {
    let found = master.cluster.read().revisions().before(revision);
    found.with_context(|| format!("no kept revision was current before {}", revision.short()))
}

/// The revision that is named, or else all that a job would read.
async fn open(master: &Master, name: Option<String>) -> anyhow::Result<Vec<Arc<Opened>>> {
    let layers = match name {
        Some(name) => vec![master.revisions.find(Some(&name))?],
        None => master.cluster.read().revisions().layers(),
    };
    let mut opened = Vec::new();
    for revision in layers {
        opened.push(master.revisions.holdings.open(revision).await?);
    }
    Ok(opened)
}

fn describe_one(master: &Master, revision: RevisionId) -> Value {
    let ledger = master.cluster.read();
    match ledger.revisions().get(revision) {
        Some(kept) => describe(kept, ledger.revisions().current()),
        None => json!({"revision": revision.short()}),
    }
}

fn describe(kept: &Kept, current: Option<RevisionId>) -> Value {
    let deed =
        |deed: &Deed| json!({"by": deed.who, "at": deed.at.to_string(), "master": deed.master});
    let commits = kept
        .publication
        .commits
        .iter()
        .map(|(environment, commit)| format!("{environment} {commit}"));
    json!({
        "revision": kept.publication.revision.short(),
        "current": current == Some(kept.publication.revision),
        "published": deed(&kept.published),
        "activated": kept.activated.as_ref().map(deed),
        "commits": Value::from_iter(commits),
    })
}

/// A minion's path and grains. One that is not known has no grains.
async fn remembered(
    master: &Master,
    name: &str,
) -> anyhow::Result<(FleetPath, Map<String, Value>)> {
    let named: FleetPath = name.trim_start_matches('/').parse()?;
    master
        .jobs
        .require_majority(Scope::Roster, brine_jobflow::feeds::MAJORITY_LIMIT, false)
        .await?;
    let mut listings = master.feeds.whole_roster().listings;
    listings.retain(|(path, _)| {
        *path == named || (!name.contains('/') && !path.is_branch() && path.name() == name)
    });
    match &listings[..] {
        [(path, Listing::Minion { grains, .. })] => Ok((
            path.clone(),
            grains.as_ref().map(Grains::decode).unwrap_or_default(),
        )),
        [] if !named.is_branch() => Ok((named, Map::new())),
        _ => Err(anyhow!(
            "{name:?} is not one minion; give its path, such as /web1 or eu/web1"
        )),
    }
}
