//! The repositories of dnf.

use std::path::{Path, PathBuf};

use brine_edits::repo;
use brine_protocol::{Map, Value};
use serde_json::json;

use super::files_in;
use crate::arguments::Parameter;
use crate::file::{read_whole, remove_any};
use crate::reply::{Answer, invalid};
use crate::states::Step;
use crate::text::plain;
use crate::{git, staged};

/// A repository has one of these.
const LOCATIONS: [&str; 3] = ["baseurl", "mirrorlist", "metalink"];

/// Returns the changes, which a dry run does not make.
pub(super) fn manage(
    step: &Step,
    folder: &Path,
    id: &str,
    mut options: Map<String, Value>,
) -> Answer<Map<String, Value>> {
    let is_given = |key: &&str| {
        options
            .get(*key)
            .is_some_and(|value| !spell(value).is_empty())
    };
    let locations = LOCATIONS.into_iter().filter(is_given).count();
    if locations > 1 {
        return Err(invalid("give only one of baseurl, mirrorlist and metalink"));
    }
    for key in LOCATIONS.into_iter().filter(|_| locations == 1) {
        options.entry(key).or_insert(Value::Null);
    }
    let (path, mut text) = match find(folder, id)? {
        Some(found) => found,
        None if locations == 0 => {
            return Err(invalid(
                "a new repository needs baseurl, mirrorlist or metalink",
            ));
        }
        None => {
            let path = folder.join(format!("{id}.repo"));
            let text = repo::set(&read(&path)?, id, "name", id)?;
            let text = options.iter().try_fold(text, |text, (key, value)| {
                repo::set(&text, id, key, &spell(value))
            })?;
            if !step.is_test() {
                let has_secret = options.keys().any(|key| key.contains("password"));
                let mode = if has_secret { 0o600 } else { 0o644 };
                staged::replace(&path, text.as_bytes(), Some(mode))?;
            }
            return Ok(Map::from_iter([("repo".into(), id.into())]));
        }
    };
    let present = repo::options(&text, id).unwrap_or_default();
    let mut changes = Map::new();
    for (key, value) in &options {
        let (old, new) = (present.get(key), spell(value));
        let usual = if key == "enabled" { "1" } else { "" };
        let current = old.map_or(usual, String::as_str);
        if current == new
            || value
                .as_bool()
                .is_some_and(|is_on| bool::from_value(current.into()) == Some(is_on))
        {
            continue;
        }
        text = repo::set(&text, id, key, &new)?;
        let show = |value: &String| match key.contains("password") {
            true => "<redacted>".to_owned(),
            false => git::shown(value),
        };
        let new = (!new.is_empty()).then(|| show(&new));
        changes.insert(key.clone(), json!({"old": old.map(show), "new": new}));
    }
    if !changes.is_empty() && !step.is_test() {
        staged::replace(&path, text.as_bytes(), None)?;
    }
    Ok(changes)
}

/// Returns whether it was there. A dry run leaves it.
pub(super) fn remove(step: &Step, folder: &Path, id: &str) -> Answer<bool> {
    let Some((path, text)) = find(folder, id)? else {
        return Ok(false);
    };
    match repo::remove(&text, id) {
        _ if step.is_test() => Ok(true),
        rest if repo::is_empty(&rest) => remove_any(&path),
        rest => staged::replace(&path, rest.as_bytes(), None).map(|()| true),
    }
}

fn find(folder: &Path, id: &str) -> Answer<Option<(PathBuf, String)>> {
    for path in files_in(folder, "repo")? {
        if repo::options(&String::from_utf8_lossy(&read_whole(&path)?), id).is_some() {
            return read(&path).map(|text| Some((path, text)));
        }
    }
    Ok(None)
}

fn read(path: &Path) -> Answer<String> {
    let bytes = brine_os::files::read(path)?.unwrap_or_default();
    Ok(String::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8", path.display()))?)
}

fn spell(value: &Value) -> String {
    repo::normalize(&match value {
        Value::Null => String::new(),
        Value::Bool(is_on) => u8::from(*is_on).to_string(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join("\n"),
        other => plain(other).into_owned(),
    })
}
