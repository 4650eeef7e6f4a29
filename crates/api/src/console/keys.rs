//! Keys, the ledger's timeline, and join tokens, in any cluster.

use std::collections::BTreeMap;

use brine_client::{Connection, Error, keys, wheel};
use brine_http::Body;
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::operator::{KeyRequest, LogLine, MAX_KEYS_PER_CHANGE, Request};
use brine_protocol::{Call, FleetPath, LogIndex, Map, RequestId, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, ROWS, Refusal, User, read_branch};

/// The most clusters that one list is for.
const MAX_CLUSTERS: usize = 256;

/// The most ids that the timeline names for one command.
const MAX_NAMED: usize = 8;

/// A key as the page shows it. A change names it so, and is refused if it is no longer so.
#[derive(Serialize, Deserialize)]
struct Key {
    branch: String,
    id: FleetPath,
    state: KeyState,
    fingerprint: String,
}

#[derive(Deserialize)]
struct Search {
    /// Their paths, with commas between them, which no id has.
    #[serde(default)]
    branches: String,
    state: KeyState,
    glob: Option<String>,
    #[serde(default)]
    skip: usize,
    /// As many as one change can take, in place of a page.
    #[serde(default)]
    all: bool,
}

pub(super) async fn list(user: User) -> Answer {
    let (search, master) = (user.query::<Search>()?, user.master("wheel")?);
    wheel::check_globs(search.glob.as_slice())?;
    let (mut found, mut troubles) = (Vec::new(), Vec::new());
    let branches = Vec::from_iter(search.branches.split(',').take(MAX_CLUSTERS));
    for &branch in &branches {
        let request = KeyRequest::List {
            globs: vec![search.glob.clone().unwrap_or("*".into())],
            with_public_keys: false,
            allow_stale: false,
            at: None,
        };
        match keys::list(
            master,
            &Request::Keys {
                branch: read_branch(branch)?,
                request,
            },
        )
        .await
        {
            Ok(listed) => found.extend(
                listed
                    .entries
                    .into_iter()
                    .filter(|entry| entry.key.state == search.state)
                    .map(|entry| (branch, entry.key)),
            ),
            Err(error) if branches.len() > 1 => troubles.push(error.full_message()),
            Err(error) => return Err(error.into()),
        }
    }
    let total = found.len();
    let page = found.into_iter().skip(search.skip).take(if search.all {
        MAX_KEYS_PER_CHANGE
    } else {
        ROWS
    });
    let row = |(
        branch,
        KeyRef {
            id,
            state,
            fingerprint,
        },
    ): (&str, _)| Key {
        branch: branch.into(),
        id,
        state,
        fingerprint: fingerprint.to_string(),
    };
    Ok(json!({"total": total, "rows": Vec::from_iter(page.map(row)), "troubles": troubles}).into())
}

#[derive(Deserialize)]
struct Change {
    action: KeyAction,
    keys: Vec<Key>,
}

pub(super) async fn change(user: User, body: Body) -> Answer {
    let (Change { action, keys }, master) = (user.read(body).await?, user.master("wheel")?.clone());
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    for Key {
        branch,
        id,
        state,
        fingerprint,
    } in keys
    {
        let fingerprint = fingerprint.parse().map_err(Refusal::invalid)?;
        by_cluster
            .entry(read_branch(&branch)?)
            .or_default()
            .push(KeyRef {
                id,
                state,
                fingerprint,
            });
    }
    let work = async move { change_each(&master, action, by_cluster).await };
    Ok(user
        .api()
        .see_through(user.0.user.clone(), work)
        .await??
        .into())
}

async fn change_each(
    master: &Connection,
    action: KeyAction,
    by_cluster: BTreeMap<Option<FleetPath>, Vec<KeyRef>>,
) -> Result<Value, Error> {
    let (mut changed, mut refused) = (0, Vec::new());
    for (branch, keys) in by_cluster {
        let (named, request) = (
            keys.len(),
            KeyRequest::Change {
                request: RequestId::random(),
                action,
                keys,
            },
        );
        let done = keys::change(master, &Request::Keys { branch, request })
            .await
            .map_err(|error| match changed {
                0 => error,
                _ => error
                    .and(&format!("{changed} keys of other clusters were changed."))
                    .after_progress(true),
            })?;
        changed += named.saturating_sub(done.refused.len());
        refused.extend(
            done.refused
                .into_iter()
                .map(|(key, why)| format!("{}: {why}", key.id)),
        );
    }
    Ok(json!({"changed": changed, "refused": refused}))
}

#[derive(Deserialize)]
struct Timeline {
    #[serde(default)]
    branch: String,
    before: Option<LogIndex>,
    /// Only this minion's events, and all of them.
    id: Option<String>,
}

pub(super) async fn ledger(user: User) -> Answer {
    let Timeline { branch, before, id } = user.query()?;
    let request = match &id {
        Some(id) => KeyRequest::Log {
            globs: Some(vec![glob::Pattern::escape(id)]),
            allow_stale: false,
        },
        None => KeyRequest::LatestLog {
            before,
            commands: ROWS,
        },
    };
    let lines = keys::log(
        user.master("wheel")?,
        &Request::Keys {
            branch: read_branch(&branch)?,
            request,
        },
    )
    .await?;
    let mut commands = Vec::from_iter(lines.chunk_by(|a, b| a.index == b.index));
    commands.sort_by_key(|lines| std::cmp::Reverse(lines[0].index));
    let next = commands
        .get(ROWS - 1)
        .filter(|_| id.is_none())
        .map(|lines| lines[0].index);
    Ok(json!({"rows": Value::from_iter(commands.into_iter().map(describe)), "next": next}).into())
}

/// The events of one command, of which there is at least one.
fn describe(lines: &[LogLine]) -> Value {
    let mut kinds = indexmap::IndexMap::<&str, Vec<&LogLine>>::new();
    lines
        .iter()
        .for_each(|line| kinds.entry(&line.event).or_default().push(line));
    let kind = |(event, lines): (&str, Vec<&LogLine>)| {
        let names = lines.iter().filter_map(|line| {
            line.minion
                .as_ref()
                .map(|id| id.as_str())
                .or(line.certname.as_ref().map(|name| name.as_str()))
        });
        json!({
            "event": event,
            "count": lines.len(),
            "names": Value::from_iter(names.take(MAX_NAMED)),
            "fingerprint": lines[0].fingerprint.filter(|_| lines.len() == 1).map(|one| one.to_string()),
            "epoch": lines[0].epoch.map(|epoch| epoch.0),
            "level": lines[0].level,
        })
    };
    let LogLine {
        index,
        at,
        who,
        master,
        ..
    } = &lines[0];
    json!({"index": index, "at": at.to_string(), "who": who, "master": master, "events": Value::from_iter(kinds.into_iter().map(kind))})
}

/// An empty field is one that the form has left alone.
async fn on_wheel(user: &User, function: &str, mut kwargs: Map<String, Value>) -> Answer {
    kwargs.retain(|_, value| value != "");
    let call = Call {
        function: function.into(),
        args: Vec::new(),
        kwargs,
    };
    Ok(
        wheel::call(user.master("wheel")?, &call, RequestId::random())
            .await?
            .into(),
    )
}

pub(super) async fn tokens(user: User) -> Answer {
    on_wheel(&user, "key.list_tokens", user.query()?).await
}

pub(super) async fn new_token(user: User, body: Body) -> Answer {
    on_wheel(&user, "key.new_token", user.read(body).await?).await
}

pub(super) async fn revoke_token(user: User, body: Body) -> Answer {
    on_wheel(&user, "key.revoke_token", user.read(body).await?).await
}
