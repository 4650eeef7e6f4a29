//! Reads and sets grains.

mod core;
mod file;
mod hardware;
mod lookup;
mod network;
mod os;
mod store;
mod system;
mod tree;

use brine_protocol::{Map, Value};
use serde_json::json;

pub(crate) use self::store::Store;
use self::tree::Key;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply};
use crate::text::plain;

pub(crate) const MODULE: Module = Module {
    name: "grains",
    doc: include_str!("grains/manual.md").trim_ascii_end(),
    functions: &[FUNCTIONS],
    added: &[lookup::FUNCTIONS],
};

type Grains = Map<String, Value>;

functions!(
    /// Returns every grain. `sanitize` hides the host's names, and the end of its serial number.
    #[read_only]
    fn items(job: Job, sanitize: bool) -> Answer<Reply> {
        Ok(shown(Grains::clone(&job.visible_grains()), sanitize))
    }

    /// Returns the names of all grains.
    #[read_only]
    fn ls(job: Job) -> Answer<Vec<String>> {
        Ok(job.visible_grains().keys().cloned().collect())
    }

    /// Returns one grain, or `default` if there is none.
    #[read_only]
    fn get(
        job: Job,
        key: String,
        #[default("")] default: Value,
        #[default(":")] delimiter: String,
        #[default("True")] _ordered: bool,
    ) -> Answer<Reply> {
        let grains = job.visible_grains();
        Ok(Reply::data(
            Key::new(&key, &delimiter)?
                .get(&grains)
                .cloned()
                .unwrap_or(default),
        ))
    }

    /// Returns a mapping of the grains that are named.
    #[read_only]
    fn item(
        job: Job,
        #[rest] keys: Vec<String>,
        #[default("")] default: Value,
        #[default(":")] delimiter: String,
        #[keyword] sanitize: bool,
    ) -> Answer<Reply> {
        let grains = job.visible_grains();
        let mut found = Map::new();
        for key in keys {
            let value = Key::new(&key, &delimiter)?
                .get(&grains)
                .unwrap_or(&default)
                .clone();
            found.insert(key, value);
        }
        Ok(shown(found, sanitize))
    }

    /// Returns whether there is such a grain.
    #[read_only]
    fn has_value(job: Job, key: String) -> Answer<bool> {
        Ok(Key::new(&key, ":")?.get(&job.visible_grains()).is_some())
    }

    /// Returns whether a grain, as text, is `value`.
    #[read_only]
    fn equals(job: Job, key: String, value: Value) -> Answer<bool> {
        let grains = job.visible_grains();
        let found = Key::new(&key, ":")?.get(&grains);
        Ok(found.map(plain).unwrap_or_default() == plain(&value))
    }

    /// Sets a whole grain, and returns it under its name. With `destructive`, `None` removes it.
    fn setval(
        job: Job,
        key: String,
        val: Value,
        destructive: bool,
        _refresh_pillar: bool,
    ) -> Answer<Reply> {
        setvals(job, Map::from_iter([(key, val)]), destructive, false)
    }

    /// As `grains.setval`, for a mapping of several grains.
    fn setvals(
        job: Job,
        grains: Grains,
        destructive: bool,
        _refresh_pillar: bool,
    ) -> Answer<Reply> {
        job.context.grains.edit()?.write(&grains, destructive)?;
        Ok(Reply::data(grains))
    }

    /// Sets a grain or a part of one, and returns `result`, `comment` and `changes`. Without
    /// `force`, it neither replaces a list or a mapping, nor replaces a plain value with one.
    fn set(
        job: Job,
        key: String,
        #[default("")] val: Value,
        force: bool,
        destructive: bool,
        #[default(":")] delimiter: String,
    ) -> Answer<Value> {
        let key = Key::new(&key, &delimiter)?;
        let editor = job.context.grains.edit()?;
        let is_removal = destructive && val.is_null();
        let (comment, changes, result) = if key.get(editor.grains()) == Some(&val) && !is_removal {
            ("Grain is already set".to_owned(), Map::new(), true)
        } else {
            match key.set(editor.grains(), (!is_removal).then_some(val), force) {
                Ok(changes) => editor
                    .write(&changes, is_removal)
                    .map(|()| (String::new(), changes, true))?,
                Err(refusal) => (refusal, Map::new(), false),
            }
        };
        Ok(json!({"comment": comment, "changes": changes, "result": result}))
    }

    /// Sets a grain to `None`, or with `destructive` removes it. Returns as `grains.set` does.
    fn delval(job: Job, key: String, destructive: bool, force: bool) -> Answer<Value> {
        set(job, key, Value::Null, force, destructive, ":".to_owned())
    }

    /// Removes a grain. Returns as `grains.set` does.
    fn delkey(job: Job, key: String, force: bool) -> Answer<Value> {
        delval(job, key, true, force)
    }

    /// Adds a value, or each of a list, to a grain that is a list or not set yet. `convert` makes
    /// a list of any other grain first.
    fn append(
        job: Job,
        key: String,
        val: Value,
        convert: bool,
        #[default(":")] delimiter: String,
    ) -> Answer<Reply> {
        let path = Key::new(&key, &delimiter)?;
        let editor = job.context.grains.edit()?;
        let mut list = match path.get(editor.grains()).cloned() {
            Some(Value::Array(list)) => list,
            None => Vec::new(),
            Some(other) if convert => Vec::from_iter((!other.is_null()).then_some(other)),
            Some(_) => return Ok(not_a_list(&key)),
        };
        match val {
            _ if list.contains(&val) => {
                return Ok(format!("The val {} was already in the list {key}", plain(&val)).into());
            }
            Value::Array(more) => list.extend(more),
            val => list.push(val),
        }
        let changes = path.replace(editor.grains(), Some(list.into()), false)?;
        editor.write(&changes, false).map(|()| Reply::data(changes))
    }

    /// Removes a value from a grain that is a list.
    fn remove(
        job: Job,
        key: String,
        val: Value,
        #[default(":")] delimiter: String,
    ) -> Answer<Reply> {
        let path = Key::new(&key, &delimiter)?;
        let editor = job.context.grains.edit()?;
        let mut list = match path.get(editor.grains()).cloned() {
            Some(Value::Array(list)) => list,
            None => Vec::new(),
            Some(_) => return Ok(not_a_list(&key)),
        };
        let Some(position) = list.iter().position(|item| *item == val) else {
            return Ok(format!("The val {} was not in the list {key}", plain(&val)).into());
        };
        list.remove(position);
        let changes = path.replace(editor.grains(), Some(list.into()), false)?;
        editor.write(&changes, false).map(|()| Reply::data(changes))
    }
);

fn shown(mut grains: Grains, sanitize: bool) -> Reply {
    for (name, value) in grains.iter_mut().filter(|_| sanitize) {
        *value = match name.as_str() {
            "id" | "fqdn" => "MINION.DOMAINNAME".into(),
            "host" | "localhost" | "nodename" => "MINION".into(),
            "domain" => "DOMAINNAME".into(),
            "serialnumber" => {
                let mut serial: Vec<_> = plain(value).chars().collect();
                let kept = serial.len() * 3 / 4;
                serial[kept..].fill('X');
                String::from_iter(serial).into()
            }
            _ => continue,
        };
    }
    Reply::data(grains)
}

fn not_a_list(key: &str) -> Reply {
    Reply::failed(format!("The key {key} is not a valid list"))
}
