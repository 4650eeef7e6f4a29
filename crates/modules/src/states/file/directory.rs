//! The state of a folder, and the removal of what does not belong in one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_pattern::{Flags, Regexp, Wildcard};
use brine_protocol::{Map, Value};
use serde_json::json;

use super::attributes::{Attributes, Ownership};
use super::content::{one, outcome};
use super::target::{Target, follow};
use crate::arguments::Mode;
use crate::file::{make_folders, remove_any};
use crate::function::functions;
use crate::reply::{Answer, invalid};
use crate::states::{Outcome, Step};

const MAX_DEPTH: usize = 256;

const RECURSE: [&str; 6] = [
    "user",
    "group",
    "mode",
    "ignore_files",
    "ignore_dirs",
    "silent",
];

functions!(
    /// Makes a folder, with its owner and its `mode`, which may also be written `dir_mode`.
    ///
    /// - `recurse`: a list of `user`, `group` and `mode`, which are then set on all that is in the
    ///   folder, down to `max_depth`. Files get `file_mode`, or else `mode`. The list may also have `ignore_files`,
    ///   `ignore_dirs`, and `silent` for a short report. No link in the folder is followed.
    /// - `children_only`: the folder itself is left as it is.
    /// - `clean`: removes all that is in the folder, except the paths of the file states that this
    ///   one requires, and those that match `exclude_pat`. A pattern is a glob, or `E@` and a regular
    ///   expression.
    /// - `force`: replaces a file that is in the way. `backupname` moves it there instead.
    /// - `allow_symlink`: if off, a link to a folder is in the way too.
    fn directory(
        step: Step,
        name: Target,
        ownership: Ownership,
        #[keyword] mode: Option<Mode>,
        #[keyword] dir_mode: Option<Mode>,
        #[keyword] file_mode: Option<Mode>,
        #[keyword] makedirs: bool,
        #[keyword] recurse: Vec<String>,
        #[keyword] max_depth: Option<u32>,
        #[keyword] children_only: bool,
        #[keyword] clean: bool,
        #[keyword] exclude_pat: Vec<String>,
        #[keyword] force: bool,
        #[keyword] backupname: Option<PathBuf>,
        #[keyword]
        #[default("True")]
        allow_symlink: bool,
    ) -> Answer<Outcome> {
        if recurse.iter().any(|word| !RECURSE.contains(&&**word)) {
            return Err(invalid(format!(
                "recurse must be a list of {}",
                RECURSE.join(", ")
            )));
        }
        let path = name.followed()?;
        let (key, what) = (
            path.display().to_string(),
            format!("Directory {}", path.display()),
        );
        let wanted = ownership.clone().resolve(&step, dir_mode.or(mode))?;
        let mut changes = Map::new();
        if !path.is_dir() || (path.is_symlink() && !allow_symlink) {
            if path.symlink_metadata().is_ok() {
                let (name, report) = super::links::clear_the_way(
                    &step,
                    &path,
                    force,
                    backupname.as_deref(),
                    makedirs,
                )?;
                changes.insert(name.into(), report);
            }
            if !step.is_test() {
                wanted.need_parent(&path, makedirs, wanted.mode)?;
                make_folders(&path, &wanted.owner, wanted.mode)?;
            }
            changes.insert(key, json!({"directory": "new"}));
            return Ok(outcome(&step, what, changes));
        }

        let real = follow(&path)?;
        let own = if children_only {
            Map::new()
        } else {
            wanted.enforce(&step, &real)?
        };
        if !own.is_empty() {
            // Salt reports them twice, and scripts read either.
            changes.extend(
                own.clone()
                    .into_iter()
                    .filter(|_| !step.is_test() && recurse.is_empty()),
            );
            changes.insert(key, own.into());
        }
        let has = |word: &str| recurse.iter().any(|given| given == word);
        let inner = Ownership {
            user: ownership.user.filter(|_| has("user")),
            group: ownership.group.filter(|_| has("group")),
        };
        let folders = inner.resolve(&step, wanted.mode.filter(|_| has("mode")))?;
        let files = folders.with_mode(file_mode.or(mode).filter(|_| has("mode")));
        let mut below = Map::new();
        let depth = max_depth.map_or(MAX_DEPTH, |depth| depth as usize);
        walk(
            &step,
            &path,
            (!recurse.is_empty()).then_some(depth),
            &mut |child, is_folder| {
                let wanted =
                    [(&files, "ignore_files"), (&folders, "ignore_dirs")][usize::from(is_folder)];
                note(
                    &mut below,
                    child,
                    (!has(wanted.1)).then_some(wanted.0),
                    &step,
                )
                .map(|()| true)
            },
        )?;
        changes.extend(if has("silent") && !below.is_empty() {
            one("recursion", "Changes silenced")
        } else {
            below
        });
        if clean {
            let Cleaned { all, tops } =
                self::clean(&step, &path, BTreeSet::new(), &Patterns(exclude_pat))?;
            changes.extend(
                all.into_iter()
                    .map(|path| (path, json!({"removed": "Removed due to clean"}))),
            );
            changes.extend(
                (!tops.is_empty() && !step.is_test()).then(|| ("removed".to_owned(), tops.into())),
            );
        }
        Ok(outcome(&step, what, changes))
    }
);

