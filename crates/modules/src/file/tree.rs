//! Makes, copies, moves and removes files and folders.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use brine_os::files::{About, UNFINISHED_PREFIX};
use brine_protocol::Value;
use serde_json::json;

use super::owner::{Owner, change_mode};
use super::{Absolute, each_piece, open_to_read};
use crate::arguments::Mode;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::staged::{self, folder_of};

const MAX_DEPTH: usize = 256;

functions!(
    /// Makes a folder and its missing parents. Only those that it makes get the owner and mode.
    fn mkdir(
        dir_path: Absolute,
        user: Option<String>,
        group: Option<String>,
        mode: Option<Mode>,
    ) -> Answer<bool> {
        make_folders(&dir_path.checked()?, &Owner::find(user, group)?, mode).map(|()| true)
    }

    /// As `file.mkdir`, for the folder that holds `path`: its last part counts only with a `/` after it.
    fn makedirs(
        path: Absolute,
        user: Option<String>,
        group: Option<String>,
        mode: Option<Mode>,
    ) -> Answer<Option<String>> {
        let path = path.checked()?;
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let folder = if is_folder {
            path.components().as_path()
        } else {
            folder_of(&path)
        };
        if folder.is_dir() {
            return Ok(Some(format!(
                "Directory '{}' already exists",
                folder.display()
            )));
        }
        make_folders(folder, &Owner::find(user, group)?, mode).map(|()| None)
    }

    /// Removes a file, a link, or a folder with all that it holds. Returns whether there was one.
    fn remove(path: Absolute) -> Answer<bool> {
        let names_folder = path.0.as_os_str().as_encoded_bytes().ends_with(b"/");
        let path = entry(path)?;
        if names_folder && path.is_file() {
            return Ok(false);
        }
        remove_any(&path)
    }

    /// Removes an empty folder.
    fn rmdir(path: Absolute) -> Answer<bool> {
        let path = path.checked()?;
        Ok(fs::remove_dir(&path)
            .about("remove", &path)
            .map(|()| true)?)
    }

    /// Copies a file with its owner and mode. `recurse` copies what a folder holds into the folder
    /// `dst`, links as links; `remove_existing` removes `dst` first.
    fn copy(
        job: Job,
        src: Absolute,
        dst: Absolute,
        recurse: bool,
        remove_existing: bool,
    ) -> Answer<bool> {
        let src = src.checked()?;
        let dst = entry(dst)?;
        let src = fs::canonicalize(&src).about("read", &src)?;
        if !src.is_dir() && !dst.is_dir() {
            return copy_file(&job, &src, &staged::resolve(&dst).about("write", &dst)?)
                .map(|()| true);
        } else if !recurse || !src.is_dir() {
            return Err(invalid(
                "a file is copied to a file's path, and a folder only with recurse=True",
            ));
        }
        let real = real_path(&dst)?;
        if real.starts_with(&src) || src.starts_with(&real) {
            return Err(invalid("one of src and dst is inside the other"));
        }
        if remove_existing {
            remove_any(&real)?;
        }
        fs::create_dir_all(folder_of(&real)).about("create", folder_of(&real))?;
        copy_tree(&job, &src, &real, 0).map(|()| true)
    }

    /// Renames a file or a folder, within one file system.
    fn rename(src: Absolute, dst: Absolute) -> Answer<bool> {
        let src = src.checked()?;
        let dst = dst.checked()?;
        fs::rename(&src, &dst).map_err(|error| not_moved(&src, &dst, &error))?;
        Ok(true)
    }

    /// Moves a file or a folder, into `dst` if that is a folder, and also across file systems.
    /// `disallow_copy_and_unlink` makes the latter an error. Returns `result` and `comment`.
    fn r#move(
        job: Job,
        src: Absolute,
        dst: Absolute,
        disallow_copy_and_unlink: bool,
    ) -> Answer<Value> {
        let src = entry(src)?;
        let mut dst = dst.checked()?;
        let comment = format!("'{}' moved to '{}'", src.display(), dst.display());
        if dst.is_dir() {
            dst.extend(src.file_name());
            if dst.symlink_metadata().is_ok() {
                return Err(not_moved(&src, &dst, &ErrorKind::AlreadyExists.into()).into());
            }
        }
        match fs::rename(&src, &dst) {
            Err(error)
                if error.kind() == ErrorKind::CrossesDevices
                    && !disallow_copy_and_unlink
                    && !real_path(&dst)?.starts_with(real_path(&src)?) =>
            {
                copy_tree(&job, &src, &dst, 0)?;
                remove_any(&src)?;
            }
            moved => moved.map_err(|error| not_moved(&src, &dst, &error))?,
        }
        Ok(json!({"result": true, "comment": comment}))
    }

    /// Makes `path` a symbolic link to `src`. With `force` or `atomic`, it replaces a file or
    /// another link, in one step.
    fn symlink(src: String, path: Absolute, force: bool, atomic: bool) -> Answer<bool> {
        let target = Path::new(&src);
        let path = path.checked()?;
        if force || atomic {
            replace_with_link(target, &path)?;
        } else if !fs::read_link(&path).is_ok_and(|found| found == target) {
            std::os::unix::fs::symlink(target, &path).about("create the link", &path)?;
        }
        Ok(true)
    }
);

