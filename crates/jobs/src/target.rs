use std::collections::BTreeSet;

use brine_protocol::MinionId;
use brine_protocol::operator::Target;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("{glob:?} is not a valid glob, at character {position}: {cause}")]
    Glob {
        glob: String,
        position: usize,
        cause: &'static str,
    },
    #[error("a glob has at most {most} bytes, and this one has {0}", most = Glob::MAX_BYTES)]
    TooLong(usize),
}

/// A shell pattern (`*`, `?`, `[a-z]`, `[!a]`) that must match a whole id. Case matters.
#[derive(Clone, Debug)]
pub struct Glob(glob::Pattern);

impl Glob {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(text: &str) -> Result<Self, TargetError> {
        if text.len() > Self::MAX_BYTES {
            return Err(TargetError::TooLong(text.len()));
        }
        // `**` means something only in paths, and the library refuses it elsewhere.
        let mut characters: Vec<_> = text.chars().collect();
        characters.dedup_by(|a, b| *a == '*' && *b == '*');
        let pattern = glob::Pattern::new(&String::from_iter(characters));
        pattern.map(Self).map_err(|error| TargetError::Glob {
            glob: text.to_owned(),
            position: error.pos + 1,
            cause: error.msg,
        })
    }

    /// The one id that it matches, if it holds no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.contains(['*', '?', '[']))
    }

    pub fn matches(&self, id: &MinionId) -> bool {
        self.0.matches(id.as_str())
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    /// In order, each once.
    pub targets: Vec<MinionId>,
    /// Listed, and not on the roster.
    pub unknown: Vec<MinionId>,
}

/// `roster` is the accepted minions, in order.
pub fn resolve<'a>(
    target: &Target,
    roster: impl Iterator<Item = &'a MinionId>,
) -> Result<Resolved, TargetError> {
    Ok(match target {
        Target::Glob(text) => {
            let glob = Glob::new(text)?;
            let targets = roster.filter(|id| glob.matches(id)).cloned().collect();
            Resolved {
                targets,
                unknown: Vec::new(),
            }
        }
        Target::List(ids) => {
            let mut wanted: BTreeSet<_> = ids.iter().collect();
            let targets = roster.filter(|id| wanted.remove(id)).cloned().collect();
            Resolved {
                targets,
                unknown: wanted.into_iter().cloned().collect(),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(names: &str) -> Vec<MinionId> {
        names
            .split_whitespace()
            .map(|name| name.parse().unwrap())
            .collect()
    }

    const ROSTER: &str = ".dot Web1 db1 db2.example.com web1 web10";

    #[test]
    fn globs_match_whole_ids() {
        for (glob, expected) in [
            ("*", ROSTER),
            ("web1", "web1"),
            ("web?", "web1"),
            ("web**", "web1 web10"),
            ("[!a-v]eb1", "Web1 web1"),
            ("*.example.com", "db2.example.com"),
            ("db", ""),
        ] {
            let resolved = resolve(&Target::Glob(glob.into()), ids(ROSTER).iter()).unwrap();
            assert_eq!(resolved.targets, ids(expected), "{glob}");
        }
    }

    #[test]
    fn a_broken_glob_says_where() {
        assert!(matches!(
            Glob::new("web[1"),
            Err(TargetError::Glob { position: 4, .. })
        ));
    }

    #[test]
    fn a_list_names_its_typos() {
        let resolved = resolve(&Target::List(ids("web1 typo db1 web1")), ids(ROSTER).iter());
        assert_eq!(
            resolved,
            Ok(Resolved {
                targets: ids("db1 web1"),
                unknown: ids("typo")
            })
        );
    }
}
