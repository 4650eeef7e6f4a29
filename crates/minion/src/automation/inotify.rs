//! The `inotify` beacon.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use brine_pattern::{Flags, Regexp, Wildcard};
use brine_protocol::Value;
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, WatchDescriptor};
use serde_json::json;

use super::beacons::{Found, Settings};

const CHANGES: [(&str, Mask); 12] = [
    ("access", Mask::IN_ACCESS),
    ("attrib", Mask::IN_ATTRIB),
    ("close_nowrite", Mask::IN_CLOSE_NOWRITE),
    ("close_write", Mask::IN_CLOSE_WRITE),
    ("create", Mask::IN_CREATE),
    ("delete", Mask::IN_DELETE),
    ("delete_self", Mask::IN_DELETE_SELF),
    ("modify", Mask::IN_MODIFY),
    ("move_self", Mask::IN_MOVE_SELF),
    ("moved_from", Mask::IN_MOVED_FROM),
    ("moved_to", Mask::IN_MOVED_TO),
    ("open", Mask::IN_OPEN),
];

const MAX_WATCHES: usize = 50_000;

/// The rest waits in the kernel until the next look.
const MAX_FOUND: usize = 1_000;

pub(super) struct Watches {
    roots: Vec<Root>,
    /// Whether the same change to the same file is told of once in each look.
    coalesces: bool,
    inotify: Option<Inotify>,
    /// Each with the places of the roots that it is watched for.
    watched: HashMap<WatchDescriptor, (PathBuf, HashSet<usize>)>,
}

struct Root {
    path: PathBuf,
    mask: Mask,
    recurses: bool,
    adds_new: bool,
    excluded: Vec<Exclusion>,
    /// The watch on the path itself, and the inode that it is of.
    watch: Option<(WatchDescriptor, u64)>,
    was_looked_at: bool,
}

enum Exclusion {
    Start(String),
    Glob(String),
    Regex(Regexp),
}

impl Exclusion {
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::String(glob) if glob.contains('*') => Some(Self::Glob(glob.clone())),
            Value::String(start) => Some(Self::Start(start.clone())),
            _ => Regexp::new(value.as_object()?.keys().next()?, Flags::default())
                .ok()
                .map(Self::Regex),
        }
    }

    fn holds(&self, path: &str) -> bool {
        match self {
            Self::Start(start) => path.starts_with(start),
            Self::Glob(glob) => Wildcard::new(glob).matches(path),
            Self::Regex(regex) => regex.is_found(path.as_bytes()).unwrap_or(false),
        }
    }
}

impl Root {
    fn read((path, settings): (String, Value)) -> Result<Self, String> {
        let mut settings = Settings::of(settings)?;
        let mask = |names: &Value| {
            let named = |name: &Value| {
                CHANGES
                    .iter()
                    .find(|(known, _)| name == known)
                    .map(|(_, mask)| *mask)
            };
            names
                .as_array()?
                .iter()
                .map(named)
                .collect::<Option<Mask>>()
        };
        let root = Self {
            path: Some(PathBuf::from(&path))
                .filter(|path| path.is_absolute())
                .ok_or_else(|| format!("{path:?} does not start with /"))?,
            mask: settings
                .take("mask", mask)?
                .unwrap_or(Mask::IN_CREATE | Mask::IN_DELETE | Mask::IN_MODIFY),
            recurses: settings.flag("recurse", false)?,
            adds_new: settings.flag("auto_add", false)?,
            excluded: settings
                .take("exclude", |all| {
                    all.as_array()?.iter().map(Exclusion::read).collect()
                })?
                .unwrap_or_default(),
            watch: None,
            was_looked_at: false,
        };
        settings.finish().map(|()| root)
    }

    /// What a new folder has gained before it was watched.
    fn contents(&self, folder: &Path) -> Found {
        let (mut found, mut rest) = (Found::new(), vec![folder.to_owned()]);
        while found.len() < MAX_FOUND
            && let Some(folder) = rest.pop()
        {
            for entry in folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_FOUND)
            {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                found.extend(self.report(
                    &entry.path(),
                    if is_folder {
                        Mask::IN_CREATE | Mask::IN_ISDIR
                    } else {
                        Mask::IN_CREATE
                    },
                ));
                rest.extend((is_folder && self.recurses).then(|| entry.path()));
            }
        }
        found
    }

    fn report(&self, path: &Path, change: Mask) -> Option<(String, Value)> {
        let (name, _) = CHANGES
            .iter()
            .find(|(_, mask)| self.mask.intersects(*mask & change))?;
        let kind = format!(
            "IN_{}{}",
            name.to_uppercase(),
            if change.contains(Mask::IN_ISDIR) {
                "|IN_ISDIR"
            } else {
                ""
            }
        );
        let path = path.to_string_lossy();
        let is_wanted = !self.excluded.iter().any(|one| one.holds(&path));
        is_wanted.then(|| {
            (
                self.path.to_string_lossy().into_owned(),
                json!({"path": path, "change": kind}),
            )
        })
    }
}

impl Watches {
    pub(super) fn read(settings: &mut Settings) -> Result<Self, String> {
        Ok(Self {
            roots: settings
                .section("files")?
                .into_iter()
                .map(Root::read)
                .collect::<Result<_, _>>()?,
            coalesces: settings.flag("coalesce", false)?,
            inotify: None,
            watched: HashMap::new(),
        })
    }

