//! Whether a master may publish its folders by itself.

use std::collections::BTreeSet;
use std::path::PathBuf;

use brine_protocol::revision::{Digest, Publication, RevisionId};
use serde::{Deserialize, Serialize};

/// What a look at the folders and repositories has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) revision: RevisionId,
    /// The same without Git.
    pub(super) folders: Digest,
    pub(super) filled_roots: BTreeSet<PathBuf>,
    pub(super) links: BTreeSet<PathBuf>,
    /// Whether it has no file, repository or command at all.
    pub(super) is_empty: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Current,
    Empty,
    /// This root had files at the last look, and has none now. Its disk may not be mounted.
    Emptied(PathBuf),
    /// It is stale, staged, or was rolled back.
    Differs,
    Publish,
}

/// Where the ledger has the revision that is seen now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    No,
    Earlier,
    /// It was published after the current one, so it is staged or was rolled back.
    Later,
}

impl Seen {
    /// Whether this master has only a part of the tree, as another holds the folders.
    pub(super) fn lacks_folders_of(&self, current: &Publication) -> bool {
        current.has_folders && self.filled_roots.is_empty()
    }
}

/// Like a fast-forward in Git: only a change to what was current is published.
pub(super) fn decide(
    now: &Seen,
    before: Option<&Seen>,
    current: Option<&Publication>,
    known: Known,
    has_peers: bool,
) -> Verdict {
    let emptied =
        before.and_then(|before| before.filled_roots.difference(&now.filled_roots).next());
    match (current, before, emptied) {
        (Some(current), ..) if current.revision == now.revision => Verdict::Current,
        (Some(_), _, Some(root)) => Verdict::Emptied(root.clone()),
        _ if now.is_empty => Verdict::Empty,
        (Some(current), ..) if now.lacks_folders_of(current) => Verdict::Empty,
        // A peer may have folders that belong with these repositories and commands.
        (None, ..) if has_peers && now.filled_roots.is_empty() => Verdict::Differs,
        (None, ..) if known == Known::No => Verdict::Publish,
        (Some(current), Some(before), _) if before.revision != now.revision => {
            let is_edit = before.revision == current.revision && known != Known::Later;
            // A repository speaks for itself, also to a master that has missed some of its commits.
            let follows_git = before.folders == current.folders && known == Known::No;
            match is_edit || follows_git {
                true => Verdict::Publish,
                false => Verdict::Differs,
            }
        }
        _ => Verdict::Differs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first letter stands for the folders, and the rest for the commits.
    fn seen(name: &str) -> Seen {
        Seen {
            revision: Digest::of(name.as_bytes()),
            folders: Digest::of(&name.as_bytes()[..1]),
            filled_roots: ["salt".into(), "pillar".into()].into(),
            links: BTreeSet::new(),
            is_empty: false,
        }
    }

    fn published(name: &str) -> Publication {
        let Seen {
            revision, folders, ..
        } = seen(name);
        Publication {
            revision,
            folders,
            has_folders: true,
            commits: Vec::new(),
        }
    }

    #[test]
    fn only_a_change_to_what_was_current_is_published() {
        use Known::*;
        use Verdict::*;
        #[rustfmt::skip]
        let cases = [
            ("the first", None, "a", None, No, Publish),
            ("staged before any", Some("a"), "a", None, Later, Differs),
            ("an edit", Some("a"), "b", Some("a"), No, Publish),
            ("an edit that is undone", Some("b"), "a", Some("b"), Earlier, Publish),
            ("copied from the publisher", Some("a"), "b", Some("b"), Earlier, Current),
            ("stale", Some("a"), "a", Some("b"), Earlier, Differs),
            ("stale and edited", Some("a"), "c", Some("b"), No, Differs),
            ("a new master", None, "a", Some("b"), No, Differs),
            ("rolled back", Some("b"), "b", Some("a"), Later, Differs),
            ("a push after one that it missed", Some("a1"), "a3", Some("a2"), No, Publish),
            ("a late fetch of what was rolled back", Some("a1"), "a3", Some("a2"), Later, Differs),
            ("the same, from what is current again", Some("a1"), "a2", Some("a1"), Later, Differs),
            ("a push to stale folders", Some("a1"), "a2", Some("b1"), No, Differs),
        ];
        for (case, before, now, current, known, expected) in cases {
            let (before, current) = (before.map(seen), current.map(published));
            let verdict = decide(&seen(now), before.as_ref(), current.as_ref(), known, true);
            assert_eq!(verdict, expected, "{case}");
        }
    }

    #[test]
    fn a_root_that_has_vanished_is_not_published_as_empty() {
        let mut now = seen("b");
        now.filled_roots.remove(&PathBuf::from("pillar"));
        let verdict = decide(
            &now,
            Some(&seen("a")),
            Some(&published("a")),
            Known::No,
            false,
        );
        assert_eq!(verdict, Verdict::Emptied("pillar".into()));
        now.is_empty = true;
        assert_eq!(decide(&now, None, None, Known::No, false), Verdict::Empty);
    }

    #[test]
    fn repositories_are_not_published_without_the_folders_of_a_peer() {
        let now = Seen {
            filled_roots: BTreeSet::new(),
            ..seen("b1")
        };
        let verdict = |current, has_peers| decide(&now, None, current, Known::No, has_peers);
        let current = published("a1");
        assert_eq!(verdict(None, false), Verdict::Publish);
        assert_eq!(verdict(None, true), Verdict::Differs);
        assert_eq!(verdict(Some(&current), true), Verdict::Empty);
    }
}
