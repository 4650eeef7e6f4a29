//! Brings a clone that exists up to date.

use indexmap::IndexMap;
use serde_json::json;

use super::{Checkout, Goal, Kind, Reset, note};
use crate::function::wait;
use crate::git::shown;
use crate::reply::Answer;
use crate::states::Outcome;

impl Checkout<'_> {
    pub(super) fn update(&self, outcome: &mut Outcome) -> Answer<()> {
        let Self {
            repository, wanted, ..
        } = self;
        let is_test = self.step.is_test();
        let head = repository.commit("HEAD")?;
        let Some(goal) = &self.goal else {
            return match head {
                Some(_) => Err("The remote has no HEAD to update to; set 'rev'".into()),
                None => Ok(()),
            };
        };
        let local = repository.refs()?;
        let switch = match &wanted.branch {
            Some(branch) if repository.branch()?.as_ref() != Some(branch) => Some(branch),
            _ => None,
        };
        // The commit that the branch is moved from.
        let base = match switch {
            Some(branch) => local.get(&format!("refs/heads/{branch}")),
            None => head.as_ref(),
        };
        let is_there = head.as_ref().is_some_and(|id| id.starts_with(&goal.id));
        let moves = switch.is_some() || (!is_there && wanted.update_head);
        let status = [
            "status",
            "--porcelain",
            "--untracked-files=no",
            "--ignore-submodules",
        ];
        let is_dirty = !repository.run(status)?.is_empty();
        let may_discard = match switch {
            Some(_) => wanted.force_checkout,
            None => wanted.force_reset != Reset::Never,
        };
        if is_dirty && moves && !may_discard {
            let option = switch.map_or("force_reset", |_| "force_checkout");
            return Err(format!(
                "The repository has uncommitted changes. Set '{option}' to True to discard them"
            )
            .into());
        }
        let cleans = is_dirty && wanted.force_reset == Reset::Always && (moves || is_there);

        self.point_remote(outcome)?;
        let had_goal = self.has(goal, &local)?;
        self.fetch(goal, had_goal, &local, outcome)?;
        let id = match is_test {
            true => repository.commit(&goal.id)?,
            false => Some(self.fetched(goal)?),
        };
        let rewinds = match (base, &id) {
            (Some(base), Some(id)) if moves => {
                repository.ask(&["merge-base", base, id])?.as_ref() != Some(base)
            }
            _ => false,
        };
        if rewinds && wanted.force_reset == Reset::Never {
            return Err(format!(
                "The update to {} is not a fast-forward. Set 'force_reset' to True to force it",
                wanted.rev
            )
            .into());
        }
        let id = id.as_ref().unwrap_or(&goal.id);
        if !is_test && (moves || cleans) {
            match switch {
                Some(branch) => {
                    let force = if is_dirty { "--force" } else { "--quiet" };
                    repository.run(["checkout", force, "-B", branch, id, "--"])?
                }
                None if rewinds || is_dirty => repository.run(["reset", "--hard", id, "--"])?,
                // Unlike a reset, this refuses to overwrite a file that git does not track.
                None => repository.run(["merge", "--ff-only", id])?,
            };
        }
        if rewinds || (cleans && (had_goal || is_there)) {
            note(outcome, "forced update", true);
        }
        if moves && !is_there {
            if is_test {
                // As in Salt, a dry run that has a revision to report leaves the tags out.
                outcome.changes.retain(|name, _| !name.ends_with("_tags"));
            }
            note(outcome, "revision", json!({"old": head, "new": id}));
        } else if let Some(branch) = switch {
            note(outcome, "branch", json!({"new": branch}));
        }
        if is_test || !(moves || is_there) {
            return Ok(());
        }
        self.finish(goal)
    }

    fn point_remote(&self, outcome: &mut Outcome) -> Answer<()> {
        let remote = &self.wanted.remote;
        let key = format!("remote.{remote}.url");
        let old = self.repository.ask(&["config", "--local", "--get", &key])?;
        if old.as_deref() == Some(self.url) {
            return Ok(());
        }
        if !self.step.is_test() {
            let action = if old.is_some() { "set-url" } else { "add" };
            self.repository
                .run(["remote", action, "--", remote, self.url])?;
        }
        if old.is_none() {
            note(outcome, "new", format!("{} => {remote}", shown(self.url)));
        }
        Ok(())
    }

    /// Whether the goal has been fetched.
    fn has(&self, goal: &Goal, local: &IndexMap<String, String>) -> Answer<bool> {
        let (remote, rev) = (&self.wanted.remote, &self.wanted.rev);
        let found = match goal.kind {
            Kind::Branch => local.get(&format!("refs/remotes/{remote}/{rev}")),
            Kind::Tag => (local.get(&format!("refs/tags/{rev}^{{}}")))
                .or(local.get(&format!("refs/tags/{rev}"))),
            Kind::Head | Kind::Commit => return Ok(self.repository.commit(&goal.id)?.is_some()),
        };
        let has_moved = goal.kind == Kind::Tag && found.is_some_and(|id| *id != goal.id);
        if has_moved && self.wanted.force_reset == Reset::Never {
            return Err(format!(
                "The tag '{rev}' has moved on the remote. Set 'force_reset' to True to follow it"
            )
            .into());
        }
        Ok(found == Some(&goal.id))
    }

    /// Fetches if the goal or a tag is missing, and deletes the tags that the remote lacks.
    fn fetch(
        &self,
        goal: &Goal,
        has_goal: bool,
        local: &IndexMap<String, String>,
        outcome: &mut Outcome,
    ) -> Answer<()> {
        let Self {
            repository, wanted, ..
        } = self;
        let (remote, rev) = (&wanted.remote, &wanted.rev);
        let takes_tags = wanted.fetch_tags && wanted.depth.is_none();
        let mut new_tags = tags_only_in(&self.refs, local);
        new_tags.retain(|_| takes_tags);
        let has_all = has_goal && new_tags.is_empty();
        if !self.step.is_test() && !has_all {
            let branches = match (wanted.depth, goal.kind) {
                (None, _) | (_, Kind::Commit) => Some("*"),
                (_, Kind::Branch) => Some(rev.as_str()),
                (_, Kind::Head | Kind::Tag) => None,
            };
            let tags = match goal.kind {
                _ if takes_tags => Some("*"),
                Kind::Tag => Some(rev.as_str()),
                _ => None,
            };
            let fetch = (repository.command(["fetch", "--no-tags"]))
                .args(wanted.force_fetch.then_some("--force"))
                .args(["--", remote])
                .args(
                    branches.map(|name| format!("refs/heads/{name}:refs/remotes/{remote}/{name}")),
                )
                .args(tags.map(|name| format!("+refs/tags/{name}:refs/tags/{name}")))
                .args((goal.kind == Kind::Head).then_some("HEAD"));
            wait(fetch.output()).map_err(|error| {
                format!(
                    "Fetch failed. If history was rewritten, set 'force_fetch' to True. {error}"
                )
            })?;
        }
        if !new_tags.is_empty() {
            note(outcome, "new_tags", new_tags);
        }
        let gone = tags_only_in(local, &self.refs);
        if wanted.sync_tags && !gone.is_empty() {
            if !self.step.is_test() {
                repository.run(["tag", "--delete", "--"].iter().chain(&gone))?;
            }
            note(outcome, "deleted_tags", gone);
        }
        Ok(())
    }
}

fn tags_only_in<'a>(
    these: &'a IndexMap<String, String>,
    others: &IndexMap<String, String>,
) -> Vec<&'a str> {
    let names = these.keys();
    let names = names.filter(|name| !name.ends_with("^{}") && !others.contains_key(*name));
    names
        .filter_map(|name| name.strip_prefix("refs/tags/"))
        .collect()
}
