//! The kernel's modules.

use std::collections::BTreeSet;
use std::path::Path;

use brine_edits::rows;
use brine_protocol::Value;
use serde_json::json;

use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::signature::Reading;
use crate::tool::Tool;
use crate::{config_file, text};

pub(crate) const MODULE: Module = Module {
    name: "kmod",
    doc: "The kernel's modules. A dash and an underscore in a name are the same. `persist` also edits the list\n\
          of modules to load at boot: `/etc/modules-load.d/salt_managed.conf`, or `/etc/modules` on a host\n\
          without that folder.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// A module's name, which cannot be an option or a path.
pub(crate) struct Name(pub(crate) String);

impl Parameter for Name {
    const EXPECTED: &'static str =
        "a module's name: letters, digits, `_` and `-`, with no dash first";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        (!name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed))
            .then_some(Self(name))
    }
}

functions!(
    /// Returns each loaded module as `module`, `size`, `depcount`, and the `deps` that use it.
    fn lsmod() -> Answer<Vec<Value>> {
        let describe = |row: Vec<&str>| {
            let [module, size, depcount, deps, ..] = row[..] else {
                return None;
            };
            let deps: Vec<_> = deps
                .split(',')
                .filter(|name| !matches!(*name, "" | "-"))
                .collect();
            Some(json!({"module": module, "size": size, "depcount": depcount, "deps": deps}))
        };
        Ok(text::rows(&table()).filter_map(describe).collect())
    }

    /// Returns the names of the loaded modules, or with `only_persist` of those to load at boot.
    fn mod_list(only_persist: bool) -> Answer<Value> {
        Ok(Value::from_iter(if only_persist {
            persisted()?
        } else {
            loaded()
        }))
    }

    /// Returns whether a module is loaded.
    fn is_loaded(r#mod: Name) -> Answer<bool> {
        Ok(r#mod.is_loaded())
    }

    /// Loads a module and those that it needs. Returns the names of the modules that changed.
    fn load(job: Job, r#mod: Name, persist: bool) -> Answer<Value> {
        r#mod.load(&job, persist).map(Value::from_iter)
    }

    /// Unloads a module. Returns the names of the modules that changed. With `comment`, `persist` turns
    /// its line into a comment.
    fn remove(
        job: Job,
        r#mod: Name,
        persist: bool,
        #[default("True")] comment: bool,
    ) -> Answer<Value> {
        r#mod.remove(&job, persist, comment).map(Value::from_iter)
    }
);

/// A kernel without support for modules has no such file.
fn table() -> String {
    text::read("/proc/modules").unwrap_or_default()
}

fn loaded() -> BTreeSet<String> {
    rows::names(&table()).map(str::to_owned).collect()
}

fn boot_list() -> &'static Path {
    Path::new(match Path::new("/etc/modules-load.d").is_dir() {
        true => "/etc/modules-load.d/salt_managed.conf",
        false => "/etc/modules",
    })
}

fn persisted() -> Answer<BTreeSet<String>> {
    Ok(rows::names(&config_file::read(boot_list())?)
        .map(str::to_owned)
        .collect())
}

impl Name {
    fn is(&self, other: &str) -> bool {
        self.0.replace('-', "_") == other.replace('-', "_")
    }

    pub(crate) fn is_loaded(&self) -> bool {
        loaded().iter().any(|name| self.is(name))
    }

    pub(crate) fn is_persisted(&self) -> Answer<bool> {
        Ok(persisted()?.iter().any(|name| self.is(name)))
    }

    pub(crate) fn is_built_in(&self) -> bool {
        let release = text::read("/proc/sys/kernel/osrelease").unwrap_or_default();
        let list =
            text::read(format!("/lib/modules/{release}/modules.builtin")).unwrap_or_default();
        list.lines()
            .filter_map(|path| Path::new(path).file_stem()?.to_str())
            .any(|name| self.is(name))
    }

    pub(crate) fn load(&self, job: &Job, persist: bool) -> Answer<BTreeSet<String>> {
        let before = loaded();
        wait(Tool::new(job, "modprobe")?.args(["--", &self.0]).output())?;
        let mut changed = &loaded() - &before;
        if persist && !self.is_persisted()? {
            config_file::edit(boot_list(), false, |old| Ok(rows::enable(old, &[&self.0])?))?;
            changed.insert(self.0.clone());
        }
        Ok(changed)
    }

    pub(crate) fn remove(
        &self,
        job: &Job,
        persist: bool,
        as_comment: bool,
    ) -> Answer<BTreeSet<String>> {
        let before = loaded();
        if self.is_loaded() {
            wait(Tool::new(job, "rmmod")?.args(["--", &self.0]).output())?;
        }
        let mut changed = &before - &loaded();
        let edit = |old: &str| Ok(rows::disable(old, as_comment, |name| self.is(name)));
        if persist && config_file::edit(boot_list(), false, edit)? {
            changed.insert(self.0.clone());
        }
        Ok(changed)
    }
}
