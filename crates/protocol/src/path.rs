//! Names that reach across tiers.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{MinionId, MinionIdError};

/// The most tiers that a path may cross.
pub const MAX_TIERS: usize = 32;

/// A minion or a branch, as seen from one cluster: `web1`, `eu/rack7/web1`, or `eu/rack7/`.
///
/// A branch's path ends in a slash, so a branch and a minion can share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "SmolStr")]
pub struct FleetPath(SmolStr);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error(transparent)]
    Name(#[from] MinionIdError),
    #[error("a path crosses at most {MAX_TIERS} tiers")]
    TooDeep,
}

impl FleetPath {
    /// A branch directly below this cluster.
    pub fn of_branch(name: &MinionId) -> Self {
        Self(format!("{name}/").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its name, for a command that a message suggests and someone will paste into a root shell.
    pub fn as_shell_word(&self) -> Cow<'_, str> {
        shlex::try_quote(self.name()).expect("a name holds no NUL")
    }

    /// The `brine-key` command that accepts its key.
    pub fn accept_command(&self) -> String {
        let role = if self.is_branch() { "--as-syndic " } else { "" };
        format!("brine-key {role}-a {}", self.as_shell_word())
    }

    pub fn is_branch(&self) -> bool {
        self.0.as_bytes().last() == Some(&b'/')
    }

    /// The minion's id, or the branch's own name.
    pub fn name(&self) -> &str {
        self.split_last().1
    }

    /// The branch that it is in, such as `eu/rack7`. Empty for this cluster.
    pub fn parent(&self) -> &str {
        self.split_last().0
    }

    fn split_last(&self) -> (&str, &str) {
        let bare = self.0.trim_end_matches('/');
        bare.rsplit_once('/').unwrap_or(("", bare))
    }

    /// Who holds the key in this cluster that vouches for it: the minion itself, or the first
    /// branch on the way.
    pub fn holder(&self) -> &str {
        self.0
            .bytes()
            .position(|byte| byte == b'/')
            .map_or(&self.0, |end| &self.0[..=end])
    }

    /// Whether this cluster holds its key.
    pub fn is_local(&self) -> bool {
        self.holder().len() == self.0.len()
    }

    /// The first branch on the way, which may be itself.
    pub fn first_branch(&self) -> Option<Self> {
        let holder = self.holder();
        holder.ends_with('/').then(|| Self(holder.into()))
    }

    /// How the cluster above sees it, if `branch` is that one's name for this cluster.
    pub fn under(&self, branch: &Self) -> Result<Self, PathError> {
        let path = [branch.as_str(), self.as_str()].concat();
        check_depth(&path)?;
        Ok(Self(path.into()))
    }

    /// How `branch` sees it, if it is in there.
    pub fn within(&self, branch: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(branch.as_str())?;
        (branch.is_branch() && !rest.is_empty()).then(|| Self(rest.into()))
    }

    /// Without its branches.
    pub fn bare(&self) -> Self {
        match self.parent() {
            "" => self.clone(),
            parent => Self(self.0[parent.len() + 1..].into()),
        }
    }
}

fn check_depth(path: &str) -> Result<(), PathError> {
    (path.matches('/').count() < MAX_TIERS)
        .then_some(())
        .ok_or(PathError::TooDeep)
}

impl From<MinionId> for FleetPath {
    fn from(id: MinionId) -> Self {
        Self(id.0)
    }
}

impl FromStr for FleetPath {
    type Err = PathError;

    fn from_str(path: &str) -> Result<Self, PathError> {
        SmolStr::new(path).try_into()
    }
}

impl TryFrom<SmolStr> for FleetPath {
    type Error = PathError;

    fn try_from(path: SmolStr) -> Result<Self, PathError> {
        if !MinionId::is_plain(&path) {
            check_depth(&path)?;
            let names = path.strip_suffix('/').unwrap_or(&path);
            names.split('/').try_for_each(MinionId::check)?;
        }
        Ok(Self(path))
    }
}

impl Borrow<str> for FleetPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FleetPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> FleetPath {
        text.parse().unwrap()
    }

    #[test]
    fn a_path_comes_apart() {
        for (text, holder, parent, name, bare) in [
            ("web1", "web1", "", "web1", "web1"),
            ("eu/", "eu/", "", "eu", "eu/"),
            ("eu/eu", "eu/", "eu", "eu", "eu"),
            ("eu/rack7/", "eu/", "eu", "rack7", "rack7/"),
            ("eu/rack7/web1", "eu/", "eu/rack7", "web1", "web1"),
        ] {
            let path = path(text);
            assert_eq!(
                (
                    path.holder(),
                    path.parent(),
                    path.name(),
                    path.bare().as_str()
                ),
                (holder, parent, name, bare)
            );
        }
    }

    #[test]
    fn no_path_leaves_its_branch() {
        for text in [
            "",
            "/",
            "/web1",
            "eu//web1",
            "../us/web1",
            "eu/..",
            "eu//",
            "eu/*",
        ] {
            assert!(text.parse::<FleetPath>().is_err(), "{text}");
        }
        assert_eq!(path("europe/web1").within(&path("eu/")), None);
        assert_eq!(path("europe").within(&path("eu")), None);
        assert_eq!(
            path("a/b")
                .under(&path("eu/"))
                .unwrap()
                .within(&path("eu/")),
            Some(path("a/b"))
        );
        let deepest = path(&("b/".repeat(MAX_TIERS - 1) + "m"));
        assert_eq!(deepest.under(&path("eu/")), Err(PathError::TooDeep));
    }
}