fn note(
    changes: &mut Map<String, Value>,
    path: &Path,
    wanted: Option<&Attributes>,
    step: &Step,
) -> Answer<()> {
    let differences = wanted
        .map(|wanted| wanted.enforce(step, path))
        .transpose()?;
    changes.extend(
        differences
            .filter(|some| !some.is_empty())
            .map(|some| (path.display().to_string(), some.into())),
    );
    Ok(())
}

/// Visits what is in a folder, and enters each folder for which `visit` gives true, `depth` times.
/// Without a depth it visits nothing.
pub(super) fn walk(
    step: &Step,
    folder: &Path,
    depth: Option<usize>,
    visit: &mut dyn FnMut(&Path, bool) -> Answer<bool>,
) -> Answer<()> {
    let Some(depth) = depth else {
        return Ok(());
    };
    step.check()?;
    let children = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut children = children.about("list", folder)?;
    children.sort_by_key(fs::DirEntry::file_name);
    for child in children {
        let (path, is_folder) = (child.path(), child.file_type()?.is_dir());
        if visit(&path, is_folder)? && is_folder {
            walk(step, &path, depth.min(MAX_DEPTH).checked_sub(1), visit)?;
        }
    }
    Ok(())
}

/// Globs, and regular expressions that start with `E@`.
pub(super) struct Patterns(pub(super) Vec<String>);

impl Patterns {
    pub(super) fn matches(&self, path: &str) -> Answer<bool> {
        for pattern in &self.0 {
            if match pattern.strip_prefix("E@") {
                Some(regex) => Regexp::new(regex, Flags::default())?.is_found(path.as_bytes())?,
                None => Wildcard::new(pattern).matches(path),
            } {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(super) struct Cleaned {
    all: Vec<String>,
    /// Those whose folder stays.
    pub(super) tops: Vec<String>,
}

/// Removes what is in `root`, unless this is a dry run. It spares `kept`, what the states that this
/// one requires manage, what is excluded, and the folders that hold any of those.
pub(super) fn clean(
    step: &Step,
    root: &Path,
    mut kept: BTreeSet<PathBuf>,
    excluded: &Patterns,
) -> Answer<Cleaned> {
    let required = step
        .task
        .required
        .iter()
        .filter(|state| state.module == "file");
    let whole: BTreeSet<PathBuf> = required
        .map(|state| Path::new(&state.name).components().collect())
        .collect();
    let mut found = Vec::new();
    walk(step, root, Some(MAX_DEPTH), &mut |path, _| {
        let is_spared = whole.contains(path)
            || excluded.matches(&path.strip_prefix(root)?.to_string_lossy())?;
        if is_spared {
            kept.insert(path.to_owned());
        }
        found.push(path.to_owned());
        Ok(!is_spared)
    })?;
    let kept: BTreeSet<_> = kept
        .iter()
        .flat_map(|path| path.ancestors())
        .chain([root])
        .collect();
    found.retain(|path| !kept.contains(&**path));
    let tops: Vec<_> = found
        .iter()
        .filter(|path| path.parent().is_some_and(|folder| kept.contains(folder)))
        .collect();
    for path in tops.iter().filter(|_| !step.is_test()) {
        remove_any(path)?;
    }
    let shown = |path: &PathBuf| path.display().to_string();
    Ok(Cleaned {
        tops: tops.into_iter().map(shown).collect(),
        all: found.iter().map(shown).collect(),
    })
}
