//! Gathers a daemon's main file and those that it includes, with Salt's precedence.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::ErrorAt;
use crate::read::{self, Reading};
use crate::yaml::{self, Content, Mapping, Node};
use crate::{ConfigError, files};

const MAX_DEPTH: usize = 8;
const MAX_FILES: usize = 512;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Which files may be passed over.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Skips {
    Nothing,
    /// A file that `include` names, with a warning, as in Salt.
    Missing,
    MissingOrForbidden,
}

/// The options of `dir/role`, then of its `default_include`, then of its `include`.
///
/// The files of one option merge with each other, and the result replaces whole options of what
/// came before.
pub(crate) fn gather(
    dir: &Path,
    role: &str,
    skips: Skips,
    warnings: &mut Vec<String>,
) -> Result<Mapping, ConfigError> {
    let skips_forbidden = skips == Skips::MissingOrForbidden;
    let main = dir.join(role);
    // Skip an unreadable main file only in the default folder. In any other, the default paths
    // would lead to the wrong master.
    let is_default = dir == Path::new(crate::DEFAULT_DIR);
    let mut set = read_file(&main, skips_forbidden && is_default, warnings)?;
    let mut reader = Reader {
        open: vec![identity(&main)],
        files_read: 0,
        skips,
        warnings,
    };
    let include = set.shift_remove("include");
    let drop_ins = match set.shift_remove("default_include") {
        Some(node) if !node.is_blank() => reader.follow("default_include", &node)?,
        _ => reader.merged(files::drop_ins(&dir.join(format!("{role}.d")))?)?,
    };
    reader.replace(&mut set, drop_ins);
    reader.apply(&mut set, include)?;
    Ok(set)
}

fn read_file(
    path: &Path,
    skips_forbidden: bool,
    warnings: &mut Vec<String>,
) -> Result<Mapping, ConfigError> {
    match yaml::read_mapping(path, warnings) {
        Err(error) if skips_forbidden && error.is_forbidden() => Ok(Mapping::new()),
        read => read,
    }
}

struct Reader<'a> {
    /// The chain of files that led here.
    open: Vec<PathBuf>,
    files_read: usize,
    skips: Skips,
    warnings: &'a mut Vec<String>,
}

impl Reader<'_> {
    fn apply(&mut self, set: &mut Mapping, include: Option<Node>) -> Result<(), ConfigError> {
        if let Some(node) = include {
            let included = self.follow("include", &node)?;
            self.replace(set, included);
        }
        Ok(())
    }

    fn follow(&mut self, option: &str, node: &Node) -> Result<Mapping, ConfigError> {
        let invalid = |cause: String| node.location.error(format_args!("{option}: {cause}"));
        let folder = node.location.path.parent().unwrap_or(Path::new("/"));
        let mut paths = Vec::new();
        for pattern in patterns(node).map_err(invalid)? {
            let found = matches(folder, pattern).map_err(invalid)?;
            if found.is_empty() && option == "include" {
                if self.skips == Skips::Nothing && !pattern.contains(WILDCARDS) {
                    return Err(invalid(format!("{pattern:?} is missing")));
                }
                let warning = format!("{}: include: {pattern:?} matches no file", node.location);
                self.warnings.push(warning);
            }
            paths.extend(found);
            if self.files_read + paths.len() > MAX_FILES {
                return Err(invalid(format!("more than {MAX_FILES} files are included")));
            }
        }
        for path in paths.iter().map(|path| identity(path)) {
            if let Some(start) = self.open.iter().position(|open| *open == path) {
                let cycle = self.open[start..].iter().chain([&path]);
                let cycle: Vec<_> = cycle.map(|path| path.display().to_string()).collect();
                return Err(invalid(format!("a cycle: {}", cycle.join(" includes "))));
            } else if self.open.len() > MAX_DEPTH {
                return Err(invalid(format!("files nest more than {MAX_DEPTH} deep")));
            }
        }
        self.merged(paths)
    }

    fn merged(&mut self, paths: Vec<PathBuf>) -> Result<Mapping, ConfigError> {
        self.files_read += paths.len();
        let mut merged = Mapping::new();
        for path in paths {
            let skips_forbidden = self.skips == Skips::MissingOrForbidden;
            let mut set = read_file(&path, skips_forbidden, self.warnings)?;
            if let Some(Node { location, .. }) = set.shift_remove("default_include") {
                let warning = format!("{location}: default_include counts only in the main file");
                self.warnings.push(warning);
            }
            let include = set.shift_remove("include");
            self.open.push(identity(&path));
            self.apply(&mut set, include)?;
            self.open.pop();
            yaml::merge(&mut merged, set);
        }
        Ok(merged)
    }

    fn replace(&mut self, set: &mut Mapping, later: Mapping) {
        for (name, node) in later {
            match set.get(&name) {
                Some(_) if node.is_blank() => continue,
                Some(Node {
                    location,
                    content: Content::Mapping(_),
                }) if *location != node.location => self.warnings.push(format!(
                    "{}: this replaces the whole mapping at {location}; to merge them, move that one \
                     into a file beside this one",
                    node.location
                )),
                _ => {}
            }
            set.insert(name, node);
        }
        set.sort_keys();
    }
}

/// A path that is the same for every name of one file.
fn identity(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

fn patterns(node: &Node) -> Reading<Vec<&str>> {
    let items = match &node.content {
        Content::List(items) => items.as_slice(),
        _ => std::slice::from_ref(node),
    };
    let named = items.iter().filter(|item| !item.is_nothing());
    named.map(read::text).collect()
}

/// The files that `pattern` names, sorted. As in a shell, a wildcard passes over hidden files.
fn matches(folder: &Path, pattern: &str) -> Reading<Vec<PathBuf>> {
    let (folder, pattern) = match (pattern.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => (home, rest),
        _ => (folder.to_owned(), pattern),
    };
    if !pattern.contains(WILDCARDS) {
        let path = folder.join(pattern);
        // Any other trouble is for the reading to report.
        let is_missing =
            fs::symlink_metadata(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        return Ok(Vec::from_iter((!is_missing).then_some(path)));
    }
    let mut pattern = pattern.to_owned();
    // Salt's `**` does not descend.
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    let folder = glob::Pattern::escape(folder.to_str().ok_or("the folder's name is not UTF-8")?);
    let whole = Path::new(&folder).join(pattern);
    let mut found: Vec<_> = glob::glob(&whole.to_string_lossy())
        .map_err(|error| format!("not a valid pattern: {}", error.msg))?
        .collect::<Result<_, _>>()
        .map_err(|error| format!("cannot read {}: {}", error.path().display(), error.error()))?;
    found.retain(|path| is_hidden(&whole) || !is_hidden(path));
    found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(found)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
