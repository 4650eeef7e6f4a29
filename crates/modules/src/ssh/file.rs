//! A file of keys, and whose it is.

use std::path::PathBuf;

use nix::unistd::User;
use parking_lot::Mutex;

use super::place;
use crate::reply::{Answer, invalid};
use crate::user;

/// Held from reading a file until it is written, so that no job undoes another's edit.
static EDITING: Mutex<()> = Mutex::new(());

pub(crate) enum KeyFile {
    /// Its user does not exist, so it is empty and cannot be written.
    Unowned {
        user: String,
    },
    At {
        path: PathBuf,
        user: Option<User>,
    },
}

impl KeyFile {
    /// `config` is relative to the user's home, and may hold `%h`, `%u` and `%%` as for sshd.
    pub(crate) fn of_user(name: &str, config: &str) -> Answer<Self> {
        let Some(user) = user::find(name)? else {
            return Ok(Self::Unowned {
                user: name.to_owned(),
            });
        };
        let mut expanded = String::new();
        let mut characters = config.chars();
        while let Some(c) = characters.next() {
            match (c == '%').then(|| characters.next()) {
                None | Some(Some('%')) => expanded.push(c),
                Some(Some('u')) => expanded += &user.name,
                Some(Some('h')) => expanded += &user.dir.to_string_lossy(),
                Some(_) => return Err(invalid("`config` may hold only %h, %u and %%")),
            }
        }
        Self::at(user.dir.join(expanded), Some(user))
    }

    pub(super) fn at(path: PathBuf, user: Option<User>) -> Answer<Self> {
        match path.is_absolute() {
            true => Ok(Self::At { path, user }),
            false => Err(invalid(
                "`config` must be absolute, unless it is in the home of `user`",
            )),
        }
    }

    pub(crate) fn read(&self) -> Answer<Vec<u8>> {
        match self {
            Self::Unowned { .. } => Ok(Vec::new()),
            Self::At { path, .. } => place::read(path),
        }
    }

    /// Lets `change` edit the content, and writes it if it differs and this is no dry run.
    pub(crate) fn edit<T>(
        &self,
        is_test: bool,
        change: impl FnOnce(&mut Vec<u8>) -> Answer<T>,
    ) -> Answer<T> {
        let _editing = EDITING.lock();
        let old = self.read()?;
        let mut new = old.clone();
        let answer = change(&mut new)?;
        match self {
            _ if is_test || new == old => {}
            Self::Unowned { user } => return Err(format!("User '{user}' does not exist").into()),
            Self::At {
                path,
                user: Some(User { name, dir, .. }),
            } if path.starts_with(dir) && !dir.is_dir() => {
                return Err(
                    format!("the home of {name}, {}, does not exist", dir.display()).into(),
                );
            }
            Self::At { path, user } => place::write(path, &new, user.as_ref())?,
        }
        Ok(answer)
    }
}
