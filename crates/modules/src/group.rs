//! Groups, through `groupadd` and its kin.

use brine_protocol::{Map, Value};
use nix::unistd::Group;

use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::tool::Tool;
use crate::user::{Name, Names, administer, turned_on};

pub(crate) const MODULE: Module = Module {
    name: "group",
    doc: "Groups, through `groupadd`, `groupmod`, `groupdel` and `gpasswd`. A function that changes\n\
          something returns `True`, or fails with what the program said.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Creates a group. `non_unique` lets it share a gid.
    fn add(
        job: Job,
        name: Name,
        gid: Option<u32>,
        system: bool,
        #[keyword] non_unique: bool,
    ) -> Answer<bool> {
        create(&job, &name, gid, system, non_unique).map(|()| true)
    }

    /// Deletes a group.
    fn delete(job: Job, name: Name) -> Answer<bool> {
        erase(&job, &name).map(|()| true)
    }

    /// Returns a group's `name`, `passwd`, `gid` and `members`, or an empty mapping.
    fn info(name: String) -> Answer<Map<String, Value>> {
        Ok(find(&name)?.map(describe).unwrap_or_default())
    }

    /// Returns `group.info` for every group.
    fn getent(job: Job, _refresh: bool) -> Answer<Vec<Map<String, Value>>> {
        let table = wait(Tool::new(&job, "getent")?.args(["group"]).output())?;
        Ok(table.lines().filter_map(parse).map(describe).collect())
    }

    /// Changes a group's gid. Its files do not follow.
    fn chgid(job: Job, name: Name, gid: u32, #[keyword] non_unique: bool) -> Answer<bool> {
        Edit::Gid { gid, non_unique }
            .apply(&job, &name)
            .map(|()| true)
    }

    /// Adds a user to a group.
    fn adduser(job: Job, name: Name, username: Name) -> Answer<bool> {
        Edit::Add(&username).apply(&job, &name).map(|()| true)
    }

    /// Takes a user out of a group, if it is in it.
    fn deluser(job: Job, name: Name, username: Name) -> Answer<bool> {
        let group = find(&name)?.ok_or_else(|| format!("Group '{name}' does not exist"))?;
        if group.mem.iter().any(|member| **member == *username) {
            Edit::Remove(&username).apply(&job, &name)?;
        }
        Ok(true)
    }

    /// Makes these users the only members of a group.
    fn members(job: Job, name: Name, members_list: Names) -> Answer<bool> {
        Edit::Members(&members_list.0)
            .apply(&job, &name)
            .map(|()| true)
    }
);

/// One change to a group that exists.
pub(crate) enum Edit<'a> {
    Gid { gid: u32, non_unique: bool },
    Members(&'a [String]),
    Add(&'a str),
    Remove(&'a str),
}

impl Edit<'_> {
    pub(crate) fn apply(&self, job: &Job, name: &Name) -> Answer<()> {
        let (program, option, value) = match *self {
            Self::Gid { gid, non_unique } => {
                let option = if non_unique { "-og" } else { "-g" };
                ("groupmod", option, gid.to_string())
            }
            Self::Members(users) => ("gpasswd", "-M", users.join(",")),
            Self::Add(user) => ("gpasswd", "-a", user.to_owned()),
            Self::Remove(user) => ("gpasswd", "-d", user.to_owned()),
        };
        administer(job, program, &[option, &value], name)
    }
}

pub(crate) fn create(
    job: &Job,
    name: &Name,
    gid: Option<u32>,
    is_system: bool,
    may_share: bool,
) -> Answer<()> {
    let gid = gid.map(|gid| gid.to_string());
    let switches = turned_on([("-r", is_system), ("-o", may_share && gid.is_some())]);
    let options = Vec::from_iter(gid.iter().flat_map(|gid| ["-g", gid]).chain(switches));
    administer(job, "groupadd", &options, name)
}

pub(crate) fn erase(job: &Job, name: &Name) -> Answer<()> {
    administer(job, "groupdel", &[], name)
}

pub(crate) fn find(name: &str) -> Answer<Option<Group>> {
    Ok(Group::from_name(name)?)
}

/// The gid that a number or a name stands for.
pub(crate) fn gid_of(group: &str) -> Answer<Option<u32>> {
    match group.parse() {
        Ok(gid) => Ok(Some(gid)),
        Err(_) => Ok(find(group)?.map(|group| group.gid.as_raw())),
    }
}

/// Reads a line of `getent group`.
fn parse(line: &str) -> Option<Group> {
    let [name, passwd, gid, members] = Vec::from_iter(line.split(':'))[..] else {
        return None;
    };
    Some(Group {
        name: name.to_owned(),
        passwd: std::ffi::CString::new(passwd).ok()?,
        gid: gid.parse::<u32>().ok()?.into(),
        mem: members.split_terminator(',').map(str::to_owned).collect(),
    })
}

/// In the shape of `group.info`.
pub(crate) fn describe(group: Group) -> Map<String, Value> {
    let fields = [
        ("name", Value::from(group.name)),
        ("passwd", group.passwd.to_string_lossy().into()),
        ("gid", group.gid.as_raw().into()),
        ("members", group.mem.into()),
    ];
    Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value)))
}
