//! States that link, copy or move what is on the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_protocol::Value;
use serde_json::json;

use super::attributes::Ownership;
use super::content::{one, outcome};
use super::target::{Target, follow, settled};
use crate::arguments::Mode;
use crate::file::{copy_file, copy_tree, remove_any, replace_with_link};
use crate::function::functions;
use crate::reply::Answer;
use crate::staged::folder_of;
use crate::states::{Outcome, Step};

functions!(
    /// Makes `name` a symbolic link to `target`, which need not exist. A link that leads elsewhere is
    /// replaced in one step. Anything else that is in the way takes `force`, or a `backupname` to
    /// move it to. `mode` is for the folders that `makedirs` makes.
    fn symlink(
        step: Step,
        name: Target,
        target: String,
        force: bool,
        backupname: Option<PathBuf>,
        makedirs: bool,
        ownership: Ownership,
        #[keyword] mode: Option<Mode>,
        #[keyword] _atomic: bool,
    ) -> Answer<Outcome> {
        let path = name.entry()?;
        let what = format!("Symlink {} to {target}", path.display());
        let wanted = ownership.resolve(&step, mode)?;
        let current = path.read_link().ok();
        if current.as_deref() == Some(target.as_ref()) {
            return Ok(outcome(&step, what, wanted.enforce(&step, &path)?));
        } else if current.is_none() && path.exists() {
            clear_the_way(&step, &path, force, backupname.as_deref(), makedirs)?;
        }
        if !step.is_test() {
            wanted.need_parent(&path, makedirs, wanted.folder_mode())?;
            replace_with_link(target.as_ref(), &path)?;
            wanted.enforce(&step, &path)?;
        }
        let kind = if step.is_test() && current.is_some() {
            "change"
        } else {
            "new"
        };
        Ok(outcome(&step, what, one(kind, path.to_string_lossy())))
    }

    /// Makes `name` another name of the file `target`. `force` replaces a file that is in the way.
    fn hardlink(
        step: Step,
        name: Target,
        target: Target,
        force: bool,
        makedirs: bool,
        ownership: Ownership,
        #[keyword] dir_mode: Option<Mode>,
    ) -> Answer<Outcome> {
        let (path, target) = (name.entry()?, target.entry()?);
        let what = format!("Hard link {} to {}", path.display(), target.display());
        let identity = |path: &Path| {
            path.symlink_metadata()
                .map(|found| (found.dev(), found.ino()))
        };
        let wanted = match identity(&target) {
            Err(_) if step.is_test() => None,
            found => Some(found.about("link to", &target)?),
        };
        match identity(&path).ok() {
            Some(found) if Some(found) == wanted => {
                return Ok(outcome(&step, what, Default::default()));
            }
            Some(_) => _ = clear_the_way(&step, &path, force && !path.is_dir(), None, false)?,
            None => {}
        }
        if !step.is_test() {
            ownership
                .resolve(&step, None)?
                .need_parent(&path, makedirs, dir_mode)?;
            fs::hard_link(&target, &path).about("create the link", &path)?;
        }
        Ok(outcome(&step, what, one("new", path.to_string_lossy())))
    }

    /// Copies a file or a folder of the host, unless `name` exists. With `force` it replaces that,
    /// in every run. The copy has the mode of the source, and with
    /// `preserve` its owner too. `subdir` copies into the folder `name`.
    fn copy(
        step: Step,
        name: Target,
        source: Target,
        force: bool,
        makedirs: bool,
        preserve: bool,
        ownership: Ownership,
        #[keyword] mode: Option<Mode>,
        #[keyword] dir_mode: Option<Mode>,
        #[keyword] subdir: bool,
    ) -> Answer<Outcome> {
        let (mut path, source) = (name.entry()?, source.followed()?);
        if let Some(name) = source.file_name().filter(|_| subdir && source.is_file()) {
            follow(&path)?;
            path.push(name);
        }
        let (from, to) = (source.display(), path.display());
        let Ok(real) = source.canonicalize() else {
            return Ok(Outcome::failed(format!(
                "Source file \"{from}\" is not present"
            )));
        };
        if real.starts_with(settled(&path)) || settled(&path).starts_with(&real) {
            return Ok(Outcome::failed(format!(
                "One of \"{from}\" and \"{to}\" holds the other"
            )));
        } else if path.symlink_metadata().is_ok() && !force {
            return Ok(Outcome::done(format!(
                "The target file \"{to}\" exists and will not be overwritten"
            )));
        } else if step.is_test() {
            return Ok(Outcome::pending(format!(
                "File \"{from}\" is set to be copied to \"{to}\""
            )));
        }
        let mut wanted = ownership.resolve(&step, mode.filter(|_| !preserve))?;
        wanted.need_parent(&path, makedirs, dir_mode)?;
        if path.is_dir() || source.is_dir() {
            remove_any(&path)?;
        }
        match source.is_dir() {
            true => copy_tree(&step, &real, &path, 0)?,
            false => copy_file(&step, &real, &path)?,
        }
        if !preserve {
            wanted
                .owner
                .uid
                .get_or_insert(nix::unistd::Uid::effective().as_raw());
            wanted
                .owner
                .gid
                .get_or_insert(nix::unistd::Gid::effective().as_raw());
            wanted.give_to_all(&step, &path)?;
        }
        Ok(Outcome::done(format!("Copied \"{from}\" to \"{to}\""))
            .with(to.to_string(), from.to_string()))
    }

    /// Moves `source` to `name`, if it is there. `force` replaces what is in the way.
    fn rename(
        step: Step,
        name: Target,
        source: Target,
        force: bool,
        makedirs: bool,
    ) -> Answer<Outcome> {
        let (path, source) = (name.entry()?, source.entry()?);
        let (from, to) = (source.display(), path.display());
        let (real_source, real_path) = (settled(&source), settled(&path));
        if source.symlink_metadata().is_err() || real_source == real_path {
            return Ok(Outcome::done(format!(
                "Source file \"{from}\" has already been moved out of place"
            )));
        } else if real_source.starts_with(&real_path) || real_path.starts_with(&real_source) {
            return Ok(Outcome::failed(format!(
                "One of \"{from}\" and \"{to}\" holds the other"
            )));
        } else if path.symlink_metadata().is_ok() && !force {
            return Ok(Outcome::done(format!(
                "The target file \"{to}\" exists and will not be overwritten"
            )));
        } else if step.is_test() {
            return Ok(Outcome::pending(format!(
                "File \"{from}\" is set to be moved to \"{to}\""
            )));
        }
        Ownership::default()
            .resolve(&step, None)?
            .need_parent(&path, makedirs, None)?;
        if path.is_dir() || source.is_dir() {
            remove_any(&path)?;
        }
        step.call("file.move", json!({"src": real_source, "dst": path}))?;
        Ok(Outcome::done(format!("Moved \"{from}\" to \"{to}\""))
            .with(to.to_string(), from.to_string()))
    }
);

/// Moves or removes what is at `path`, unless this is a dry run. Gives that as a change.
pub(super) fn clear_the_way(
    step: &Step,
    path: &Path,
    force: bool,
    backup: Option<&Path>,
    makedirs: bool,
) -> Answer<(&'static str, Value)> {
    let refuse = |path: &Path| {
        Err(format!("{} is in the way; set force or backupname", path.display()).into())
    };
    let Some(backup) = backup.map(|backup| folder_of(path).join(backup)) else {
        return match (force, step.is_test()) {
            (false, _) => refuse(path),
            (true, true) => Ok(("forced", "File would be forcibly replaced".into())),
            (true, false) => {
                remove_any(path).map(|_| ("forced", "File was forcibly replaced".into()))
            }
        };
    };
    if path.starts_with(&backup) || (backup.symlink_metadata().is_ok() && !force) {
        return refuse(&backup);
    } else if !step.is_test() {
        Ownership::default()
            .resolve(step, None)?
            .need_parent(&backup, makedirs, None)?;
        remove_any(&backup)?;
        fs::rename(path, &backup).about("move", path)?;
    }
    Ok(("backup", backup.to_string_lossy().into()))
}
