//! Salt's `key` wheel. A branch's key is listed, and changed only with `brine-key --as-syndic`.

use std::collections::HashSet;

use brine_cli::client::{Client, Error};
use brine_protocol::keys::KeyState::{self, Accepted, Denied, Pending, Rejected};
use brine_protocol::keys::{KeyAction, KeyRef};
use brine_protocol::operator::{KeyEntry, KeyRequest, MAX_KEYS_PER_CHANGE, Request, Response};
use brine_protocol::{Call, Map, RequestId, Value};
use serde_json::json;

use crate::lowstate;

const SECTIONS: [(KeyState, &str, &[&str]); 4] = [
    (Pending, "minions_pre", &["pre", "un"]),
    (Rejected, "minions_rejected", &["rej"]),
    (Accepted, "minions", &["acc"]),
    (Denied, "minions_denied", &["den"]),
];

fn section(state: KeyState) -> &'static str {
    let found = SECTIONS.iter().find(|(of, ..)| *of == state);
    found.map_or("", |(_, name, _)| name)
}

pub(crate) async fn call(client: &Client, call: &Call) -> Result<Value, Error> {
    let (function, by_dict) = (
        call.function.trim_end_matches("_dict"),
        call.function.ends_with("_dict"),
    );
    let (action, flags): (_, &[_]) = match (function, by_dict) {
        ("key.accept", _) => (
            KeyAction::Accept,
            &[("include_rejected", Rejected), ("include_denied", Denied)],
        ),
        ("key.reject", _) => (
            KeyAction::Reject,
            &[("include_accepted", Accepted), ("include_denied", Denied)],
        ),
        ("key.delete", _) => (KeyAction::Delete, &[]),
        ("key.list_all", false) => return bind(call, &[]).map(|_| list(client, "all"))?.await,
        ("key.list" | "key.name_match" | "key.finger" | "key.print" | "key.key_str", false) => {
            let wanted = bind(call, &["match"])?[0].ok_or_else(|| missing(call))?;
            return match function {
                "key.list" => list(client, wanted.as_str().unwrap_or_default()).await,
                _ => show(client, function, globs(wanted)?).await,
            };
        }
        _ => {
            return Err(Error::Malformed(format!(
                "'{}' is not available.",
                call.function
            )));
        }
    };
    let names: Vec<_> = ["match"]
        .into_iter()
        .chain(flags.iter().map(|(name, _)| *name))
        .collect();
    let given = bind(call, &names)?;
    let mut states = match action {
        KeyAction::Delete => vec![Pending, Rejected, Accepted, Denied],
        _ => vec![Pending],
    };
    for ((name, state), value) in flags.iter().zip(&given[1..]) {
        states.extend(
            lowstate::flag(name, *value)
                .map_err(Error::Malformed)?
                .then_some(*state),
        );
    }
    let mut keys = choose(client, given[0].ok_or_else(|| missing(call))?, by_dict).await?;
    keys.retain(|key| states.contains(&key.state) && !key.id.is_branch());
    change(client, action, keys).await
}

fn missing(call: &Call) -> Error {
    Error::Malformed(format!("{} needs `match`", call.function))
}

/// The arguments in the order of `names`, whether they were given by place or by name.
fn bind<'a>(call: &'a Call, names: &[&str]) -> Result<Vec<Option<&'a Value>>, Error> {
    let is_free = |name: &String| {
        names
            .iter()
            .skip(call.args.len())
            .any(|known| known == name)
    };
    if call.args.len() > names.len() || !call.kwargs.keys().all(is_free) {
        return Err(Error::Malformed(format!(
            "{} takes, once each: {names:?}",
            call.function
        )));
    }
    let value = |(place, name): (usize, &&str)| call.args.get(place).or(call.kwargs.get(*name));
    Ok(names.iter().enumerate().map(value).collect())
}

fn globs(wanted: &Value) -> Result<Vec<String>, Error> {
    let globs = match wanted {
        Value::String(text) => Some(text.split(',').map(|glob| glob.trim().to_owned()).collect()),
        Value::Number(number) => Some(vec![number.to_string()]),
        Value::Array(list) => list
            .iter()
            .map(|glob| Some(glob.as_str()?.to_owned()))
            .collect(),
        _ => None,
    };
    let globs: Vec<_> = globs.ok_or(Error::Malformed(
        "`match` is a glob, or a list of them".into(),
    ))?;
    for glob in &globs {
        brine_jobs::Glob::new(glob).map_err(|error| Error::Malformed(error.to_string()))?;
    }
    Ok(globs)
}

