//! The daemon's own process: its user, limits, clock and signals.

use std::ffi::CString;
use std::io;
use std::os::unix::fs::lchown;
use std::path::Path;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{self, Uid, User};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::files::{self, About, FileError};

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("the option `user` names {0:?}, and this host has no such user")]
    Unknown(String),
    #[error("the option `user` names {0:?}; start as that user or as root")]
    NotRoot(String),
    #[error("cannot become the user {0:?}")]
    Switch(String, #[source] nix::Error),
    #[error("the user {0:?} must own {1}; give them to it with `chown -R`")]
    NotOwner(String, String, #[source] FileError),
    #[error(transparent)]
    File(#[from] FileError),
}

/// Makes the daemon's `folders`, becomes `user` if one is named, and checks that it can write there.
///
/// Call it before any thread is started. Only a folder that is made here is given to the user: root
/// must not change owners along a path that the user controls.
pub fn settle(user: Option<&str>, folders: &[&Path]) -> Result<(), UserError> {
    if let Some(name) = user {
        let found = User::from_name(name).ok().flatten();
        let user = found.ok_or_else(|| UserError::Unknown(name.to_owned()))?;
        if user.uid != Uid::effective() {
            if !Uid::effective().is_root() {
                return Err(UserError::NotRoot(name.to_owned()));
            }
            // The user must be able to pass through the parents that root makes.
            let mask = umask(Mode::S_IWGRP | Mode::S_IWOTH);
            for folder in folders.iter().filter(|folder| !folder.exists()) {
                files::private_folder(folder)?;
                let (uid, gid) = (Some(user.uid.as_raw()), Some(user.gid.as_raw()));
                lchown(folder, uid, gid).about("change the owner of", folder)?;
            }
            umask(mask);
            switch_to(&user).map_err(|cause| UserError::Switch(name.to_owned(), cause))?;
            let unwritable = |cause| {
                UserError::NotOwner(
                    name.to_owned(),
                    folders
                        .iter()
                        .map(|folder| folder.display().to_string())
                        .collect::<Vec<_>>()
                        .join(", "),
                    cause,
                )
            };
            return folders
                .iter()
                .try_for_each(|folder| files::writable_folder(folder))
                .map_err(unwritable);
        }
    }
    Ok(folders
        .iter()
        .try_for_each(|folder| files::writable_folder(folder))?)
}

#[expect(
    unsafe_code,
    reason = "jobs inherit the environment, which still describes root"
)]
fn switch_to(user: &User) -> nix::Result<()> {
    let name = CString::new(user.name.as_str()).map_err(|_| nix::Error::EINVAL)?;
    // PAM needs this group, and a unit can give it to the API alone. No other group of root's stays.
    let shadow = unistd::Group::from_name("shadow")
        .ok()
        .flatten()
        .map(|group| group.gid);
    let mut groups = unistd::getgrouplist(&name, user.gid)?;
    groups.extend(
        unistd::getgroups()?
            .into_iter()
            .filter(|held| Some(*held) == shadow),
    );
    unistd::setgroups(&groups)?;
    unistd::setgid(user.gid)?;
    unistd::setuid(user.uid)?;
    // SAFETY: a daemon settles before it starts its first thread.
    unsafe {
        std::env::set_var("HOME", &user.dir);
        std::env::set_var("USER", &user.name);
        std::env::set_var("LOGNAME", &user.name);
    }
    Ok(())
}

/// The names of the groups that a user of this host is in. It blocks on the user database.
pub fn groups_of(name: &str) -> Vec<String> {
    let ids = || {
        let user = User::from_name(name).ok()??;
        unistd::getgrouplist(&CString::new(name).ok()?, user.gid).ok()
    };
    let name_of = |id| Some(unistd::Group::from_gid(id).ok()??.name);
    ids().into_iter().flatten().filter_map(name_of).collect()
}

/// Raises the limit on open files as far as allowed, and returns it.
pub fn raise_open_file_limit() -> nix::Result<u64> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    Ok(most)
}

/// Gives freed memory back to the system. Otherwise glibc keeps what a burst of logins allocated.
#[cfg_attr(
    target_env = "gnu",
    expect(unsafe_code, reason = "nix has no wrapper for this call")
)]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and holds the allocator's own locks.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// From now on this thread, and whatever it starts, waits for a busy core when it wakes, and does not take one from another thread.
/// Its share of the CPU stays. A policy that the operator has chosen stays too.
#[expect(unsafe_code, reason = "nix has no wrapper for these calls")]
pub fn schedule_as_batch() {
    use nix::libc::{
        SCHED_BATCH, SCHED_OTHER, sched_getscheduler, sched_param, sched_setscheduler,
    };
    // SAFETY: zero is a valid value of each field, and the call only reads them. If it fails, the policy stays.
    unsafe {
        if sched_getscheduler(0) == SCHED_OTHER {
            sched_setscheduler(0, SCHED_BATCH, &std::mem::zeroed::<sched_param>());
        }
    }
}

/// The time since boot. Unlike `Instant` it counts a suspend, so a deadline passes during one.
pub fn uptime() -> Duration {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME);
    now.expect("Linux has had this clock since 2.6.39").into()
}

/// SIGTERM and SIGINT.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
