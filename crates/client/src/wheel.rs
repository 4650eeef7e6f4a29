//! Salt's wheel. A branch's key is listed, and changed only with `brine-key --as-syndic`.

use std::collections::HashSet;

use brine_protocol::keys::KeyState::{self, Accepted, Denied, Pending, Rejected};
use brine_protocol::keys::{KeyAction, KeyRef};
use brine_protocol::operator::{KeyEntry, KeyRequest, MAX_KEYS_PER_CHANGE, Request};
use brine_protocol::view::ViewRequest;
use brine_protocol::{Call, Map, RequestId, Value};
use serde_json::json;

use crate::arguments::{self, BindError};
use crate::keys::{self, Include, KeyFilter};
use crate::runner::Runner;
use crate::{Connection, Error};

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

/// A change that is asked for again under the same `request` is made once.
pub async fn call(master: &Connection, call: &Call, request: RequestId) -> Result<Value, Error> {
    let mut call = call.clone();
    let branch = call
        .kwargs
        .shift_remove("branch")
        .map(|branch| format!("{}/", arguments::text(&branch).trim_matches('/')).parse());
    let branch = branch
        .transpose()
        .map_err(|cause| Error::Invalid(format!("branch: {cause}")))?;
    if let Some(value) =
        crate::enrol::call(crate::enrol::Enroller(master, branch.as_ref()), &call).await?
    {
        return Ok(value);
    }
    let (master, call) = (
        &branch.map_or_else(|| master.clone(), |branch| master.in_branch(branch)),
        &call,
    );
    let function = call.function.trim_end_matches("_dict");
    let by_dict = call.function.ends_with("_dict");
    let flag = |name, value| arguments::flag(name, value).map_err(Error::Invalid);
    let mut include = Include::default();
    let (action, wanted) = match (function, by_dict) {
        ("key.accept", _) => {
            let [wanted, rejected, denied] =
                bind(call, ["match", "include_rejected", "include_denied"])?;
            include.rejected = flag("include_rejected", rejected)?;
            include.denied = flag("include_denied", denied)?;
            (KeyAction::Accept, wanted)
        }
        ("key.reject", _) => {
            let [wanted, accepted, denied] =
                bind(call, ["match", "include_accepted", "include_denied"])?;
            include.accepted = flag("include_accepted", accepted)?;
            include.denied = flag("include_denied", denied)?;
            (KeyAction::Reject, wanted)
        }
        ("key.delete", _) => (KeyAction::Delete, bind(call, ["match"])?[0]),
        ("config.values", false) => {
            return master
                .view(bind(call, []).map(|[]| ViewRequest::Options)?)
                .await;
        }
        ("minions.connected", false) => {
            let call = &bind(call, []).map(|[]| Call::from_list("manage.alived", &[]))?;
            let connected = Runner {
                master,
                call,
                timeout: None,
                allow_stale: false,
            }
            .run()
            .await?;
            return connected
                .map(|output| output.value)
                .ok_or(Error::Unexpected);
        }
        ("key.list_all", false) => {
            bind(call, [])?;
            return list(master, "all").await;
        }
        ("key.list" | "key.name_match" | "key.finger" | "key.print" | "key.key_str", false) => {
            let wanted = bind(call, ["match"])?[0].ok_or_else(|| missing(call))?;
            return match function {
                "key.list" => list(master, wanted.as_str().unwrap_or_default()).await,
                _ => show(master, function, globs(wanted)?).await,
            };
        }
        _ => return Err(Error::not_available(call)),
    };
    let filter = KeyFilter::new(action, include);
    let mut keys = choose(master, wanted.ok_or_else(|| missing(call))?, by_dict).await?;
    keys.retain(|key| filter.admits(key) && !key.id.is_branch());
    change(master, request, action, keys).await
}

/// [`arguments::bind`], with the wheel's words for a mistake.
fn bind<'a, const N: usize>(
    call: &'a Call,
    names: [&'static str; N],
) -> Result<[Option<&'a Value>; N], Error> {
    arguments::bind(call, names).map_err(|BindError { function, names }| {
        Error::Invalid(format!("{function} takes, once each: {names:?}"))
    })
}

