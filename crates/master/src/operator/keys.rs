//! Listing keys, changing them, and the audit log.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use brine_jobs::{Glob, TargetError};
use brine_ledger::{Action, Event, Ledger, Record};
use brine_protocol::branch::Question;
use brine_protocol::keys::{KeyAction, KeyRef};
use brine_protocol::operator::{KeyEntry, KeyRequest, LogLine, MAX_KEYS_PER_CHANGE, Response};
use brine_protocol::{FleetPath, RequestId, Timestamp, codec};
use brine_raft::ProposeError;

use super::{NO_QUORUM, Operator, import, require_current};
use crate::branches::AskError;
use crate::master::Master;

/// The ids that match any of some globs. A long comma list of plain names costs no more than one.
#[derive(Default)]
struct Selection {
    names: HashSet<String>,
    globs: Vec<Glob>,
}

impl Selection {
    fn new(globs: &[String]) -> Result<Self, TargetError> {
        let mut selection = Self::default();
        for text in globs {
            let glob = Glob::new(text)?;
            match glob.literal() {
                Some(name) => drop(selection.names.insert(name.to_owned())),
                None => selection.globs.push(glob),
            }
        }
        Ok(selection)
    }

    fn holds(&self, id: &FleetPath) -> bool {
        [id.name(), id.as_str()].into_iter().any(|name| {
            self.names.contains(name) || self.globs.iter().any(|glob| glob.matches(name))
        })
    }
}

pub(crate) async fn answer(
    master: &Arc<Master>,
    operator: &Operator,
    branch: Option<FleetPath>,
    request: KeyRequest,
) -> anyhow::Result<()> {
    if let Some(branch) = branch {
        return pass_down(master, operator, &branch, request).await;
    }
    match request {
        KeyRequest::List {
            globs,
            with_public_keys,
            allow_stale,
            at,
        } => list(master, operator, &globs, with_public_keys, allow_stale, at).await,
        KeyRequest::Change {
            request,
            action,
            keys,
        } => change(master, operator, request, action, keys).await,
        KeyRequest::Rotate { request } => {
            commit(master, operator, request, Action::Rotate { from: None }).await
        }
        KeyRequest::Import { request, keys } => {
            let keys = import::checked(keys).await?;
            commit(master, operator, request, Action::Import { keys }).await
        }
        KeyRequest::PreviewImport { keys } => import::preview(master, operator, keys).await,
        KeyRequest::Log { globs, allow_stale } => log(master, operator, globs, allow_stale).await,
    }
}

async fn pass_down(
    master: &Arc<Master>,
    operator: &Operator,
    path: &FleetPath,
    request: KeyRequest,
) -> anyhow::Result<()> {
    let is_stale_read = matches!(
        request,
        KeyRequest::List {
            allow_stale: true,
            ..
        } | KeyRequest::Log {
            allow_stale: true,
            ..
        }
    );
    let is_change = matches!(
        request,
        KeyRequest::Change { .. } | KeyRequest::Rotate { .. } | KeyRequest::Import { .. }
    );
    require_current(master, is_stale_read).await?;
    let first = path
        .first_branch()
        .filter(|first| master.keys.read().accepted_since(first.as_str()).is_some());
    let first = first.with_context(|| {
        format!(
            "{} has no branch {}; `brine-cluster tree` shows them",
            master.cluster_name(),
            path.holder().trim_end_matches('/')
        )
    })?;

    let question = Question::Keys {
        branch: path.within(&first),
        who: master.name_for_branches(&operator.name),
        request,
    };
    let responses = match master.ask_branch(&first, &question).await? {
        Ok(responses) => responses,
        Err(AskError::Lost) if is_change => anyhow::bail!(
            "the link to the branch {} was lost, and the change may still take effect",
            first.name()
        ),
        Err(AskError::Failed(cause)) => anyhow::bail!("in the branch {}: {cause}", first.name()),
        Err(AskError::Lost | AskError::NoLink) => anyhow::bail!(
            "the branch {} is unreachable. Nothing was changed",
            first.name()
        ),
    };
    for response in responses {
        operator.tell(response).await?;
    }
    Ok(())
}