/// The path of one entry in a folder. With a slash at its end, a link would stand for its target.
fn entry(path: Absolute) -> Answer<PathBuf> {
    let path: PathBuf = path.checked()?.components().collect();
    if path.file_name().is_none() {
        return Err(invalid(format!(
            "{} does not end in a name",
            path.display()
        )));
    }
    Ok(path)
}

/// The path with all symbolic links resolved. Its last parts need not exist.
pub(super) fn real_path(path: &Path) -> Answer<PathBuf> {
    let found = path
        .ancestors()
        .find_map(|start| Some((start, fs::canonicalize(start).ok()?)));
    let (start, mut real) = found.ok_or("the path has no start that exists")?;
    let rest = path.strip_prefix(start)?;
    if rest.iter().any(|part| part == "..") {
        return Err(invalid(format!(
            "{} passes through a folder that does not exist",
            path.display()
        )));
    }
    real.extend(rest);
    Ok(real)
}

fn not_moved(src: &Path, dst: &Path, error: &io::Error) -> String {
    format!(
        "cannot move {} to {}: {error}",
        src.display(),
        dst.display()
    )
}

pub(crate) fn make_folders(path: &Path, owner: &Owner, mode: Option<Mode>) -> Answer<()> {
    let missing: Vec<_> = path
        .ancestors()
        .take_while(|folder| !folder.is_dir())
        .collect();
    for folder in missing.into_iter().rev() {
        match DirBuilder::new()
            .mode(if mode.is_some() { 0o700 } else { 0o777 })
            .create(folder)
        {
            Err(_) if folder.is_dir() => continue,
            made => made.about("create", folder)?,
        }
        owner.give(folder)?;
        mode.map(|mode| change_mode(folder, mode)).transpose()?;
    }
    Ok(())
}

pub(crate) fn remove_any(path: &Path) -> Answer<bool> {
    let removed = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    Ok(removed.about("remove", path).map(|()| true)?)
}

/// Replaces whatever is at `dst`, even a link.
pub(crate) fn copy_file(job: &Job, src: &Path, dst: &Path) -> Answer<()> {
    let source = open_to_read(src)?;
    let copied = staged::beside(dst).and_then(|mut copy| {
        each_piece(job, &source, |piece| copy.write_all(piece))?;
        let model = source.metadata()?;
        staged::dress(copy.as_file(), Some(&model), model.mode())?;
        staged::commit(copy, dst)
    });
    Ok(copied.about("copy to", dst)?)
}

pub(crate) fn copy_tree(job: &Job, src: &Path, dst: &Path, depth: usize) -> Answer<()> {
    job.check()?;
    let model = src.symlink_metadata().about("read", src)?;
    if model.is_symlink() {
        return replace_with_link(&fs::read_link(src).about("read", src)?, dst);
    } else if !model.is_dir() {
        return copy_file(job, src, dst);
    } else if depth > MAX_DEPTH {
        return Err(format!(
            "folders nest more than {MAX_DEPTH} deep at {}",
            src.display()
        )
        .into());
    }
    let is_new = !dst.symlink_metadata().is_ok_and(|found| found.is_dir());
    if is_new {
        DirBuilder::new()
            .mode(0o700)
            .create(dst)
            .about("create", dst)?;
    }
    for child in fs::read_dir(src).about("list", src)? {
        let name = child.about("list", src)?.file_name();
        copy_tree(job, &src.join(&name), &dst.join(&name), depth + 1)?;
    }
    if is_new {
        let dressed =
            File::open(dst).and_then(|folder| staged::dress(&folder, Some(&model), model.mode()));
        dressed.about("change the owner and mode of", dst)?;
    }
    Ok(())
}

pub(crate) fn replace_with_link(target: &Path, path: &Path) -> Answer<()> {
    let link = tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .make_in(folder_of(path), |name| {
            std::os::unix::fs::symlink(target, name)
        });
    Ok(link
        .and_then(|link| Ok(link.persist(path)?))
        .about("create the link", path)?)
}
