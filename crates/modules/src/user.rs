//! Users, through `useradd` and its kin.

mod account;
mod words;

use brine_protocol::{Map, Value};
use nix::unistd::{Group, User};

pub(crate) use self::account::{Gecos, describe, existing, find, group_names, groups_of};
pub(crate) use self::words::{Field, Name, Names, filled};
use crate::arguments::parameters;
use crate::function::{Module, functions, wait};
use crate::group;
use crate::job::Job;
use crate::reply::Answer;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "user",
    doc: "Users, through `useradd`, `usermod` and `userdel`. A function that changes something returns\n\
          `True`, or fails with what the program said.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    /// What a user is to be like.
    pub(crate) struct Profile {
        pub(crate) uid: Option<u32>,
        pub(crate) gid: Option<Field>,
        pub(crate) groups: Option<Names>,
        pub(crate) home: Option<Field>,
        pub(crate) shell: Option<Field>,
        #[default("True")]
        pub(crate) unique: bool,
        system: bool,
        pub(crate) gecos: Gecos,
        #[default("True")]
        pub(crate) createhome: bool,
        _loginclass: Option<String>,
        nologinit: bool,
        #[keyword]
        pub(crate) usergroup: Option<bool>,
    }
);

functions!(
    /// Creates a user. `gid` is the number or the name of its primary group. `usergroup` says whether
    /// it gets a group of its own name, and `unique=False` lets it share a uid. `loginclass` has no
    /// meaning on Linux.
    fn add(job: Job, name: Name, profile: Profile) -> Answer<bool> {
        let groups = profile.groups.clone().unwrap_or_default();
        profile.create(&job, &name, &groups.0).map(|()| true)
    }

    /// Deletes a user. `remove` deletes its home and its mail too, and `force` does not mind that
    /// it is logged in.
    fn delete(job: Job, name: Name, remove: bool, force: bool) -> Answer<bool> {
        erase(&job, &name, remove, force).map(|()| true)
    }

    /// Returns what is known of a user, or an empty mapping.
    fn info(name: String) -> Answer<Map<String, Value>> {
        find(&name)?.as_ref().map_or(Ok(Map::new()), describe)
    }

    /// Returns `user.info` for every user.
    fn getent(job: Job, _refresh: bool) -> Answer<Vec<Map<String, Value>>> {
        all(&job)?.iter().map(describe).collect()
    }

    /// Returns the names of all users, sorted.
    fn list_users(job: Job) -> Answer<Vec<String>> {
        let mut names = Vec::from_iter(all(&job)?.into_iter().map(|user| user.name));
        names.sort();
        Ok(names)
    }

    /// Returns the names of a user's groups, sorted.
    fn list_groups(name: String) -> Answer<Vec<String>> {
        find(&name)?.as_ref().map_or(Ok(Vec::new()), group_names)
    }

    /// Returns the name of a user's primary group.
    fn primary_group(name: String) -> Answer<String> {
        let gid = existing(&name)?.gid;
        let group = Group::from_gid(gid)?;
        Ok(group
            .ok_or_else(|| format!("no group has the gid {gid}"))?
            .name)
    }

    /// Changes a user's uid. Of its files, only those in its home follow.
    fn chuid(job: Job, name: Name, uid: u32) -> Answer<bool> {
        modify(&job, &name, &["-u", &uid.to_string()])
    }

    /// Changes a user's primary group, which is given by number or by name.
    fn chgid(job: Job, name: Name, gid: Name) -> Answer<bool> {
        modify(&job, &name, &["-g", &gid])
    }

    /// Changes a user's shell.
    fn chshell(job: Job, name: Name, shell: Field) -> Answer<bool> {
        modify(&job, &name, &["-s", &shell.0])
    }

    /// Changes a user's home. `persist` moves the files there.
    fn chhome(job: Job, name: Name, home: Field, persist: bool) -> Answer<bool> {
        match persist {
            true => modify(&job, &name, &["-d", &home.0, "-m"]),
            false => modify(&job, &name, &["-d", &home.0]),
        }
    }

    /// Sets the groups that a user has beside its primary one. With `append`, it keeps those that it has.
    fn chgroups(job: Job, name: Name, groups: Names, append: bool) -> Answer<bool> {
        let option = if append { "-aG" } else { "-G" };
        modify(&job, &name, &[option, &groups.0.join(",")])
    }

    /// Changes a user's full name.
    fn chfullname(job: Job, name: Name, fullname: Field) -> Answer<bool> {
        let old = existing(&name)?.gecos;
        match Gecos::of_fullname(fullname).over(&old.to_string_lossy())? {
            Some(gecos) => modify(&job, &name, &["-c", &gecos]),
            None => Ok(true),
        }
    }

    /// Changes a user's name. Its home and its group keep theirs.
    fn rename(job: Job, name: Name, new_name: Name) -> Answer<bool> {
        modify(&job, &name, &["-l", &new_name])
    }
);

