//! States of authorized keys.

use brine_edits::authorized_keys::{self, Key};
use brine_protocol::Map;
use indexmap::IndexMap;

use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::file::read_whole;
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::source::{Source, Verification};
use crate::ssh::{Authorized, Details, KeyFile, authorize, revoke};

pub(super) const MODULE: Module = Module {
    name: "ssh_auth",
    doc: "The keys with which a user may log in. A key is a whole line of `authorized_keys`, or only its\n\
          Base64 part; `enc`, `comment` and `options` fill in what it lacks. `source` is a file of keys,\n\
          whose options give way to `options`. `config` is as for [the functions of `ssh`](functions.md#ssh).",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Wanted {
        user: String,
        details: Details,
        #[default("")]
        source: String,
        #[default(".ssh/authorized_keys")]
        config: String,
        _fingerprint_hash_type: Option<String>,
    }
);

functions!(
    /// The key `name` is authorized, or else each key of `source`.
    fn present(step: Step, name: String, wanted: Wanted) -> Answer<Outcome> {
        let (name, keys) = wanted.subject(&step, name)?;
        let change = wanted.file()?.edit(step.is_test(), |content| {
            let mut changes = keys.iter().map(|key| authorize(content, key));
            changes.try_fold(None, |most, change| Answer::Ok(change?.max(most)))
        })?;
        let user = &wanted.user;
        let Some((label, verb)) = change.map(words) else {
            return Ok(Outcome::done(format!(
                "The authorized host key {name} is already present for user {user}"
            )));
        };
        Ok(match step.is_test() {
            true => Outcome::pending(format!("Key {name} for user {user} is set to be {verb}")),
            false => Outcome::done(format!(
                "The authorized host key {name} for user {user} was {verb}"
            ))
            .with(name, label),
        })
    }

    /// The key `name` is not authorized, or else no key of `source`.
    fn absent(step: Step, name: String, wanted: Wanted) -> Answer<Outcome> {
        let (name, keys) = wanted.subject(&step, name)?;
        let count = wanted.file()?.edit(step.is_test(), |content| {
            Ok(keys.iter().filter(|key| revoke(content, &key.key)).count())
        })?;
        let user = &wanted.user;
        Ok(match (count, step.is_test()) {
            (0, _) => Outcome::done("Key not present"),
            (_, true) => Outcome::pending(format!("Key {name} for user {user} is set for removal")),
            (_, false) => Outcome::done("Key removed").with(name, "Removed"),
        })
    }

    /// The keys of the list `ssh_keys` and of `source` are authorized, and no others.
    fn manage(step: Step, ssh_keys: Option<Vec<String>>, wanted: Wanted) -> Answer<Outcome> {
        // Taken for an empty list, a missing one would lock the user out.
        let given =
            ssh_keys.ok_or("`ssh_keys` is missing; to remove every key, give an empty list")?;
        let mut keys = wanted.sourced(&step)?;
        for text in given {
            let key = wanted.parse(&text)?;
            keys.insert(key.key.clone(), key);
        }
        let changes = wanted.file()?.edit(step.is_test(), |content| {
            let mut changes = Map::new();
            for Key { key, .. } in Vec::from_iter(authorized_keys::keys(content)) {
                if !keys.contains_key(&key) && revoke(content, &key) {
                    changes.insert(key, "Key removed".into());
                }
            }
            for (name, key) in &keys {
                if let Some((label, _)) = authorize(content, key)?.map(words) {
                    changes.insert(name.clone(), label.into());
                }
            }
            Ok(changes)
        })?;
        let subject = format!("The authorized keys of {}", wanted.user);
        Ok(if changes.is_empty() {
            Outcome::done(format!("{subject} are up to date"))
        } else if step.is_test() {
            let lines = changes
                .iter()
                .map(|(key, change)| format!("\n{key}: {change}"));
            Outcome::pending(format!(
                "{subject} are set to change:{}",
                String::from_iter(lines)
            ))
        } else {
            Outcome::done(format!("{subject} were updated")).with_all(changes)
        })
    }
);

/// For the changes, and for the comment.
fn words(change: Authorized) -> (&'static str, &'static str) {
    match change {
        Authorized::New => ("New", "added"),
        Authorized::Updated => ("Updated", "updated"),
    }
}

impl Wanted {
    fn file(&self) -> Answer<KeyFile> {
        KeyFile::of_user(&self.user, &self.config)
    }

    fn parse(&self, text: &str) -> Answer<Key> {
        let text = text.trim();
        let key = Key::parse(text).unwrap_or_else(|| {
            let (key, comment) = text.split_once([' ', '\t']).unwrap_or((text, ""));
            Key {
                key: key.to_owned(),
                comment: comment.trim().to_owned(),
                ..Key::default()
            }
        });
        self.details.completing(key)
    }

    /// By their Base64 part. Of two lines with the same key, the last counts.
    fn sourced(&self, step: &Step) -> Answer<IndexMap<String, Key>> {
        if self.source.is_empty() {
            return Ok(IndexMap::new());
        }
        let source = Source::new(&self.source);
        let content = read_whole(&source.fetch(&step.scoped, &Verification::none())?)?;
        let keys = IndexMap::from_iter(authorized_keys::keys(&content).map(|mut key| {
            if !self.details.options.is_empty() {
                key.options = self.details.options.join(",");
            }
            (key.key.clone(), key)
        }));
        match keys.is_empty() {
            true => Err(format!("No keys detected in {}", crate::http::shown(&self.source)).into()),
            false => Ok(keys),
        }
    }

    /// The keys that a state is about, and what its report calls them.
    fn subject(&self, step: &Step, name: String) -> Answer<(String, Vec<Key>)> {
        if self.source.is_empty() {
            let key = self.parse(&name)?;
            return Ok((key.key.clone(), vec![key]));
        }
        Ok((name, self.sourced(step)?.into_values().collect()))
    }
}