async fn list(
    master: &Arc<Master>,
    operator: &Operator,
    globs: &[String],
    with_public_keys: bool,
    allow_stale: bool,
    at: Option<Timestamp>,
) -> anyhow::Result<()> {
    let selection = Selection::new(globs)?;
    require_current(master, allow_stale).await?;
    let entry = |(id, key): (&FleetPath, &brine_ledger::Key)| KeyEntry {
        key: KeyRef {
            id: id.clone(),
            state: key.state,
            fingerprint: key.fingerprint,
        },
        public_key: with_public_keys.then(|| key.public.clone()),
    };
    let select = |ledger: &Ledger| {
        ledger
            .keys()
            .filter(|(id, _)| selection.holds(id))
            .map(entry)
            .collect()
    };
    let entries = match at {
        Some(time) => select(&master.ledger_at(time).await?),
        None => select(&master.keys.read()),
    };
    operator
        .tell(Response::ClusterKey(master.root.identity().public()))
        .await?;
    operator.tell_in_pages(entries, Response::Keys).await
}

async fn change(
    master: &Arc<Master>,
    operator: &Operator,
    request: RequestId,
    action: KeyAction,
    keys: Vec<KeyRef>,
) -> anyhow::Result<()> {
    anyhow::ensure!(
        keys.len() <= MAX_KEYS_PER_CHANGE,
        "one change names at most {MAX_KEYS_PER_CHANGE} keys"
    );
    commit(master, operator, request, Action::Change { action, keys }).await
}

async fn commit(
    master: &Master,
    operator: &Operator,
    request: RequestId,
    action: Action,
) -> anyhow::Result<()> {
    let receipt = match master.propose(request, &operator.name, action).await {
        Ok(receipt) => receipt,
        Err(ProposeError::NoQuorum) => anyhow::bail!(NO_QUORUM),
        Err(ProposeError::Unknown) => anyhow::bail!(
            "the quorum was lost while the change was under way, and it may still take effect. \
             Look with `brine-key -L` once `brine-cluster status` shows a leader"
        ),
    };
    let refused = receipt
        .refused
        .into_iter()
        .map(|(key, why)| (key, why.to_string()))
        .collect();
    operator
        .tell(Response::Changed {
            refused,
            rotated: receipt.rotated,
        })
        .await
}

async fn log(
    master: &Arc<Master>,
    operator: &Operator,
    globs: Option<Vec<String>>,
    allow_stale: bool,
) -> anyhow::Result<()> {
    let selection = globs.as_deref().map(Selection::new).transpose()?;
    require_current(master, allow_stale).await?;
    let (mut next, last) = (0, master.node.applied_index());
    while next <= last {
        let store = master.node.store().clone();
        let page = tokio::task::spawn_blocking(move || store.records(next..=last)).await??;
        next = page.last().map_or(last, |record| record.index) + 1;
        let mut lines = Vec::new();
        for stored in page {
            lines.extend(describe(
                stored.index,
                &codec::decode(&stored.bytes)?,
                selection.as_ref(),
            ));
        }
        operator.tell_in_pages(lines, Response::Log).await?;
    }
    Ok(())
}

fn describe(index: u64, record: &Record, selection: Option<&Selection>) -> Vec<LogLine> {
    let is_selected = |event: &Event| {
        event
            .minion()
            .is_some_and(|id| selection.is_some_and(|ids| ids.holds(id)))
    };
    if selection.is_some() && !record.events.iter().any(is_selected) {
        return Vec::new();
    }
    let shown = record
        .events
        .iter()
        .filter(|event| selection.is_none() || event.minion().is_none() || is_selected(event));
    let line = |event: &Event| LogLine {
        index,
        at: record.origin.at,
        event: event.name().to_owned(),
        minion: event.minion().cloned(),
        certname: event.certname().cloned(),
        fingerprint: event.fingerprint(),
        epoch: event.epoch(),
        who: record.origin.who.clone(),
        master: event.master().unwrap_or(&record.origin.master).to_owned(),
        level: None,
    };
    shown.map(line).collect()
}
