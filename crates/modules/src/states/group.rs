//! States of groups.

use brine_protocol::{Map, Value};
use nix::unistd::Group;

use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::group::{self, Edit};
use crate::reply::Answer;
use crate::user::{Name, Names};

pub(super) const MODULE: Module = Module {
    name: "group",
    doc: "Groups and their members.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Wanted {
        gid: Option<u32>,
        system: bool,
        addusers: Option<Names>,
        delusers: Option<Names>,
        members: Option<Names>,
        non_unique: bool,
    }
);

functions!(
    /// The group exists. `members` names all of its members; `addusers` and `delusers` name some, and
    /// leave the others alone. `system` counts only when the group is created.
    fn present(step: Step, name: Name, wanted: Wanted) -> Answer<Outcome> {
        wanted.check()?;
        let Some(found) = group::find(&name)? else {
            return wanted.create(&step, &name);
        };
        let edits = wanted.edits(&found);
        if edits.is_empty() {
            return Ok(Outcome::done(format!(
                "Group {name} is present and up to date"
            )));
        }
        let mut comment = "The following group attributes are set to be changed:\n".to_owned();
        for (key, value) in summary(&edits) {
            comment += &format!("{key}: {value}\n");
        }
        if step.is_test() {
            return Ok(Outcome::pending(comment));
        }
        wanted.finish(&step, &name, |_| {
            Outcome::done(comment).with("Final", "All changes applied successfully")
        })
    }

    /// There is no such group.
    fn absent(step: Step, name: Name) -> Answer<Outcome> {
        if group::find(&name)?.is_none() {
            return Ok(Outcome::done("Group not present"));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!("Group {name} is set for removal")));
        }
        group::erase(&step, &name)?;
        Ok(Outcome::done(format!("Removed group {name}")).with(&*name, ""))
    }
);

fn listed(names: Option<&Names>) -> &[String] {
    names.map_or(&[], |names| &names.0)
}

impl Wanted {
    fn check(&self) -> Answer<()> {
        let (added, removed) = (
            listed(self.addusers.as_ref()),
            listed(self.delusers.as_ref()),
        );
        if self.members.is_some() && !(added.is_empty() && removed.is_empty()) {
            return Err("give either `members`, or `addusers` and `delusers`".into());
        }
        match added.iter().find(|user| removed.contains(user)) {
            Some(user) => Err(format!("{user} is in both `addusers` and `delusers`").into()),
            None => Ok(()),
        }
    }

    fn edits(&self, found: &Group) -> Vec<Edit<'_>> {
        let non_unique = self.non_unique;
        let has = |user: &String| found.mem.contains(user);
        let gid = self.gid.filter(|gid| *gid != found.gid.as_raw());
        let members = self.members.as_ref().filter(|Names(users)| {
            !(users.iter().all(has) && found.mem.iter().all(|user| users.contains(user)))
        });
        let added = listed(self.addusers.as_ref())
            .iter()
            .filter(|user| !has(user));
        let removed = listed(self.delusers.as_ref())
            .iter()
            .filter(|user| has(user));
        let mut edits = Vec::from_iter(gid.map(|gid| Edit::Gid { gid, non_unique }));
        edits.extend(members.map(|Names(users)| Edit::Members(users)));
        edits.extend(added.map(|user| Edit::Add(user)));
        edits.extend(removed.map(|user| Edit::Remove(user)));
        edits
    }

    fn create(&self, step: &Step, name: &Name) -> Answer<Outcome> {
        if step.is_test() {
            return Ok(Outcome::pending(format!("Group {name} set to be added")));
        }
        if let Some(gid) = self.gid.filter(|_| !self.non_unique)
            && let Some(Group { name: holder, .. }) = Group::from_gid(gid.into())?
        {
            return Ok(Outcome::failed(format!(
                "Group {name} is not present but gid {gid} is already taken by group {holder}"
            )));
        }
        group::create(step, name, self.gid, self.system, self.non_unique)?;
        self.finish(step, name, |made| {
            Outcome::done(format!("New group {name} created")).with_all(group::describe(made))
        })
    }

    /// Tries every edit, so that a user who cannot be added keeps no other from being removed.
    fn finish(
        &self,
        step: &Step,
        name: &Name,
        done: impl FnOnce(Group) -> Outcome,
    ) -> Answer<Outcome> {
        let look = || -> Answer<Group> {
            Ok(group::find(name)?
                .ok_or_else(|| format!("the host does not know the group {name}"))?)
        };
        let mut comment = "Some changes could not be applied".to_owned();
        for edit in self.edits(&look()?) {
            if let Err(error) = edit.apply(step, name) {
                comment += &format!("\n{error}");
            }
        }
        let found = look()?;
        Ok(match &self.edits(&found)[..] {
            [] => done(found),
            left => Outcome::failed(comment).with("Failed", summary(left)),
        })
    }
}

/// The edits, by the argument that asks for them.
fn summary(edits: &[Edit<'_>]) -> Map<String, Value> {
    let mut summary = Map::new();
    for edit in edits {
        let (key, value) = match *edit {
            Edit::Gid { gid, .. } => ("gid", Value::from(gid)),
            Edit::Members(users) => ("members", users.into()),
            Edit::Add(user) => ("addusers", [user].into()),
            Edit::Remove(user) => ("delusers", [user].into()),
        };
        match (summary.get_mut(key), value) {
            (Some(Value::Array(users)), Value::Array(more)) => users.extend(more),
            (_, value) => _ = summary.insert(key.to_owned(), value),
        }
    }
    summary
}
