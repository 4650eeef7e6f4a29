//! The sources of apt.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brine_edits::apt::{self, Entry};
use brine_os::files;
use brine_protocol::{Map, Value};
use serde_json::json;

use super::files_in;
use super::key::{self, Key};
use crate::archive::Items;
use crate::arguments::parameters;
use crate::file::{read_whole, remove_any};
use crate::function::wait;
use crate::reply::{Answer, invalid, lacking};
use crate::states::Step;
use crate::tool::Tool;
use crate::{http, staged};

const MAIN_LIST: &str = "/etc/apt/sources.list";
const FOLDER: &str = "/etc/apt/sources.list.d";

parameters!(
    pub(super) struct Wanted {
        #[keyword]
        ppa: Option<String>,
        #[keyword]
        file: Option<PathBuf>,
        #[keyword]
        clean_file: bool,
        #[keyword]
        dist: Option<String>,
        #[keyword]
        comps: Items,
        #[keyword]
        architectures: Items,
        #[keyword]
        signedby: Option<String>,
        #[keyword]
        comments: Vec<String>,
        key: Key,
    }
);

impl Wanted {
    fn entry(&self, line: &str, is_enabled: bool) -> Answer<Entry> {
        let mut entry = Entry::parse(line)?;
        entry.is_enabled &= is_enabled;
        entry.suite = self.dist.clone().unwrap_or(entry.suite);
        if !self.comps.0.is_empty() {
            entry.components.clone_from(&self.comps.0);
        }
        if !self.architectures.0.is_empty() {
            entry.set_option("arch", &self.architectures.0.join(","));
        }
        if let Some(path) = &self.signedby {
            entry.set_option("signed-by", path);
        }
        if !self.comments.is_empty() {
            entry.comment = self.comments.join(" ").trim().into();
        }
        entry.check()?;
        Ok(entry)
    }
}

/// A file of one-line sources. One that does not exist is empty.
struct List {
    path: PathBuf,
    content: Vec<u8>,
}

/// `named` comes first, and then the others that apt reads.
fn lists(named: Option<&Path>) -> Answer<Vec<List>> {
    let mut paths = files_in(FOLDER.as_ref(), "list")?;
    paths.insert(0, MAIN_LIST.into());
    if let Some(named) = named {
        if named.extension() == Some("sources".as_ref()) {
            return Err(lacking("the editing of .sources files"));
        } else if !named.is_absolute() {
            return Err(invalid("'file' must be an absolute path"));
        }
        paths.retain(|path| path != named);
        paths.insert(0, named.into());
    }
    let read = |path: PathBuf| {
        let content = files::read(&path)?.unwrap_or_default();
        Ok(List { path, content })
    };
    paths.into_iter().map(read).collect()
}

/// The enabled sources of the `.sources` files.
fn stanzas() -> Answer<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in files_in(FOLDER.as_ref(), "sources")? {
        entries.extend(apt::deb822_entries(&read_whole(&path)?));
    }
    entries.retain(|entry| entry.is_enabled);
    Ok(entries)
}

/// Returns the changes, which a dry run does not make.
pub(super) fn manage(
    step: &Step,
    name: &str,
    is_enabled: bool,
    wanted: &Wanted,
) -> Answer<Map<String, Value>> {
    let added = |name: String| Map::from_iter([("repo".into(), name.into())]);
    if let Some(ppa) = wanted.ppa.as_deref().or(name.strip_prefix("ppa:")) {
        if !is_enabled {
            return Err(lacking("the disabling of a PPA"));
        }
        return Ok(set_ppa(step, ppa, true)?.map(added).unwrap_or_default());
    }
    let mut new = wanted.entry(name, is_enabled)?;
    let mut lists = lists(wanted.file.as_deref())?;
    if wanted.clean_file {
        wanted
            .file
            .as_ref()
            .ok_or_else(|| invalid("'clean_file' needs 'file'"))?;
        lists.truncate(1);
    }
    let found = lists.iter().flat_map(|list| {
        let entries = apt::entries(&list.content).into_iter();
        entries
            .filter(|old| old.overlaps(&new))
            .map(move |old| (list, old))
    });
    // An enabled source is preferred, as a disabled twin of it has no effect.
    let found = found.min_by_key(|(_, old)| (!old.is_enabled, !old.is_like(&new)));
    if !wanted.clean_file && !found.as_ref().is_some_and(|(_, old)| old.is_enabled) {
        let is_covered = |old: &Entry| {
            new.components
                .iter()
                .all(|name| old.components.contains(name))
        };
        match stanzas()?.iter().find(|old| old.overlaps(&new)) {
            Some(old) if new.is_enabled && is_covered(old) => return Ok(Map::new()),
            Some(_) => return Err(lacking("the editing of .sources files")),
            None => {}
        }
    }
    let (list, mut content, mut changes) = match found {
        None => {
            let content = apt::append(&lists[0].content, &new);
            (&lists[0], content, added(shown(name)))
        }
        Some((list, old)) => {
            if new.comment.is_empty() {
                new.comment.clone_from(&old.comment);
            }
            let content = apt::edit(&list.content, |entry| {
                Some(if *entry == old { &new } else { entry }.clone())
            });
            (list, content, differences(&old, &new))
        }
    };
    if wanted.clean_file {
        let others = apt::entries(&content).into_iter();
        if changes.is_empty()
            && others.filter(|entry| entry.is_enabled).count() > new.is_enabled.into()
        {
            changes = added(shown(name));
        }
        content = apt::append(b"", &new);
    }
    let key_file = wanted.key.file(&new)?;
    if let Some(path) = &key_file {
        // Salt keeps a key without `signed-by` elsewhere, so its missing file is no reason to act.
        let is_missing = new.option("signed-by").is_some() && !path.exists();
        if (is_missing || !changes.is_empty()) && !step.is_test() {
            wanted.key.install(step, path)?;
        }
        if is_missing && changes.is_empty() {
            return Ok(Map::from_iter([(
                "key".into(),
                path.to_string_lossy().into(),
            )]));
        }
    }
    if !changes.is_empty() && !step.is_test() {
        staged::replace(&list.path, &content, Some(0o644))?;
    }
    Ok(changes)
}

