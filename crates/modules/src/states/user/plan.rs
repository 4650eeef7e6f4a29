//! How a user that exists differs from what `user.present` asks for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::unistd::User;

use super::Wanted;
use super::password::Edits;
use crate::group;
use crate::job::Job;
use crate::reply::Answer;
use crate::ssh::make_home;
use crate::user::{self, Name, filled};

/// One option of `usermod`.
struct Setting {
    label: &'static str,
    option: &'static str,
    value: String,
}

pub(super) struct Plan {
    settings: Vec<Setting>,
    missing_home: Option<PathBuf>,
    shadow: Edits,
}

impl Plan {
    /// `groups` are those of `groups` and `optional_groups` that exist.
    pub(super) fn new(wanted: &Wanted, user: &User, groups: &[(u32, String)]) -> Answer<Self> {
        let profile = &wanted.profile;
        let uid = profile.uid.filter(|uid| *uid != user.uid.as_raw());
        let primary = profile.primary(&user.name)?.map(group::gid_of);
        let gid = primary.transpose()?.flatten();
        let gid = gid.filter(|gid| *gid != user.gid.as_raw());
        for (id, old, new, is_allowed) in [
            ("uid", user.uid.as_raw(), uid, wanted.allow_uid_change),
            ("gid", user.gid.as_raw(), gid, wanted.allow_gid_change),
        ] {
            if let Some(new) = new.filter(|_| !is_allowed) {
                return Err(format!(
                    "Changing {id} ({old} -> {new}) not permitted, set allow_{id}_change to True. \
                     Files outside the home will keep the old {id}"
                )
                .into());
            }
        }
        let (home, shell) = (
            filled(profile.home.as_ref()),
            filled(profile.shell.as_ref()),
        );
        let unless = |new: Option<&str>, old: &Path| {
            new.filter(|new| old.as_os_str() != *new).map(str::to_owned)
        };
        let uid_option = if profile.unique { "-u" } else { "-ou" };
        let home_option = if wanted.persist_home { "-md" } else { "-d" };
        let settings = [
            ("uid", uid_option, uid.map(|uid| uid.to_string())),
            ("gid", "-g", gid.map(|gid| gid.to_string())),
            ("home", home_option, unless(home, &user.dir)),
            ("shell", "-s", unless(shell, &user.shell)),
            (
                "gecos",
                "-c",
                profile.gecos.over(&user.gecos.to_string_lossy())?,
            ),
        ];
        let settings = settings.into_iter().filter_map(|(label, option, value)| {
            value.map(|value| Setting {
                label,
                option,
                value,
            })
        });
        let home = home.map_or(&*user.dir, Path::new);
        let is_missing = profile.createhome && home.is_absolute() && !home.exists();
        Ok(Self {
            settings: settings
                .chain(membership(wanted, user, gid, groups)?)
                .collect(),
            missing_home: is_missing.then(|| home.to_owned()),
            shadow: wanted.password.edits(&wanted.password.look(&user.name)?)?,
        })
    }

    /// One for each difference.
    pub(super) fn lines(&self) -> Vec<String> {
        let settings = self.settings.iter();
        let settings = settings.map(|Setting { label, value, .. }| format!("{label}: {value}"));
        let home = self.missing_home.iter();
        let home = home.map(|home| format!("homeDoesNotExist: {}", home.display()));
        settings.chain(home).chain(self.shadow.lines()).collect()
    }

    /// The home that was missing, if it is there now.
    pub(super) fn made_home(&self) -> Option<&Path> {
        self.missing_home.as_deref().filter(|home| home.exists())
    }

    pub(super) fn apply(&self, job: &Job, name: &Name) -> Answer<()> {
        // The password comes first: `usermod` refuses some changes to a user who is logged in, and
        // that must not keep an account from being locked.
        self.shadow.apply(job, name)?;
        if !self.settings.is_empty() {
            let options = self.settings.iter();
            let options = options.flat_map(|setting| [setting.option, &setting.value]);
            user::administer(job, "usermod", &Vec::from_iter(options), name)?;
        }
        match &self.missing_home {
            Some(_) => make_home(&user::existing(name)?),
            None => Ok(()),
        }
    }
}

/// Groups are compared by gid, as one gid may have several names.
fn membership(
    wanted: &Wanted,
    user: &User,
    new_gid: Option<u32>,
    groups: &[(u32, String)],
) -> Answer<Option<Setting>> {
    let is_exact = wanted.remove_groups && (wanted.profile.groups.is_some() || !groups.is_empty());
    let mut held = user::groups_of(user)?;
    let mut asked = BTreeMap::from_iter(groups.iter().cloned());
    if !is_exact {
        // So a user with a new primary group stays in the old one.
        asked.extend(held.clone());
    }
    let primary = new_gid.unwrap_or(user.gid.as_raw());
    asked.remove(&primary);
    held.retain(|gid, name| {
        let is_own_group = *name == user.name && !asked.contains_key(gid);
        *gid != primary && *gid != user.gid.as_raw() && !is_own_group
    });
    if asked.keys().eq(held.keys()) {
        return Ok(None);
    }
    asked.retain(|gid, _| is_exact || !held.contains_key(gid));
    Ok(Some(Setting {
        label: "groups",
        option: if is_exact { "-G" } else { "-aG" },
        value: Vec::from_iter(asked.into_values()).join(","),
    }))
}
