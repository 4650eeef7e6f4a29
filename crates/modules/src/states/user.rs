//! States of users.

mod password;
mod plan;

use brine_protocol::{Map, Value};
use nix::unistd::User;

use self::password::Password;
use self::plan::Plan;
use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::group;
use crate::reply::Answer;
use crate::shadow::REDACTED;
use crate::user::{self, Name, Names, Profile};

pub(super) const MODULE: Module = Module {
    name: "user",
    doc: "Users, with their groups and passwords.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Wanted {
        profile: Profile,
        optional_groups: Option<Names>,
        #[default("True")]
        remove_groups: bool,
        persist_home: bool,
        allow_uid_change: bool,
        allow_gid_change: bool,
        password: Password,
    }
);

functions!(
    /// The user exists, as the function `user.add` would create it. What is left out is left alone.
    ///
    /// Each of `groups` must exist, and each of `optional_groups` counts if it does. The user leaves
    /// its other groups, unless `remove_groups` is false or no groups are given. A new `uid` or `gid`
    /// needs `allow_uid_change` or `allow_gid_change`. `persist_home` moves the files to a new home.
    ///
    /// `password` is a hash, or with `hash_password` the password itself. If `enforce_password` is
    /// false, it is set only for a user who has none. `date`, `expire` and the numbers of days are as
    /// for the functions of `shadow`.
    fn present(step: Step, name: Name, wanted: Wanted) -> Answer<Outcome> {
        wanted.password.check()?;
        wanted.profile.gecos.over("")?;
        let groups = wanted.groups(&name)?;
        if !groups.missing.is_empty() && !step.is_test() {
            let missing = groups.missing.join(",");
            return Err(format!("The following group(s) are not present: {missing}").into());
        }
        match user::find(&name)? {
            Some(found) => wanted.update(&step, &name, &found, &groups),
            None if step.is_test() => Ok(Outcome::pending(match &*groups.missing.join(",") {
                "" => format!("User {name} set to be added"),
                missing => format!("User {name} set to be added (pending groups: {missing})"),
            })),
            None => wanted.create(&step, &name, &groups),
        }
    }

    /// There is no such user. `purge` deletes its home and its mail too, and `force` does not mind
    /// that it is logged in.
    fn absent(step: Step, name: Name, purge: bool, force: bool) -> Answer<Outcome> {
        let Some(found) = user::find(&name)? else {
            return Ok(Outcome::done(format!("User {name} is not present")));
        };
        if step.is_test() {
            return Ok(Outcome::pending(format!("User {name} set for removal")));
        }
        let groups = user::group_names(&found)?;
        let mut outcome = match user::erase(&step, &name, purge, force) {
            Ok(()) => Outcome::done(format!("Removed user {name}")),
            // `userdel` also fails if it removed the user but not the home.
            Err(error) if user::find(&name)?.is_none() => Outcome::failed(error.to_string()),
            Err(error) => return Err(error),
        };
        for group in groups {
            if group::find(&group)?.is_none() {
                outcome = outcome.with(format!("{group} group"), "removed");
            }
        }
        Ok(outcome.with(&*name, "removed"))
    }
);

/// The groups that a state names.
#[derive(Default)]
struct Groups {
    /// Those of `groups` and `optional_groups` that exist, each with its gid.
    found: Vec<(u32, String)>,
    /// Those that are needed and do not exist.
    missing: Vec<String>,
}

impl Wanted {
    fn groups(&self, name: &str) -> Answer<Groups> {
        let mut groups = Groups::default();
        for (names, is_needed) in [(&self.profile.groups, true), (&self.optional_groups, false)] {
            for name in names.iter().flat_map(|names| &names.0) {
                match group::find(name)? {
                    Some(found) => groups.found.push((found.gid.as_raw(), found.name)),
                    None => groups.missing.extend(is_needed.then(|| name.clone())),
                }
            }
        }
        if let Some(primary) = self.profile.primary(name)?
            && group::gid_of(primary)?.is_none()
            && !groups.missing.iter().any(|name| name == primary)
        {
            groups.missing.push(primary.to_owned());
        }
        Ok(groups)
    }

    fn create(&self, step: &Step, name: &Name, groups: &Groups) -> Answer<Outcome> {
        let names = Vec::from_iter(groups.found.iter().map(|(_, name)| name.clone()));
        self.profile.create(step, name, &names)?;
        let mut changes = user::describe(&user::existing(name)?)?;
        if !self.profile.createhome {
            changes.insert("home".into(), "".into());
        }
        let edits = (self.password.look(name)).and_then(|entry| self.password.edits(&entry));
        let outcome = match edits.and_then(|edits| edits.apply(step, name)) {
            Ok(()) => {
                changes.extend(self.password.given());
                Outcome::done(format!("New user {name} created"))
            }
            Err(error) => Outcome::failed(format!("User {name} created, but {error}")),
        };
        Ok(outcome.with_all(changes))
    }

    fn update(&self, step: &Step, name: &Name, found: &User, groups: &Groups) -> Answer<Outcome> {
        let plan = Plan::new(self, found, &groups.found)?;
        let mut lines = plan.lines();
        if !groups.missing.is_empty() {
            lines.push(format!(
                "groups (pending creation): {}",
                groups.missing.join(",")
            ));
        }
        if lines.is_empty() {
            return Ok(Outcome::done(format!(
                "User {name} is present and up to date"
            )));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "The following user attributes are set to be changed:\n{}\n",
                lines.join("\n")
            )));
        }
        let before = self.snapshot(found)?;
        let applied = plan.apply(step, name);
        let found = user::existing(name)?;
        let mut changes = self.snapshot(&found)?;
        changes.retain(|key, value| before.get(key) != Some(value));
        if let Some(hash) = changes.get_mut("passwd") {
            *hash = REDACTED.into();
        }
        if let Some(home) = plan.made_home() {
            changes.insert("home".into(), home.to_string_lossy().into());
        }
        let left = applied.and_then(|()| Plan::new(self, &found, &groups.found));
        let outcome = match left.map(|left| left.lines().join(", ")) {
            Ok(left) if left.is_empty() => Outcome::done(format!("Updated user {name}")),
            Ok(left) => Outcome::failed(format!("These values could not be changed: {left}")),
            Err(error) => Outcome::failed(brine_os::log::Chain(&*error).to_string()),
        };
        Ok(outcome.with_all(changes))
    }

    /// `user.info` with `shadow.info` over it.
    fn snapshot(&self, found: &User) -> Answer<Map<String, Value>> {
        let mut facts = user::describe(found)?;
        facts.extend(self.password.look(&found.name)?.describe(&found.name));
        Ok(facts)
    }
}
