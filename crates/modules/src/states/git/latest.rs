//! Keeps a clone at a revision of its remote.

mod update;

use std::path::Path;

use brine_protocol::Value;
use indexmap::IndexMap;
use serde_json::json;

use super::{not_ready, require_empty};
use crate::archive::Folder;
use crate::arguments::{Parameter, parameters};
use crate::file::Absolute;
use crate::function::{functions, wait};
use crate::git::{Login, Repository, operand, refs_in, shown};
use crate::reply::{Answer, invalid};
use crate::states::{Outcome, Step};

functions!(
    /// Keeps `target` a clone of the URL `name`, at the branch, tag or commit `rev`. `branch` is the
    /// local branch to have checked out; without it, the current one is moved.
    ///
    /// It only fast-forwards, and loses no work unless it is told to. `force_reset` discards local
    /// commits and changes; as `remote-changes`, it does so only when there is something new.
    /// `force_fetch` accepts rewritten history, `force_checkout` discards changes to switch the branch,
    /// and `force_clone` deletes what a `target` that is no repository holds.
    ///
    /// Tags that the remote lacks are deleted, unless `sync_tags` is false. With `depth`, only `rev`
    /// is fetched. With `update_head: False` it fetches, but does not move the branch.
    fn latest(
        step: Step,
        name: String,
        target: Absolute,
        wanted: Wanted,
        login: Login,
    ) -> Answer<Outcome> {
        let (target, user) = (target.checked()?, wanted.user.as_deref());
        for name in [&wanted.rev, &wanted.remote]
            .into_iter()
            .chain(&wanted.branch)
        {
            operand(name)?;
        }
        let exists = target.join(".git").exists();
        if !exists && !wanted.force_clone {
            require_empty(&target, "Set 'force_clone' to True to delete what it holds")?;
        }
        if let Some(outcome) = not_ready(&step, user) {
            return Ok(outcome);
        }
        let repository =
            Repository::new(&step, &target, user)?.log_in(&step, user, &login, &name)?;
        let refs = match wait(repository.outside(["ls-remote", "--", &name]).output()) {
            Ok(listing) => refs_in(&listing),
            // An earlier state may provide the key.
            Err(error) if step.is_test() && !exists && !login.identity.is_empty() => {
                return Ok(Outcome::pending(format!(
                    "The remote cannot be read yet: {error}"
                )));
            }
            Err(error) => return Err(format!("Failed to check remote refs: {error}").into()),
        };
        let checkout = Checkout {
            goal: Goal::find(&refs, &wanted.rev)?,
            step: &step,
            url: &name,
            target: &target,
            wanted: &wanted,
            repository,
            refs,
        };
        // What was done before a failure is still reported.
        let mut outcome = Outcome::done(format!("Repository {} is up-to-date", target.display()));
        let result = match exists {
            true => checkout.update(&mut outcome),
            false => checkout.create(&mut outcome),
        };
        match result {
            Err(error) => outcome = Outcome::failed(error.to_string()).with_all(outcome.changes),
            Ok(()) if outcome.has_changes() => {
                let verb = if step.is_test() { "would be" } else { "was" };
                outcome.result = (!step.is_test()).then_some(true);
                outcome.comment =
                    format!("{} {verb} updated from {}", target.display(), shown(&name));
            }
            Ok(()) => {}
        }
        Ok(outcome)
    }
);

parameters!(
    struct Wanted {
        #[default("HEAD")]
        rev: String,
        #[keyword]
        branch: Option<String>,
        #[keyword]
        user: Option<String>,
        #[keyword]
        #[default("True")]
        update_head: bool,
        #[keyword]
        force_checkout: bool,
        #[keyword]
        force_clone: bool,
        #[keyword]
        force_fetch: bool,
        #[keyword]
        #[default("False")]
        force_reset: Reset,
        #[keyword]
        submodules: bool,
        #[keyword]
        #[default("origin")]
        remote: String,
        #[keyword]
        #[default("True")]
        fetch_tags: bool,
        #[keyword]
        #[default("True")]
        sync_tags: bool,
        #[keyword]
        depth: Option<u32>,
    }
);

/// When local work is discarded.
#[derive(Clone, Copy, PartialEq)]
enum Reset {
    Never,
    ForRemoteChanges,
    Always,
}

impl Parameter for Reset {
    const EXPECTED: &'static str = "True, False or remote-changes";

