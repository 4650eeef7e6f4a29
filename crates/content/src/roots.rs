//! Turns the folders that a config names into the roots of each environment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brine_protocol::revision::{ANY_ENVIRONMENT, Environment};

use crate::Root;

pub type Environments = Vec<Environment<Vec<Root>>>;

/// The roots of an environment, which is added if it is new.
pub fn of<'a>(all: &'a mut Environments, name: &str, is_listed: bool) -> &'a mut Vec<Root> {
    let place = all
        .iter()
        .position(|known| known.name == name)
        .unwrap_or_else(|| {
            all.push(Environment {
                name: name.to_owned(),
                is_listed,
                content: Vec::new(),
            });
            all.len() - 1
        });
    all[place].is_listed |= is_listed;
    &mut all[place].content
}

/// It lists folders, and so may block.
pub fn add(all: &mut Environments, roots: &[(String, Vec<PathBuf>)]) {
    let root = |folder: PathBuf| Root {
        folder,
        mountpoint: String::new(),
        is_from_git: false,
    };
    for (name, folders) in roots {
        of(all, name, name != ANY_ENVIRONMENT).extend(folders.iter().cloned().map(root));
        if name != ANY_ENVIRONMENT {
            continue;
        }
        // A path may hold the environment's name. Each name for which it exists is an environment.
        let found = BTreeSet::from_iter(folders.iter().flat_map(|folder| names_for(folder)));
        for name in found
            .iter()
            .filter(|name| roots.iter().all(|(listed, _)| listed != *name))
        {
            let fill = |folder: &PathBuf| {
                root(
                    folder
                        .to_string_lossy()
                        .replace(ANY_ENVIRONMENT, name)
                        .into(),
                )
            };
            of(all, name, false).extend(folders.iter().map(fill));
        }
    }
}

fn names_for(folder: &Path) -> Vec<String> {
    let is_open = |path: &&Path| path.to_string_lossy().contains(ANY_ENVIRONMENT);
    let names = folder.ancestors().filter(is_open).last().and_then(|open| {
        let (before, after) = open.file_name()?.to_str()?.split_once(ANY_ENVIRONMENT)?;
        let children = open.parent()?.read_dir().ok()?.flatten();
        let name = |child: std::fs::DirEntry| {
            Some(
                child
                    .file_name()
                    .to_str()?
                    .strip_prefix(before)?
                    .strip_suffix(after)?
                    .to_owned(),
            )
        };
        Some(children.filter_map(name).collect())
    });
    names.unwrap_or_default()
}
