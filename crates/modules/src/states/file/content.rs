//! Gives a file the content, the owner and the mode that a state asks for.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use brine_os::files::{self, About};
use brine_protocol::{Map, Value};
use serde_json::json;

use super::attributes::Attributes;
use crate::arguments::{Mode, Parameter, parameters};
use crate::file::{Algorithm, copy_file, each_piece, open_to_read, read_whole};
use crate::reply::Answer;
use crate::states::{Outcome, Step};
use crate::{diff, staged};

/// A larger file is compared by its digest, and no diff of it is shown.
const MAX_DIFFED_BYTES: u64 = 4 << 20;

pub(super) enum Content {
    Bytes(Vec<u8>),
    /// That of another file.
    File(PathBuf),
}

parameters!(
    /// How a file is put in place.
    #[derive(Default)]
    pub(super) struct Placement {
        #[keyword]
        pub(super) makedirs: bool,
        #[keyword]
        pub(super) dir_mode: Option<Mode>,
        #[keyword]
        pub(super) backup: Option<String>,
        #[keyword]
        pub(super) show_changes: Option<bool>,
        #[keyword]
        check_cmd: Vec<String>,
        #[keyword]
        tmp_dir: Option<PathBuf>,
        #[keyword]
        tmp_ext: Option<String>,
    }
);

/// A mode, or `keep` for that of the source.
#[derive(Clone, Copy)]
pub(super) struct FileMode(Option<Mode>);

impl Parameter for FileMode {
    const EXPECTED: &'static str = "an octal mode, such as 0644, or keep";

    fn from_value(value: Value) -> Option<Self> {
        match value.as_str() {
            Some("keep") => Some(Self(None)),
            _ => Mode::from_value(value).map(|mode| Self(Some(mode))),
        }
    }
}

impl FileMode {
    pub(super) fn given(self, source: Option<u32>) -> Option<Mode> {
        self.0.or(source.map(Mode))
    }
}

impl Content {
    fn size(&self) -> Answer<u64> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.len() as u64),
            Self::File(path) => Ok(path.metadata().about("read", path)?.len()),
        }
    }

    fn reader(&self) -> Answer<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(&bytes[..]),
            Self::File(path) => Box::new(open_to_read(path)?),
        })
    }

    /// How the file at `path` would change, if it would.
    fn diff(&self, step: &Step, path: &Path) -> Answer<Option<String>> {
        let sizes = (path.metadata().about("read", path)?.len(), self.size()?);
        if sizes.0.max(sizes.1) > MAX_DIFFED_BYTES {
            let sha256 = Algorithm::SHA256;
            let is_same = sizes.0 == sizes.1
                && sha256.of_path(step, path)? == sha256.of_file(step, self.reader()?)?;
            return Ok((!is_same).then(|| "Replace large file".to_owned()));
        }
        let (old, mut new) = (read_whole(path)?, Vec::new());
        self.reader()?.read_to_end(&mut new)?;
        Ok((old != new).then(|| show(&old, &new)))
    }

    fn write(&self, step: &Step, file: &mut impl Write) -> Answer<()> {
        Ok(each_piece(step, self.reader()?, |piece| {
            file.write_all(piece)
        })?)
    }
}

pub(super) fn show(old: &[u8], new: &[u8]) -> String {
    match old.contains(&0) || new.contains(&0) {
        true => "Replace binary file".to_owned(),
        false => diff::unified(old, new, MAX_DIFFED_BYTES as usize),
    }
}

impl Placement {
    /// Makes `path` a file with these attributes, unless this is a dry run, and gives the changes.
    /// Without `content`, a file keeps its own. A link at `path` is replaced.
    pub(super) fn ensure(
        &self,
        step: &Step,
        path: &Path,
        content: Option<&Content>,
        wanted: &Attributes,
    ) -> Answer<Map<String, Value>> {
        let shown = path.display();
        let found = path.symlink_metadata().ok();
        let old = path.metadata().ok();
        let diff = match (&old, content) {
            (Some(old), _) if old.is_dir() => {
                return Err(format!("Specified target {shown} is a directory").into());
            }
            (Some(old), Some(_)) if !old.is_file() => {
                return Err(format!("{shown} is not a regular file").into());
            }
            (Some(_), Some(content)) => content.diff(step, path)?,
            (Some(_), None) => None,
            (None, _) if step.is_test() => return Ok(one("newfile", shown.to_string())),
            (None, _) => Some("New file".to_owned()),
        };
        let is_link = found.as_ref().is_some_and(Metadata::is_symlink) && content.is_some();
        let Some(mut diff) = diff.or_else(|| is_link.then(|| "Replace symbolic link".to_owned()))
        else {
            return wanted.enforce(step, path);
        };
        if old.is_some() && self.show_changes == Some(false) {
            diff = "<show_changes=False>".to_owned();
        }
        let mut changes = match content {
            Some(_) => one("diff", diff),
            None => one("new", format!("file {shown} created")),
        };
        changes.extend(wanted.differences(old.as_ref()));
        if !step.is_test() {
            let empty = Content::Bytes(Vec::new());
            self.write(
                step,
                path,
                content.unwrap_or(&empty),
                wanted,
                old.as_ref().filter(|_| !is_link),
            )?;
        }
        Ok(changes)
    }

