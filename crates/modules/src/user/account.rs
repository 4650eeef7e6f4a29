//! A user as the host knows it, and the parts of its comment field.

use std::collections::BTreeMap;
use std::ffi::CString;

use brine_protocol::{Map, Value};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

use super::Field;
use crate::arguments::parameters;
use crate::reply::{Answer, invalid};

const GECOS: [&str; 5] = ["fullname", "roomnumber", "workphone", "homephone", "other"];

parameters!(
    /// The parts of the comment field that are to be set.
    #[derive(Default)]
    pub(crate) struct Gecos {
        fullname: Option<Field>,
        roomnumber: Option<Field>,
        workphone: Option<Field>,
        homephone: Option<Field>,
        other: Option<Field>,
    }
);

impl Gecos {
    pub(super) fn of_fullname(fullname: Field) -> Self {
        Self {
            fullname: Some(fullname),
            ..Self::default()
        }
    }

    /// The field that `old` becomes, if any part differs.
    pub(crate) fn over(&self, old: &str) -> Answer<Option<String>> {
        let given = [
            &self.fullname,
            &self.roomnumber,
            &self.workphone,
            &self.homephone,
            &self.other,
        ];
        let mut new = parts(old);
        for (part, given) in new.iter_mut().zip(given) {
            *part = given.as_ref().map_or(*part, |given| &given.0);
        }
        if let Some(part) = new[..4].iter().find(|part| part.contains(',')) {
            return Err(invalid(format!("Unsupported char ',' in {part}")));
        }
        Ok((new != parts(old)).then(|| new.join(",").trim_end_matches(',').to_owned()))
    }
}

fn parts(gecos: &str) -> [&str; 5] {
    let mut parts = gecos.trim_end_matches(',').splitn(GECOS.len(), ',');
    GECOS.map(|_| parts.next().unwrap_or_default())
}

pub(crate) fn find(name: &str) -> Answer<Option<User>> {
    Ok(User::from_name(name)?)
}

pub(crate) fn existing(name: &str) -> Answer<User> {
    Ok(find(name)?.ok_or_else(|| format!("User '{name}' does not exist"))?)
}

/// Reads a line of `getent passwd`.
pub(super) fn parse(line: &str) -> Option<User> {
    let [name, passwd, uid, gid, gecos, dir, shell] = Vec::from_iter(line.split(':'))[..] else {
        return None;
    };
    Some(User {
        name: name.to_owned(),
        passwd: CString::new(passwd).ok()?,
        uid: Uid::from_raw(uid.parse().ok()?),
        gid: Gid::from_raw(gid.parse().ok()?),
        gecos: CString::new(gecos).ok()?,
        dir: dir.into(),
        shell: shell.into(),
    })
}

/// The names of a user's groups, the primary one included, by gid.
pub(crate) fn groups_of(user: &User) -> Answer<BTreeMap<u32, String>> {
    let mut groups = BTreeMap::new();
    for gid in getgrouplist(&CString::new(&*user.name)?, user.gid)? {
        groups.extend(Group::from_gid(gid)?.map(|group| (gid.as_raw(), group.name)));
    }
    Ok(groups)
}

pub(crate) fn group_names(user: &User) -> Answer<Vec<String>> {
    let mut names = Vec::from_iter(groups_of(user)?.into_values());
    names.sort();
    Ok(names)
}

/// In the shape of `user.info`.
pub(crate) fn describe(user: &User) -> Answer<Map<String, Value>> {
    let gecos = user.gecos.to_string_lossy();
    let fields = [
        ("gid", Value::from(user.gid.as_raw())),
        ("groups", group_names(user)?.into()),
        ("home", user.dir.to_string_lossy().into()),
        ("name", user.name.as_str().into()),
        ("passwd", user.passwd.to_string_lossy().into()),
        ("shell", user.shell.to_string_lossy().into()),
        ("uid", user.uid.as_raw().into()),
    ];
    let parts = GECOS.into_iter().zip(parts(&gecos).map(Value::from));
    let all = fields.into_iter().chain(parts);
    Ok(all.map(|(name, value)| (name.to_owned(), value)).collect())
}