impl Profile {
    /// The primary group that is asked for, by number or by name.
    pub(crate) fn primary<'a>(&'a self, name: &'a str) -> Answer<Option<&'a str>> {
        Ok(match filled(self.gid.as_ref()) {
            None if self.usergroup == Some(true) => group::find(name)?.map(|_| name),
            gid => gid,
        })
    }

    pub(crate) fn create(&self, job: &Job, name: &Name, groups: &[String]) -> Answer<()> {
        let own = groups.iter().find(|group| **group == **name);
        let primary = self.primary(name)?.or(own.map(String::as_str));
        let is_only_primary = match (groups, primary) {
            ([only], Some(primary)) => group::gid_of(only)? == group::gid_of(primary)?,
            _ => false,
        };
        let (uid, gecos) = (self.uid.map(|uid| uid.to_string()), self.gecos.over("")?);
        let groups = (!groups.is_empty() && !is_only_primary).then(|| groups.join(","));
        let values = [
            ("-u", uid.as_deref()),
            ("-g", primary),
            ("-G", groups.as_deref()),
            ("-d", filled(self.home.as_ref())),
            ("-s", filled(self.shell.as_ref())),
            ("-c", gecos.as_deref()),
        ];
        let switches = [
            ("-m", self.createhome),
            ("-M", !self.createhome),
            ("-U", self.usergroup == Some(true) && primary.is_none()),
            ("-N", self.usergroup == Some(false)),
            ("-o", !self.unique && uid.is_some()),
            ("-r", self.system),
            ("-l", self.nologinit),
        ];
        let values = values.into_iter();
        let values = values.filter_map(|(option, value)| Some([option, value?]));
        let options = Vec::from_iter(values.flatten().chain(turned_on(switches)));
        administer(job, "useradd", &options, name)
    }
}

pub(crate) fn turned_on<'a>(
    switches: impl IntoIterator<Item = (&'a str, bool)>,
) -> impl Iterator<Item = &'a str> {
    let switches = switches.into_iter();
    switches.filter_map(|(option, is_on)| is_on.then_some(option))
}

/// Has a program change one user or one group.
pub(crate) fn administer(
    job: &Job,
    program: &'static str,
    options: &[&str],
    name: &str,
) -> Answer<()> {
    let tool = Tool::new(job, program)?.args(options);
    wait(tool.args(["--", name]).complete())
}

fn modify(job: &Job, name: &Name, options: &[&str]) -> Answer<bool> {
    existing(name)?;
    administer(job, "usermod", options, name).map(|()| true)
}

pub(crate) fn erase(job: &Job, name: &Name, purges: bool, is_forced: bool) -> Answer<()> {
    let options = Vec::from_iter(turned_on([("-r", purges), ("-f", is_forced)]));
    administer(job, "userdel", &options, name)
}

pub(crate) fn all(job: &Job) -> Answer<Vec<User>> {
    let table = wait(Tool::new(job, "getent")?.args(["passwd"]).output())?;
    Ok(table.lines().filter_map(account::parse).collect())
}