fn differences(old: &Entry, new: &Entry) -> Map<String, Value> {
    if old.is_like(new) && old.comment == new.comment {
        return Map::new();
    }
    let fields = |entry: &Entry| {
        let architectures = entry
            .option("arch")
            .into_iter()
            .flat_map(|list| list.split(','));
        [
            ("comps", json!(entry.components)),
            ("disabled", json!(!entry.is_enabled)),
            ("line", json!(shown(&entry.to_string()))),
            ("architectures", architectures.collect()),
            ("signedby", json!(entry.option("signed-by").unwrap_or(""))),
        ]
    };
    let pairs = fields(old).into_iter().zip(fields(new));
    pairs
        .filter(|(old, new)| old != new)
        .map(|((name, old), (_, new))| (name.into(), json!({"old": old, "new": new})))
        .collect()
}

/// A line without the login in its URI.
fn shown(line: &str) -> String {
    Vec::from_iter(line.split(' ').map(http::shown)).join(" ")
}

/// Returns its name if it was there, and whether a key of `key_ids` went with it. A dry run leaves it.
pub(super) fn remove(
    step: &Step,
    name: &str,
    ppa: Option<&str>,
    file: Option<&Path>,
    key_ids: &[String],
) -> Answer<Option<(String, bool)>> {
    if let Some(ppa) = ppa.or(name.strip_prefix("ppa:")) {
        return Ok(set_ppa(step, ppa, false)?.map(|name| (name, false)));
    }
    let unwanted = Entry::parse(name)?;
    if stanzas()?.iter().any(|entry| entry.overlaps(&unwanted)) {
        return Err(lacking("the editing of .sources files"));
    }
    let (mut edited, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for List { path, content } in lists(file)? {
        let rest = apt::edit(&content, |entry| {
            let mut entry = entry.clone();
            if !entry.overlaps(&unwanted) || entry.option("arch") != unwanted.option("arch") {
                return Some(entry);
            }
            entry
                .components
                .retain(|name| !unwanted.components.contains(name));
            (!entry.components.is_empty()).then_some(entry)
        });
        before.extend(apt::entries(&content));
        after.extend(apt::entries(&rest));
        if rest != content {
            edited.push((path, rest));
        }
    }
    if edited.is_empty() {
        return Ok(None);
    }
    let keys = unused_keys(step, &before, &after, key_ids)?;
    if !step.is_test() {
        for (path, rest) in edited {
            if apt::entries(&rest).is_empty() && path != Path::new(MAIN_LIST) {
                remove_any(&path)?;
            } else {
                staged::replace(&path, &rest, None)?;
            }
        }
        for path in &keys {
            remove_any(path.as_ref())?;
        }
    }
    Ok(Some((shown(name), !keys.is_empty())))
}

/// The files with only the keys `ids` that a source of `before` uses, and none that remains.
fn unused_keys(
    step: &Step,
    before: &[Entry],
    after: &[Entry],
    ids: &[String],
) -> Answer<Vec<String>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut uses = String::from_iter(after.iter().map(key::place));
    for path in files_in(FOLDER.as_ref(), "sources")? {
        uses += &String::from_utf8_lossy(&read_whole(&path)?);
    }
    let mut unused = Vec::new();
    for path in BTreeSet::from_iter(before.iter().map(key::place)) {
        if !uses.contains(&path) && key::holds_only(step, path.as_ref(), ids)? {
            unused.push(path);
        }
    }
    Ok(unused)
}

/// Adds or removes a PPA, and returns its name if that is a change.
fn set_ppa(step: &Step, ppa: &str, is_wanted: bool) -> Answer<Option<String>> {
    let ppa = ppa.trim_start_matches("ppa:");
    let ppa = format!("{ppa}{}", if ppa.contains('/') { "" } else { "/ppa" });
    let mut entries = stanzas()?;
    entries.extend(
        lists(None)?
            .iter()
            .flat_map(|list| apt::entries(&list.content)),
    );
    let places = ["launchpad", "launchpadcontent"].map(|host| format!("://ppa.{host}.net/{ppa}/"));
    let is_it =
        |entry: &Entry| entry.is_enabled && places.iter().any(|place| entry.uri.contains(place));
    if entries.iter().any(is_it) == is_wanted {
        return Ok(None);
    }
    let name = format!("ppa:{ppa}");
    if !step.is_test() {
        let tool = Tool::new(step, "add-apt-repository")
            .map_err(|_| lacking("PPAs on a host without add-apt-repository"))?;
        let tool = tool.args(["--yes", "--no-update"]);
        wait(
            tool.args((!is_wanted).then_some("--remove"))
                .args([&name])
                .output(),
        )?;
    }
    Ok(Some(name))
}
