//! Copies a folder of the tree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brine_protocol::{Map, Value};
use serde_json::json;

use super::attributes::{Attributes, Ownership};
use super::content::{Content, FileMode, Placement, one, outcome};
use super::directory::{Patterns, clean as clean_folder};
use super::managed::{Templating, usual_if};
use super::target::{Target, follow};
use crate::arguments::Mode;
use crate::file::{make_folders, replace_with_link};
use crate::function::functions;
use crate::reply::{Answer, invalid};
use crate::source::Source;
use crate::states::{Outcome, Step};

functions!(
    /// Copies a `salt://` folder into the folder `name`, each file as `file.managed` does. Of a list
    /// of sources, the first that exists is used.
    ///
    /// - `include_pat`, `exclude_pat`: choose files by their path in the source. A pattern is a glob,
    ///   or `E@` and a regular expression. `maxdepth` is how many folders deep to go.
    /// - `include_empty`: also makes the folders that get no file.
    /// - `keep_symlinks`: copies a link as a link, and not what it leads to.
    /// - `clean`: removes all else, as `file.directory` does.
    fn recurse(
        step: Step,
        name: Target,
        source: Vec<Source>,
        templating: Templating,
        ownership: Ownership,
        #[keyword] dir_mode: Option<Mode>,
        #[keyword] file_mode: Option<FileMode>,
        #[keyword] include_pat: Vec<String>,
        #[keyword] exclude_pat: Vec<String>,
        #[keyword] maxdepth: Option<u32>,
        #[keyword] include_empty: bool,
        #[keyword] keep_symlinks: bool,
        #[keyword] clean: bool,
        #[keyword]
        #[default("True")]
        replace: bool,
        #[keyword] backup: Option<String>,
        #[keyword] show_changes: Option<bool>,
        #[keyword] _makedirs: bool,
        #[keyword] _sym_mode: Option<Mode>,
        #[keyword] _keep_source: bool,
    ) -> Answer<Outcome> {
        let (root, tree) = (name.followed()?, step.scoped.files()?);
        let places = source
            .iter()
            .map(|one| one.in_tree(&step.scoped))
            .collect::<Option<Vec<_>>>();
        let places = places.ok_or_else(|| invalid("each source must start with salt://"))?;
        let found = places
            .iter()
            .find(|(environment, folder)| tree.has_folder(environment, folder));
        let (environment, folder) =
            *found.ok_or("none of the specified sources is a folder of the tree")?;
        let (included, excluded) = (Patterns(include_pat), Patterns(exclude_pat));
        let folders = ownership.clone().resolve(&step, dir_mode)?;
        let mut placement = Placement::default();
        (placement.backup, placement.show_changes) = (backup, show_changes);

        let mut copy = Copy {
            step: &step,
            folders: &folders,
            changes: Map::new(),
            kept: BTreeSet::new(),
        };
        let made_root = copy.folder(&root)?;
        let mut links: Vec<PathBuf> = Vec::new();
        let mut chosen = Vec::new();
        for (relative, mut entry) in tree.list(environment, folder)? {
            entry.link.take_if(|_| !keep_symlinks);
            let is_link = entry.link.is_some();
            if maxdepth.is_some_and(|most| relative.matches('/').count() > most as usize)
                || (entry.is_folder && !include_empty && !is_link)
                || links
                    .iter()
                    .any(|link| Path::new(&relative).starts_with(link))
                || excluded.matches(&relative)?
                || !(included.0.is_empty() || included.matches(&relative)?)
            {
                continue;
            }
            links.extend(is_link.then(|| relative.clone().into()));
            chosen.push((relative, entry));
        }
        tree.fetch(
            chosen
                .iter()
                .map(|(_, entry)| entry)
                .filter(|entry| entry.link.is_none()),
        )?;
        for (relative, entry) in chosen {
            step.check()?;
            let path = root.join(&relative);
            let parents: Vec<_> = path
                .ancestors()
                .skip(1)
                .take_while(|parent| *parent != root)
                .collect();
            parents
                .into_iter()
                .rev()
                .try_for_each(|parent| copy.folder(parent).map(drop))?;
            let changes = if let Some(target) = &entry.link {
                copy.link(&path, target)?
            } else if entry.is_folder {
                copy.folder(&path)?;
                continue;
            } else {
                let (real, exists) = (follow(&path)?, path.exists());
                let mode = file_mode.and_then(|mode| mode.given(Some(entry.mode)));
                let content = match templating.template {
                    _ if exists && !replace => None,
                    Some(_) => {
                        let url = format!("salt://{}/{relative}", folder.trim_end_matches('/'));
                        let source = Source::new(url);
                        let variables =
                            templating.variables(&step, &path, Some(&source), &ownership, mode)?;
                        let source = source.within(Some(environment.to_owned()));
                        Some(Content::Bytes(source.render(
                            &step.scoped,
                            &entry.path,
                            variables,
                        )?))
                    }
                    None => Some(Content::File(entry.path)),
                };
                placement.ensure(
                    &step,
                    &real,
                    content.as_ref(),
                    &folders.with_mode(mode.or(usual_if(!exists))),
                )?
            };
            copy.note(path, changes);
        }
        let Copy {
            mut changes, kept, ..
        } = copy;
        // Salt reports the new folder itself only in a dry run.
        if made_root && !step.is_test() && changes.len() > 1 {
            changes.shift_remove(&root.display().to_string());
        }
        if clean && root.is_dir() {
            let removed = clean_folder(&step, &root, kept, &excluded)?.tops;
            changes.extend((!removed.is_empty()).then(|| ("removed".to_owned(), removed.into())));
        }
        Ok(outcome(
            &step,
            format!("Directory {}", root.display()),
            changes,
        ))
    }
);

struct Copy<'a> {
    step: &'a Step,
    folders: &'a Attributes,
    changes: Map<String, Value>,
    /// Every path that has been seen to.
    kept: BTreeSet<PathBuf>,
}

impl Copy<'_> {
    fn note(&mut self, path: PathBuf, changes: Map<String, Value>) {
        if !changes.is_empty() {
            self.changes
                .insert(path.display().to_string(), changes.into());
        }
        self.kept.insert(path);
    }

    /// Returns whether it is new.
    fn folder(&mut self, path: &Path) -> Answer<bool> {
        if self.kept.contains(path) {
            return Ok(false);
        }
        let (real, is_new) = (follow(path)?, !path.is_dir());
        if is_new && !self.step.is_test() {
            make_folders(path, &self.folders.owner, self.folders.mode)?;
        }
        let changes = match is_new {
            true => one(&path.to_string_lossy(), json!({"directory": "new"})),
            false => self.folders.enforce(self.step, &real)?,
        };
        self.note(path.to_owned(), changes);
        Ok(is_new)
    }

    fn link(&self, path: &Path, target: &Path) -> Answer<Map<String, Value>> {
        if path.read_link().is_ok_and(|current| current == target) {
            return self.folders.enforce(self.step, path);
        } else if !self.step.is_test() {
            replace_with_link(target, path)?;
            self.folders.enforce(self.step, path)?;
        }
        Ok(one("new", path.to_string_lossy()))
    }
}