    fn from_value(value: Value) -> Option<Self> {
        if value == "remote-changes" {
            return Some(Self::ForRemoteChanges);
        }
        bool::from_value(value).map(|is_on| if is_on { Self::Always } else { Self::Never })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Head,
    Branch,
    Tag,
    Commit,
}

/// What `rev` means on the remote.
struct Goal {
    kind: Kind,
    /// It is abbreviated if `rev` is.
    id: String,
}

impl Goal {
    /// `None` if the remote has no commit yet.
    fn find(refs: &IndexMap<String, String>, rev: &str) -> Answer<Option<Self>> {
        let named = |kind, name: String| Some((kind, refs.get(&name)?.clone()));
        let is_id = (4..=64).contains(&rev.len()) && rev.chars().all(|c| c.is_ascii_hexdigit());
        let found = match rev {
            "HEAD" => named(Kind::Head, rev.into()),
            _ => named(Kind::Branch, format!("refs/heads/{rev}"))
                .or_else(|| named(Kind::Tag, format!("refs/tags/{rev}^{{}}")))
                .or_else(|| named(Kind::Tag, format!("refs/tags/{rev}")))
                .or_else(|| is_id.then(|| (Kind::Commit, rev.to_ascii_lowercase()))),
        };
        if found.is_none() && rev != "HEAD" {
            return Err(
                format!("No revision matching '{rev}' exists in the remote repository").into(),
            );
        }
        Ok(found.map(|(kind, id)| Self { kind, id }))
    }
}

struct Checkout<'a> {
    step: &'a Step,
    url: &'a str,
    target: &'a Path,
    wanted: &'a Wanted,
    repository: Repository,
    /// Those of the remote.
    refs: IndexMap<String, String>,
    goal: Option<Goal>,
}

impl Checkout<'_> {
    fn create(&self, outcome: &mut Outcome) -> Answer<()> {
        let Self {
            repository, wanted, ..
        } = self;
        let mut options = vec![format!("--origin={}", wanted.remote)];
        if let Some(depth) = wanted.depth {
            options.push(format!("--depth={depth}"));
            match self.goal.as_ref().map(|goal| goal.kind) {
                Some(Kind::Commit) => {
                    return Err(invalid("with 'depth', 'rev' must be a branch or a tag"));
                }
                Some(Kind::Branch | Kind::Tag) => options.push(format!("--branch={}", wanted.rev)),
                Some(Kind::Head) | None => {}
            }
        }
        if wanted.force_clone && self.target.is_dir() {
            if !self.step.is_test() {
                Folder::open(self.target)?.empty()?;
            }
            note(outcome, "forced clone", true);
        }
        if !self.step.is_test() {
            repository.clone_from(self.url, &options)?;
        }
        note(
            outcome,
            "new",
            format!("{} => {}", shown(self.url), self.target.display()),
        );
        let Some(goal) = self.goal.as_ref().filter(|_| !self.step.is_test()) else {
            return Ok(());
        };
        let id = self.fetched(goal)?;
        match &wanted.branch {
            Some(branch) => repository.run(["checkout", "-B", branch, &id, "--"])?,
            None => repository.run(["reset", "--hard", &id, "--"])?,
        };
        note(outcome, "revision", json!({"old": null, "new": id}));
        self.finish(goal)
    }

    /// The full ID of the goal, which the repository must have by now.
    fn fetched(&self, goal: &Goal) -> Answer<String> {
        let missing = || format!("Revision '{}' does not exist in the clone", self.wanted.rev);
        Ok(self.repository.commit(&goal.id)?.ok_or_else(missing)?)
    }

    /// Makes the branch track `rev` if that is a branch, and updates the submodules.
    fn finish(&self, goal: &Goal) -> Answer<()> {
        let Self {
            repository, wanted, ..
        } = self;
        if goal.kind != Kind::Head
            && let Some(branch) = repository.branch()?
        {
            let merge = format!("refs/heads/{}", wanted.rev);
            for (key, value) in [("remote", &wanted.remote), ("merge", &merge)] {
                let key = format!("branch.{branch}.{key}");
                let value = (goal.kind == Kind::Branch).then_some(value);
                if repository
                    .ask(&["config", "--local", "--get", &key])?
                    .as_ref()
                    != value
                {
                    match value {
                        Some(value) => repository.run(["config", "--replace-all", &key, value])?,
                        None => repository.run(["config", "--unset-all", &key])?,
                    };
                }
            }
        }
        if wanted.submodules {
            repository.run(["submodule", "update", "--init", "--recursive"])?;
        }
        Ok(())
    }
}

fn note(outcome: &mut Outcome, name: &str, change: impl Into<Value>) {
    outcome.changes.insert(name.into(), change.into());
}
