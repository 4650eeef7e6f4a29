//! The user, groups and umask that a command runs with.

use std::ffi::CString;

use nix::sys::stat;
use nix::unistd::{self, Gid, Group, Uid, User};
use tokio::process::Command;

use crate::arguments::Mode;
use crate::reply::Answer;

pub(crate) struct Identity {
    pub(crate) user: Option<User>,
    gid: Option<Gid>,
    /// `None` if the user stays the same.
    switch: Option<(Uid, Vec<Gid>)>,
    umask: Option<stat::Mode>,
}

impl Identity {
    /// May ask a directory service, and so block.
    pub(crate) fn find(
        user: Option<&str>,
        group: Option<&str>,
        umask: Option<Mode>,
    ) -> Answer<Self> {
        let find_user = |name| -> Answer<User> {
            Ok(User::from_name(name)?.ok_or_else(|| format!("User '{name}' is not available"))?)
        };
        let find_group = |name| -> Answer<Gid> {
            let group = Group::from_name(name)?;
            Ok(group
                .ok_or_else(|| format!("Group '{name}' is not available"))?
                .gid)
        };
        let user = user.map(find_user).transpose()?;
        let mut gid = group.map(find_group).transpose()?;
        let mut switch = None;
        if let Some(user) = user.as_ref().filter(|user| user.uid != Uid::effective()) {
            if !Uid::effective().is_root() {
                return Err(
                    format!("only a minion that is root can run as '{}'", user.name).into(),
                );
            }
            let groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
            gid = gid.or(Some(user.gid));
            switch = Some((user.uid, groups));
        }
        Ok(Self {
            user,
            gid,
            switch,
            umask: umask.map(|Mode(bits)| stat::Mode::from_bits_truncate(bits)),
        })
    }

    #[allow(
        unsafe_code,
        reason = "std has no stable way to set a child's groups or umask"
    )]
    pub(crate) fn apply(self, command: &mut Command) {
        let Self {
            gid, switch, umask, ..
        } = self;
        if gid.is_none() && umask.is_none() {
            return;
        }
        let assume = move || {
            if let Some(mask) = umask {
                stat::umask(mask);
            }
            // Change the user last: after that, the process may no longer change its groups.
            if let Some((_, groups)) = &switch {
                unistd::setgroups(groups)?;
            }
            gid.map(unistd::setgid).transpose()?;
            switch
                .as_ref()
                .map(|(uid, _)| unistd::setuid(*uid))
                .transpose()?;
            Ok(())
        };
        // SAFETY: between fork and exec the closure only makes system calls, on values that were
        // prepared before. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(assume) };
    }
}