fn missing(call: &Call) -> Error {
    Error::Invalid(format!("{} needs `match`", call.function))
}

pub(crate) fn globs(wanted: &Value) -> Result<Vec<String>, Error> {
    let globs = match wanted {
        Value::String(text) => Some(text.split(',').map(|glob| glob.trim().to_owned()).collect()),
        Value::Number(number) => Some(vec![number.to_string()]),
        Value::Array(list) => list
            .iter()
            .map(|glob| Some(glob.as_str()?.to_owned()))
            .collect(),
        _ => None,
    };
    let globs: Vec<_> = globs.ok_or(Error::Invalid(
        "`match` is a glob, or a list of them".into(),
    ))?;
    check_globs(&globs).map(|()| globs)
}

/// A master would refuse a bad one too, but not as the caller's mistake.
pub fn check_globs(globs: &[String]) -> Result<(), Error> {
    let check = |glob: &String| brine_jobs::Glob::new(glob).map(drop);
    globs
        .iter()
        .try_for_each(check)
        .map_err(|error| Error::Invalid(error.to_string()))
}

async fn fetch(
    master: &Connection,
    globs: Vec<String>,
    with_public_keys: bool,
) -> Result<Vec<KeyEntry>, Error> {
    check_globs(&globs)?;
    let request = KeyRequest::List {
        globs,
        with_public_keys,
        allow_stale: false,
        at: None,
    };
    let request = Request::Keys {
        branch: master.branch().cloned(),
        request,
    };
    Ok(keys::list(master, &request).await?.entries)
}

pub async fn list(master: &Connection, which: &str) -> Result<Value, Error> {
    let is_meant =
        |starts: &[&str]| which == "all" || starts.iter().any(|start| which.starts_with(start));
    if !SECTIONS.iter().any(|(.., starts)| is_meant(starts)) {
        return Err(Error::Invalid(
            "`match` is all, accepted, unaccepted, rejected or denied".into(),
        ));
    }
    let entries = fetch(master, vec!["*".into()], false).await?;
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

pub async fn show(master: &Connection, function: &str, globs: Vec<String>) -> Result<Value, Error> {
    let entries = fetch(
        master,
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
async fn choose(master: &Connection, wanted: &Value, by_dict: bool) -> Result<Vec<KeyRef>, Error> {
    let keys = async |globs| {
        Ok::<_, Error>(
            fetch(master, globs, false)
                .await?
                .into_iter()
                .map(|entry| entry.key),
        )
    };
    if !by_dict {
        return keys(globs(wanted)?).await.map(Vec::from_iter);
    }
    let dict = wanted.as_object().ok_or(Error::Invalid(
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

/// Returns the keys under their new section. A delete returns none.
async fn change(
    master: &Connection,
    first: RequestId,
    action: KeyAction,
    keys: Vec<KeyRef>,
) -> Result<Value, Error> {
    // An empty change is sent too, so that the answer to a caller without the grant is a refusal.
    let chunks = keys
        .chunks(MAX_KEYS_PER_CHANGE)
        .chain(keys.is_empty().then_some(&[][..]));
    for (index, chunk) in chunks.enumerate() {
        let request = KeyRequest::Change {
            request: RequestId(
                u128::from_be_bytes(first.0)
                    .wrapping_add(index as u128)
                    .to_be_bytes(),
            ),
            action,
            keys: chunk.to_vec(),
        };
        let changed = keys::change(
            master,
            &Request::Keys {
                branch: master.branch().cloned(),
                request,
            },
        )
        .await;
        let refused = changed
            .map_err(|error| error.after_progress(index > 0))?
            .refused;
        if let Some((key, why)) = refused.first() {
            let error = Error::other(format!(
                "{} keys were left as they are, such as that of {}: {why}. Others may have changed",
                refused.len(),
                key.id
            ));
            return Err(error.after_progress(index > 0 || refused.len() < chunk.len()));
        }
    }
    let state = match action {
        KeyAction::Accept => Accepted,
        KeyAction::Reject => Rejected,
        KeyAction::Delete => return Ok(json!({})),
    };
    Ok(by_section(keys.iter().map(|key| (state, key))))
}