async fn fetch(
    client: &Client,
    globs: Vec<String>,
    with_public_keys: bool,
) -> Result<Vec<KeyEntry>, Error> {
    let request = KeyRequest::List {
        globs,
        with_public_keys,
        allow_stale: false,
        at: None,
    };
    let pages = client
        .ask(Request::Keys {
            branch: None,
            request,
        })
        .await?;
    let entries = pages.into_iter().flat_map(|page| match page {
        Response::Keys(entries) => entries,
        _ => Vec::new(),
    });
    Ok(entries.collect())
}

pub(crate) async fn list(client: &Client, which: &str) -> Result<Value, Error> {
    let is_meant =
        |starts: &[&str]| which == "all" || starts.iter().any(|start| which.starts_with(start));
    if !SECTIONS.iter().any(|(.., starts)| is_meant(starts)) {
        return Err(Error::Malformed(
            "`match` is all, accepted, unaccepted, rejected or denied".into(),
        ));
    }
    let entries = fetch(client, vec!["*".into()], false).await?;
    let ids = |state| {
        let keys = entries
            .iter()
            .map(|entry| &entry.key)
            .filter(|key| key.state == state);
        Value::from_iter(keys.map(|key| key.id.as_str()))
    };
    let sections = SECTIONS.iter().filter(|(.., starts)| is_meant(starts));
    Ok(sections
        .map(|(state, name, _)| (*name, ids(*state)))
        .collect())
}

pub(crate) async fn show(
    client: &Client,
    function: &str,
    globs: Vec<String>,
) -> Result<Value, Error> {
    let entries = fetch(
        client,
        globs,
        matches!(function, "key.print" | "key.key_str"),
    )
    .await?;
    if function == "key.name_match" {
        return Ok(by_section(
            entries.iter().map(|entry| (entry.key.state, &entry.key)),
        ));
    }
    let mut sections = json!({});
    for KeyEntry { key, public_key } in entries {
        let detail = public_key.map_or(key.fingerprint.to_string(), |key| key.to_pem());
        sections[section(key.state)][key.id.as_str()] = detail.into();
    }
    Ok(sections)
}

fn by_section<'a>(keys: impl Iterator<Item = (KeyState, &'a KeyRef)>) -> Value {
    let mut sections = Map::new();
    for (state, key) in keys {
        let ids = sections
            .entry(section(state))
            .or_insert(json!([]))
            .as_array_mut();
        ids.into_iter().for_each(|ids| ids.push(json!(key.id)));
    }
    sections.into()
}

/// A dict names exact ids under their sections, as a listing has them.
async fn choose(client: &Client, wanted: &Value, by_dict: bool) -> Result<Vec<KeyRef>, Error> {
    let keys = async |globs| {
        Ok(fetch(client, globs, false)
            .await?
            .into_iter()
            .map(|entry| entry.key))
    };
    if !by_dict {
        return keys(globs(wanted)?).await.map(Vec::from_iter);
    }
    let dict = wanted.as_object().ok_or(Error::Malformed(
        "`match` maps sections to lists of ids".into(),
    ))?;
    let mut named = HashSet::new();
    for (section, ids) in dict {
        named.extend(globs(ids)?.into_iter().map(|id| (section.as_str(), id)));
    }
    let found = keys(named.iter().map(|(_, id)| id.clone()).collect()).await?;
    Ok(found
        .filter(|key| named.contains(&(section(key.state), key.id.to_string())))
        .collect())
}

/// Gives the keys where they stand now, which for a delete is nowhere.
async fn change(client: &Client, action: KeyAction, keys: Vec<KeyRef>) -> Result<Value, Error> {
    // An empty change is sent too, so that the answer to a caller without the grant is a refusal.
    for chunk in keys
        .chunks(MAX_KEYS_PER_CHANGE)
        .chain(keys.is_empty().then_some(&[][..]))
    {
        let request = KeyRequest::Change {
            request: RequestId::random(),
            action,
            keys: chunk.to_vec(),
        };
        if let [Response::Changed { refused, .. }] = &client
            .ask(Request::Keys {
                branch: None,
                request,
            })
            .await?[..]
            && let Some((key, why)) = refused.first()
        {
            return Err(Error::Failed(format!(
                "{} keys were left as they are, such as that of {}: {why}. Others may have changed",
                refused.len(),
                key.id
            )));
        }
    }
    let state = match action {
        KeyAction::Accept => Accepted,
        KeyAction::Reject => Rejected,
        KeyAction::Delete => return Ok(json!({})),
    };
    Ok(by_section(keys.iter().map(|key| (state, key))))
}