    fn write(
        &self,
        step: &Step,
        path: &Path,
        content: &Content,
        wanted: &Attributes,
        old: Option<&Metadata>,
    ) -> Answer<()> {
        self.check(step, content, wanted)?;
        wanted.need_parent(path, self.makedirs, self.dir_mode.or(wanted.folder_mode()))?;
        let mut file = staged::beside(path).about("write", path)?;
        content
            .write(step, &mut file)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        if old.is_some() {
            staged::inherit_labels(file.as_file(), path);
            self.back_up(step, path)?;
        }
        let finished = dress(file.as_file(), wanted, old)
            .and_then(|()| staged::commit_or_overwrite(file, path));
        finished.about("write", path)?;
        // That does nothing, unless the file is a mount point and was written in place.
        wanted.enforce(step, path).map(drop)
    }

    /// Has each `check_cmd` judge a private copy of the new content.
    fn check(&self, step: &Step, content: &Content, wanted: &Attributes) -> Answer<()> {
        for command in &self.check_cmd {
            let folder = self.tmp_dir.clone().unwrap_or_else(std::env::temp_dir);
            let suffix = self.tmp_ext.as_deref().unwrap_or_default();
            let mut copy = tempfile::NamedTempFile::with_suffix_in(suffix, &folder)
                .about("write in", &folder)?;
            content.write(step, &mut copy)?;
            fchown(copy.as_file(), wanted.owner.uid, wanted.owner.gid)?;
            let copy = copy.into_temp_path();
            let cmd = format!("{command} {}", shlex::try_quote(&copy.to_string_lossy())?);
            let ended = step.call("cmd.run_all", json!({"cmd": cmd, "python_shell": true, "redirect_stderr": true, "ignore_retcode": true}))?;
            if ended["retcode"] != 0 {
                let output = ended["stdout"].as_str().unwrap_or_default();
                return Err(format!("check_cmd execution failed\n{output}").into());
            }
        }
        Ok(())
    }

    fn back_up(&self, step: &Step, path: &Path) -> Answer<()> {
        let is_wanted = match self.backup.as_deref() {
            None | Some("") => step.scoped.config().backs_up,
            Some(place) => matches!(place, "minion" | "both"),
        };
        if !is_wanted {
            return Ok(());
        }
        let root = step.context.config.daemon.cachedir.join("file_backup");
        let stamp = jiff::ZonedDateTime::now()
            .strftime("_%a_%b_%d_%H:%M:%S_%6f_%Y")
            .to_string();
        let mut copy = root.join(path.strip_prefix("/")?).into_os_string();
        copy.push(stamp);
        files::private_folder(&root)?;
        files::private_folder(staged::folder_of(copy.as_ref()))?;
        copy_file(step, path, copy.as_ref())
    }
}

fn dress(file: &File, wanted: &Attributes, old: Option<&Metadata>) -> io::Result<()> {
    let own = file.metadata()?;
    let model = old.unwrap_or(&own);
    let owner = (
        wanted.owner.uid.unwrap_or(model.uid()),
        wanted.owner.gid.unwrap_or(model.gid()),
    );
    if owner != (own.uid(), own.gid()) {
        fchown(file, Some(owner.0), Some(owner.1))?;
    }
    // Another owner must not inherit the right to run as the old one.
    let kept = old.map(|old| {
        old.mode()
            & if owner == (old.uid(), old.gid()) {
                0o7777
            } else {
                0o1777
            }
    });
    let mode = wanted.mode.map(|Mode(bits)| bits).or(kept);
    staged::dress(file, None, mode.unwrap_or_else(staged::usual_mode))
}

pub(super) fn one(name: &str, value: impl Into<Value>) -> Map<String, Value> {
    Map::from_iter([(name.to_owned(), value.into())])
}

/// `what` is `File /etc/motd` or the like.
pub(super) fn outcome(step: &Step, what: String, changes: Map<String, Value>) -> Outcome {
    let outcome = match (changes.is_empty(), step.is_test()) {
        (true, _) => Outcome::done(format!("{what} is in the correct state")),
        (false, true) => Outcome::pending(format!("{what} is set to be changed")),
        (false, false) => Outcome::done(format!("{what} updated")),
    };
    outcome.with_all(changes)
}
