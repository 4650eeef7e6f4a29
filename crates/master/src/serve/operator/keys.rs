//! Listing keys, changing them, and the ledger's log.

use std::collections::HashSet;

use anyhow::Context;
use brine_jobflow::jobs::Publisher;
use brine_jobflow::links::{AskError, name_for_branches};
use brine_jobs::{Glob, TargetError};
use brine_ledger::{Action, Ledger};
use brine_protocol::branch::Question;
use brine_protocol::keys::{KeyAction, KeyRef};
use brine_protocol::operator::{KeyEntry, KeyRequest, MAX_KEYS_PER_CHANGE, Response};
use brine_protocol::{Failure, FailureKind, FleetPath, RequestId, Timestamp};
use brine_raft::ProposeError;

use super::key_log;
use super::{Operator, import};
use crate::cluster::ClusterView;
use crate::cluster::CommitError;
use crate::serve::Master;

/// The ids that match any of some globs. A long comma list of plain names costs no more than one.
#[derive(Default)]
pub(super) struct Selection {
    names: HashSet<String>,
    globs: Vec<Glob>,
}

impl Selection {
    pub(super) fn new(globs: &[String]) -> Result<Self, TargetError> {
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

    pub(super) fn holds(&self, id: &FleetPath) -> bool {
        [id.name(), id.as_str()].into_iter().any(|name| {
            self.names.contains(name) || self.globs.iter().any(|glob| glob.matches(name))
        })
    }
}

pub(crate) async fn answer(
    master: &Master,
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
        KeyRequest::PreviewImport { keys } => {
            import::preview(&master.cluster, operator, keys).await
        }
        KeyRequest::Enrol(request) => {
            super::enrol::answer(&master.cluster, operator, request).await
        }
        KeyRequest::Log { globs, allow_stale } => {
            key_log::whole(master, operator, globs, allow_stale).await
        }
        KeyRequest::LatestLog { before, commands } => {
            key_log::latest(master, operator, before, commands).await
        }
    }
}

async fn pass_down(
    master: &Master,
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
        KeyRequest::Change { .. }
            | KeyRequest::Rotate { .. }
            | KeyRequest::Import { .. }
            | KeyRequest::Enrol(_)
    );
    master.cluster.require_current(is_stale_read).await?;
    let first = path.first_branch().filter(|first| {
        master
            .cluster
            .read()
            .accepted_since(first.as_str())
            .is_some()
    });
    let first = first.with_context(|| {
        format!(
            "{} has no branch {}; `brine-cluster tree` shows them",
            master.cluster.cluster_name(),
            path.holder().trim_end_matches('/')
        )
    })?;

    if is_change {
        tracing::warn!(
            "{} asks the branch {} to change keys",
            operator.name.escape_debug(),
            path.as_str()
        );
    }
    let question = Question::Keys {
        branch: path.within(&first),
        who: name_for_branches(&*master.cluster, &operator.principal.name()),
        request,
    };
    let answer = master.branches.ask(&first, &question).await?;
    let name = first.name();
    let responses = answer.map_err(|error| match error {
        AskError::Lost if is_change => FailureKind::OutcomeUnknown.because(format!(
            "the link to the branch {name} was lost, and the change may still take effect"
        )),
        AskError::Error(failure) => failure
            .kind
            .because(format!("in the branch {name}: {failure}")),
        AskError::Failed(cause) => {
            FailureKind::Other.because(format!("in the branch {name}: {cause}"))
        }
        AskError::Lost | AskError::NoLink => FailureKind::NoQuorum.because(format!(
            "the branch {name} is unreachable. Nothing was changed"
        )),
    })?;
    for response in responses {
        operator.tell(response).await?;
    }
    Ok(())
}

async fn list(
    master: &Master,
    operator: &Operator,
    globs: &[String],
    with_public_keys: bool,
    allow_stale: bool,
    at: Option<Timestamp>,
) -> anyhow::Result<()> {
    let selection = Selection::new(globs)?;
    master.cluster.require_current(allow_stale).await?;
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
            .take_while(|_| !globs.is_empty())
            .filter(|(id, _)| selection.holds(id))
            .map(entry)
            .collect()
    };
    let entries = match at {
        Some(time) => select(&master.cluster.ledger_at(time).await?),
        None => select(&master.cluster.read()),
    };
    operator
        .tell(Response::ClusterKey(master.cluster.root.identity()))
        .await?;
    operator.tell_in_pages(entries, Response::Keys).await
}

async fn change(
    master: &Master,
    operator: &Operator,
    request: RequestId,
    action: KeyAction,
    keys: Vec<KeyRef>,
) -> anyhow::Result<()> {
    anyhow::ensure!(
        keys.len() <= MAX_KEYS_PER_CHANGE,
        FailureKind::Limit.because(format!(
            "one change names at most {MAX_KEYS_PER_CHANGE} keys"
        ))
    );
    commit(master, operator, request, Action::Change { action, keys }).await
}

async fn commit(
    master: &Master,
    operator: &Operator,
    request: RequestId,
    action: Action,
) -> anyhow::Result<()> {
    let committed = master
        .cluster
        .propose(request, &operator.name, action)
        .await;
    let receipt = committed.map_err(|error| match error {
        CommitError::Raft(ProposeError::NoQuorum) => Failure::no_quorum(),
        CommitError::Raft(ProposeError::Unknown) => FailureKind::OutcomeUnknown.because(
            "the quorum was lost while the change was under way, and it may still take effect. \
             Look with `brine-key -L` once `brine-cluster status` shows a leader",
        ),
        CommitError::AboveLevel(failure) => failure,
    })?;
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
