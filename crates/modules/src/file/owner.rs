//! The owners and modes of files.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_protocol::Value;
use nix::unistd::{Group, User};

use super::{Absolute, inspect};
use crate::arguments::Mode;
use crate::function::functions;
use crate::reply::Answer;

functions!(
    /// Returns a file's mode, such as `0644`.
    #[read_only]
    fn get_mode(path: PathBuf, #[default("True")] follow_symlinks: bool) -> Answer<String> {
        Ok(Mode(inspect(&path, follow_symlinks)?.mode()).to_string())
    }

    /// Sets a file's mode, and returns it.
    fn set_mode(path: Absolute, mode: Mode) -> Answer<String> {
        let path = path.checked()?;
        change_mode(&path, mode)?;
        get_mode(path, true)
    }

    /// Returns the name of a file's owner, or the number if it has none.
    #[read_only]
    fn get_user(path: PathBuf, #[default("True")] follow_symlinks: bool) -> Answer<Value> {
        Ok(user_name(&inspect(&path, follow_symlinks)?))
    }

    /// Returns the name of a file's group, or the number if it has none.
    #[read_only]
    fn get_group(path: PathBuf, #[default("True")] follow_symlinks: bool) -> Answer<Value> {
        Ok(group_name(&inspect(&path, follow_symlinks)?))
    }

    /// Returns the number of a file's owner.
    #[read_only]
    fn get_uid(path: PathBuf, #[default("True")] follow_symlinks: bool) -> Answer<u32> {
        Ok(inspect(&path, follow_symlinks)?.uid())
    }

    /// Returns the number of a file's group.
    #[read_only]
    fn get_gid(path: PathBuf, #[default("True")] follow_symlinks: bool) -> Answer<u32> {
        Ok(inspect(&path, follow_symlinks)?.gid())
    }

    /// Sets a file's owner and group, by name or number. One that is left out stays.
    fn chown(path: Absolute, user: Option<String>, group: Option<String>) -> Answer<()> {
        Owner::find(user, group)?.give(&path.checked()?)
    }

    /// Sets a file's group.
    fn chgrp(path: Absolute, group: String) -> Answer<()> {
        chown(path, None, Some(group))
    }
);

#[derive(Clone, Copy, Default)]
pub(crate) struct Owner {
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
}

impl Owner {
    pub(crate) fn find(user: Option<String>, group: Option<String>) -> Answer<Self> {
        let number = |kind: &str, name: &str, found: Option<u32>| -> Answer<u32> {
            Ok(found
                .or(name.parse().ok())
                .ok_or_else(|| format!("{kind} '{name}' does not exist"))?)
        };
        let uid = |name: String| {
            number(
                "User",
                &name,
                User::from_name(&name)?.map(|user| user.uid.as_raw()),
            )
        };
        let gid = |name: String| {
            number(
                "Group",
                &name,
                Group::from_name(&name)?.map(|group| group.gid.as_raw()),
            )
        };
        Ok(Self {
            uid: user.filter(|name| !name.is_empty()).map(uid).transpose()?,
            gid: group.filter(|name| !name.is_empty()).map(gid).transpose()?,
        })
    }

    pub(crate) fn give(&self, path: &Path) -> Answer<()> {
        Ok(
            std::os::unix::fs::chown(path, self.uid, self.gid)
                .about("change the owner of", path)?,
        )
    }
}

pub(crate) fn change_mode(path: &Path, Mode(bits): Mode) -> Answer<()> {
    Ok(
        fs::set_permissions(path, Permissions::from_mode(bits))
            .about("change the mode of", path)?,
    )
}

pub(super) fn user_name(found: &Metadata) -> Value {
    let user = User::from_uid(found.uid().into()).ok().flatten();
    user.map_or(found.uid().into(), |user| user.name.into())
}

pub(super) fn group_name(found: &Metadata) -> Value {
    let group = Group::from_gid(found.gid().into()).ok().flatten();
    group.map_or(found.gid().into(), |group| group.name.into())
}
