use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// A minion's name. Case matters.
///
/// It holds nothing that a terminal, a glob, a comma list or a file name would read as more than
/// text, so it can be printed as it is and always names exactly one minion.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "SmolStr")]
pub struct MinionId(pub(crate) SmolStr);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MinionIdError {
    #[error("a minion id cannot be empty")]
    Empty,
    #[error("a minion id has at most {most} bytes, and this one has {0}", most = MinionId::MAX_BYTES)]
    TooLong(usize),
    #[error("the minion id {id:?} holds {found:?}, which an id cannot")]
    Character { id: String, found: char },
    #[error("the minion id {0:?} cannot start or end with a space, or be only dots")]
    Shape(String),
}

impl MinionId {
    pub const MAX_BYTES: usize = 255;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_allowed(c: char) -> bool {
    match c {
        '/' | '\\' | ',' | '*' | '?' | '[' | ']' => false,
        ' '..='~' => true,
        _ => c.is_alphanumeric(),
    }
}

impl MinionId {
    /// Whether it looks like a host name, as nearly all ids do. That is much quicker than [`Self::check`].
    pub(crate) fn is_plain(id: &str) -> bool {
        let is_allowed =
            |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'.' | b'_');
        id.len() <= Self::MAX_BYTES
            && id.bytes().next().is_some_and(|first| first != b'.')
            && id.bytes().all(is_allowed)
    }

    pub(crate) fn check(id: &str) -> Result<(), MinionIdError> {
        if id.is_empty() {
            Err(MinionIdError::Empty)
        } else if id.len() > Self::MAX_BYTES {
            Err(MinionIdError::TooLong(id.len()))
        } else if let Some(found) = id.chars().find(|c| !is_allowed(*c)) {
            let id = id.to_owned();
            Err(MinionIdError::Character { id, found })
        } else if id.trim() != id || id.chars().all(|c| c == '.') {
            Err(MinionIdError::Shape(id.to_owned()))
        } else {
            Ok(())
        }
    }
}

impl FromStr for MinionId {
    type Err = MinionIdError;

    fn from_str(id: &str) -> Result<Self, MinionIdError> {
        Self::check(id).map(|()| Self(id.into()))
    }
}

impl TryFrom<SmolStr> for MinionId {
    type Error = MinionIdError;

    fn try_from(id: SmolStr) -> Result<Self, MinionIdError> {
        Self::check(&id).map(|()| Self(id))
    }
}

impl Borrow<str> for MinionId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MinionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_plain_id_passes_the_full_check() {
        let all = (0..=u8::MAX).map(char::from);
        let pairs = all
            .clone()
            .flat_map(|a| all.clone().map(move |b| String::from_iter([a, b])));
        let ids = pairs
            .chain(all.clone().map(String::from))
            .chain([0, 255, 256].map(|length| "a".repeat(length)));
        let plain = Vec::from_iter(ids.filter(|id| MinionId::is_plain(id)));
        assert_eq!(plain.len(), 64 * 65 + 64 + 1);
        assert!(plain.iter().all(|id| MinionId::check(id).is_ok()));
    }

    #[test]
    fn unusual_names_are_kept_exactly() {
        for id in [
            "web1",
            "Web1",
            "db.example.com",
            "my host",
            "a>b",
            "007",
            "büro-1",
        ] {
            assert_eq!(id.parse::<MinionId>().unwrap().as_str(), id);
        }
    }

    #[test]
    fn ambiguous_names_are_refused_also_from_the_wire() {
        let long = "a".repeat(256);
        for id in [
            "",
            "*",
            "a/b",
            "..",
            " a",
            "a,b",
            "a\n",
            "\x1b[2J",
            "a\u{202e}b",
            &long,
        ] {
            assert!(id.parse::<MinionId>().is_err(), "{id:?}");
            assert!(codec::decode::<MinionId>(&codec::encode(id)).is_err());
        }
    }
}
