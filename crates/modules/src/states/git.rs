//! States for git repositories and settings.

mod latest;

use std::path::Path;

use brine_protocol::{Map, Value};
use nix::unistd::User;
use serde_json::json;

use super::{Outcome, Step};
use crate::archive::{Folder, Items};
use crate::file::Absolute;
use crate::function::{Module, functions, wait};
use crate::git::{Config, Login, Repository, operand, shown};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "git",
    doc: "Git repositories and settings. `user`, `identity`, `https_user` and `https_pass` are as for the\n\
          [`git` functions](functions.md#git).",
    functions: &[],
    added: &[latest::FUNCTIONS, FUNCTIONS],
};

functions!(
    /// Clones the URL `name` into `target` if that is missing or empty, and checks out `branch`.
    /// It never fetches.
    fn cloned(
        step: Step,
        name: String,
        target: Absolute,
        branch: Option<String>,
        user: Option<String>,
        login: Login,
    ) -> Answer<Outcome> {
        let (target, user) = (target.checked()?, user.as_deref());
        let branch = branch.as_deref().map(operand).transpose()?;
        let (url, folder) = (shown(&name), target.display());
        if !target.join(".git").exists() {
            require_empty(&target, "Remove it")?;
            let would = format!("{url} would be cloned to {folder}");
            let outcome = step.change(would, format!("{url} cloned to {folder}"), || {
                let options = Vec::from_iter(branch.map(|branch| format!("--branch={branch}")));
                let repository = Repository::new(&step, &target, user)?;
                (repository.log_in(&step, user, &login, &name)?).clone_from(&name, &options)
            })?;
            return Ok(outcome.with("new", format!("{url} => {folder}")));
        }
        let present = Outcome::done(format!("Repository already exists at {folder}"));
        let Some(branch) = branch else {
            return Ok(present);
        };
        if let Some(outcome) = not_ready(&step, user) {
            return Ok(outcome);
        }
        let repository = Repository::new(&step, &target, user)?;
        let old = repository.branch()?.unwrap_or("HEAD".into());
        // `branch` may name a tag, which leaves no branch checked out.
        let tag = || repository.commit(&format!("refs/tags/{branch}"));
        if old == branch || (old == "HEAD" && tag()? == repository.commit("HEAD")?) {
            return Ok(present);
        }
        let outcome = step.change(
            format!("Branch would be changed to '{branch}'"),
            format!("Branch changed to '{branch}'"),
            || repository.run(["checkout", branch, "--"]).map(drop),
        )?;
        Ok(outcome.with("branch", json!({"old": old, "new": branch})))
    }

    /// Makes the folder `name` a repository, which is bare unless `bare` is false. `force` deletes
    /// what a folder that is no repository holds. `template` and `shared` are as for `git init`.
    fn present(
        step: Step,
        name: Absolute,
        force: bool,
        #[default("True")] bare: bool,
        template: Option<String>,
        #[keyword] shared: Option<String>,
        #[keyword] user: Option<String>,
    ) -> Answer<Outcome> {
        let path = name.checked()?;
        let folder = path.to_string_lossy();
        if path.join(".git").exists() || is_bare(&path) {
            return Ok(match is_bare(&path) == bare {
                true => Outcome::done(format!("{folder} is a repository")),
                false => Outcome::failed(format!("{folder} is a repository, but 'bare' differs")),
            });
        }
        let is_forced = force && path.is_dir();
        if !is_forced {
            require_empty(&path, "Set 'force' to True to delete what it holds")?;
        }
        let would = format!("A repository would be created in {folder}");
        let outcome = step.change(would, format!("Initialized repository in {folder}"), || {
            let init = Repository::new(&step, &path, user.as_deref())?.outside(["init"]);
            if is_forced {
                Folder::open(&path)?.empty()?;
            }
            let init = (init.args(bare.then_some("--bare")))
                .args(template.map(|folder| format!("--template={folder}")))
                .args(shared.map(|how| format!("--shared={how}")));
            wait(init.args([&path]).output()).map(drop)
        })?;
        let forced = is_forced.then(|| ("forced init".into(), true.into()));
        Ok(outcome.with_all(forced).with("new", &*folder))
    }

    /// Gives the setting `name` one `value`, or the several of `multivar`, in the repository `repo`
    /// or with `global` for the user.
    fn config_set(
        step: Step,
        name: String,
        value: Option<String>,
        multivar: Items,
        repo: Option<Absolute>,
        user: Option<String>,
        #[keyword] global: bool,
    ) -> Answer<Outcome> {
        let new = Config::values(value, multivar)?;
        if let Some(outcome) = not_ready(&step, user.as_deref()) {
            return Ok(outcome);
        }
        let config = Config::new(&step, repo, user, global)?;
        let old = match config.get(&name) {
            // An earlier state may make the repository.
            Err(_) if step.is_test() => Vec::new(),
            old => old?,
        };
        if old == new {
            return Ok(Outcome::done(format!("'{name}' is already set")));
        }
        let old = (!old.is_empty()).then_some(old);
        if step.is_test() {
            let outcome = Outcome::pending(format!("'{name}' would be set"));
            return Ok(outcome.with("old", old).with("new", new));
        }
        config.set(&name, &new, false)?;
        Ok(Outcome::done(format!("'{name}' was set")).with(name, json!({"old": old, "new": new})))
    }

    /// Removes the settings whose whole key matches the regular expression `name`, or only their
    /// values that match `value_regex`. Removing several values of one key needs `all`.
    fn config_unset(
        step: Step,
        name: String,
        value_regex: Option<String>,
        repo: Option<Absolute>,
        user: Option<String>,
        #[keyword] global: bool,
        #[keyword] all: bool,
    ) -> Answer<Outcome> {
        if let Some(outcome) = not_ready(&step, user.as_deref()) {
            return Ok(outcome);
        }
        let config = Config::new(&step, repo, user, global)?;
        let key = format!("^{}$", name.trim_start_matches('^').trim_end_matches('$'));
        let pairs = match config.find(&key, value_regex.as_deref()) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            pairs => pairs?,
        };
        let mut found = Map::new();
        for (key, value) in pairs {
            match found.get_mut(&key).and_then(Value::as_array_mut) {
                Some(values) if all => values.push(value.into()),
                Some(_) => {
                    return Err(format!("{key} has several values; set 'all' to True").into());
                }
                None => _ = found.insert(key, json!([value])),
            }
        }
        if found.is_empty() {
            return Ok(Outcome::done("No matching keys are set"));
        }
        let would = format!("{} key(s) would have value(s) unset", found.len());
        let outcome = step.change(would, "Value(s) successfully unset", || {
            let unset = |key: &String| config.unset(key, value_regex.as_deref(), all);
            found.keys().try_for_each(unset)
        })?;
        Ok(outcome.with_all(found))
    }
);

/// The outcome of a dry run that cannot ask git, because an earlier state has yet to provide it or the user.
fn not_ready(step: &Step, user: Option<&str>) -> Option<Outcome> {
    let lacks_user = || user.is_some_and(|name| matches!(User::from_name(name), Ok(None)));
    (step.is_test() && (step.context.which("git").is_none() || lacks_user()))
        .then(|| Outcome::pending("Git or its user is not there yet"))
}

fn is_bare(path: &Path) -> bool {
    path.join("HEAD").is_file() && path.join("objects").is_dir()
}

fn require_empty(path: &Path, advice: &str) -> Answer<()> {
    let folder = path.display();
    match path.read_dir().map(|mut entries| entries.next()) {
        Ok(Some(_)) => Err(format!(
            "Target '{folder}' exists, is non-empty and is not a git repository. {advice}"
        )
        .into()),
        Err(_) if path.is_file() => Err(format!("Target '{folder}' is a regular file").into()),
        _ => Ok(()),
    }
}