    /// What has happened since the last call. The first call begins to watch.
    pub(super) fn changes(&mut self) -> Found {
        if self.inotify.is_none() {
            let made = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
            self.inotify = made
                .inspect_err(|error| tracing::warn!("the inotify beacon cannot start: {error}"))
                .ok();
        }
        let mut found = Found::new();
        while found.len() < MAX_FOUND
            && let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events)
        {
            for event in events {
                if event.mask.contains(Mask::IN_Q_OVERFLOW) {
                    tracing::warn!(
                        "files change faster than the inotify beacon reads, so it has missed some changes"
                    );
                }
                let Some((folder, places)) = self.watched.get(&event.wd).cloned() else {
                    continue;
                };
                let path = event.name.map_or(folder.clone(), |name| folder.join(name));
                for place in places {
                    let is_new = |one: &(String, Value)| !self.coalesces || !found.contains(one);
                    found.extend(self.roots[place].report(&path, event.mask).filter(is_new));
                    if self.roots[place].adds_new
                        && event.mask.contains(Mask::IN_ISDIR)
                        && event.mask.intersects(Mask::IN_CREATE | Mask::IN_MOVED_TO)
                    {
                        self.add(place, &path);
                        found.extend(self.roots[place].contents(&path));
                    }
                }
                if event.mask.contains(Mask::IN_IGNORED) {
                    self.watched.remove(&event.wd);
                }
            }
        }
        (0..self.roots.len()).for_each(|place| found.extend(self.renew(place)));
        found
    }

    /// Editors and states replace a file by another. That counts as a change to it, and the new one is watched.
    fn renew(&mut self, place: usize) -> Option<(String, Value)> {
        let root = &mut self.roots[place];
        let path = root.path.clone();
        let inode = path
            .metadata()
            .ok()
            .map(|about| std::os::unix::fs::MetadataExt::ino(&about));
        let (was_looked_at, before) =
            (std::mem::replace(&mut root.was_looked_at, true), root.watch);
        if before
            .is_some_and(|(watch, known)| Some(known) == inode && self.watched.contains_key(&watch))
        {
            return None;
        }
        self.roots[place].watch = inode.and_then(|inode| Some((self.add(place, &path)?, inode)));
        let change = match (before, self.roots[place].watch) {
            (Some(_), Some(_)) => Mask::IN_MODIFY | Mask::IN_CLOSE_WRITE,
            (None, Some(_)) if was_looked_at => Mask::IN_CREATE,
            (Some(_), None) => Mask::IN_DELETE,
            _ => return None,
        };
        self.roots[place].report(&path, change)
    }

    fn add(&mut self, place: usize, path: &Path) -> Option<WatchDescriptor> {
        let (root, mut first, mut rest) = (&self.roots[place], None, vec![path.to_owned()]);
        // Two roots may share a folder, so each adds to what is watched there.
        let mask = root.mask
            | Mask::IN_CREATE
            | Mask::IN_MOVED_TO
            | Mask::from_bits_retain(nix::libc::IN_MASK_ADD);
        while let Some(path) = rest.pop() {
            if self.watched.len() >= MAX_WATCHES {
                tracing::warn!(
                    "the inotify beacon watches at most {MAX_WATCHES} folders, and not {path:?}"
                );
                break;
            }
            let added = self.inotify.as_ref()?.add_watch(&path, mask);
            let Ok(watch) =
                added.inspect_err(|error| tracing::debug!("cannot watch {path:?}: {error}"))
            else {
                continue;
            };
            let below = root
                .recurses
                .then(|| path.read_dir().ok())
                .flatten()
                .into_iter()
                .flatten()
                .flatten();
            rest.extend(
                below
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
            let known = self.watched.entry(watch).or_default();
            known.0 = path;
            known.1.insert(place);
            first.get_or_insert(watch);
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_is_replaced_stays_watched_and_so_does_a_new_folder() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name).to_string_lossy().into_owned();
        fs::write(at("conf"), "1").unwrap();
        fs::create_dir(at("tree")).unwrap();
        let tree = json!({"recurse": true, "auto_add": true, "mask": ["close_write"], "exclude": ["*.swp"]});
        let mut watches = Watches::read(
            &mut Settings::of(json!({"files": {at("conf"): null, at("tree"): tree}})).unwrap(),
        )
        .unwrap();
        let mut seen = || Vec::from_iter(watches.changes().into_iter().map(|(_, data)| data));
        assert!(seen().is_empty());

        fs::write(at("new"), "2").unwrap();
        fs::rename(at("new"), at("conf")).unwrap();
        fs::create_dir(at("tree/inner")).unwrap();
        assert_eq!(seen(), [json!({"path": at("conf"), "change": "IN_MODIFY"})]);

        fs::write(at("tree/inner/a.swp"), "").unwrap();
        fs::write(at("tree/inner/a"), "").unwrap();
        fs::remove_file(at("conf")).unwrap();
        let expected = [("tree/inner/a", "IN_CLOSE_WRITE"), ("conf", "IN_DELETE")];
        assert_eq!(
            seen(),
            expected.map(|(name, change)| json!({"path": at(name), "change": change}))
        );
    }
}
