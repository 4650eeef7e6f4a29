//! Receives files in chunks.

mod leftovers;
mod masters;
mod tree;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use brine_os::files::About;
use brine_protocol::Value;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::Uid;

use self::leftovers::Leftovers;
use crate::arguments::{Mode, Parameter, parameters};
use crate::file::{Absolute, Algorithm};
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::staged::{self, folder_of};

pub(crate) const MODULE: Module = Module {
    name: "cp",
    doc: "The minion's side of `brine-cp`. A file goes to `dest`, or to `name` inside `dest` if that is a\n\
          folder or ends in `/`. `transfer` is 16 to 64 random letters and digits, new for each file.\n\n\
          Chunks collect in a private file beside the destination, which replaces it only once its size and\n\
          SHA-256 are right. A destination that exists keeps its owner, and a link to a file stays a link.\n\
          The start of any transfer removes the files of those that have had no chunk for an hour.",
    functions: &[FUNCTIONS],
    added: &[masters::FUNCTIONS, tree::FUNCTIONS],
};

/// Starts the name of the file in which chunks collect.
const PREFIX: &str = ".brine-cp-";

parameters!(
    struct Transfer {
        dest: Absolute,
        name: FileName,
        transfer: Id,
    }
);

parameters!(
    #[derive(Clone, Copy)]
    struct Modes {
        #[keyword]
        mode: Option<Mode>,
        #[keyword]
        new_mode: Option<Mode>,
    }
);

functions!(
    /// Takes the bytes at `offset`, as `data` in base64: at most 3,000,000 of them, so that the call
    /// fits its limit. The last chunk also carries `size` and `sha256`, and may carry `mode`;
    /// without one, a file keeps its own, and a new one gets `new_mode` or 0644. `makedirs` makes missing folders.
    ///
    /// Returns the number of bytes that it holds, or for the last chunk the file's path. Any chunk
    /// may be sent again. One that would leave a gap is refused, and the transfer can go on; a
    /// wrong size or digest ends it.
    fn recv_chunk(
        job: Job,
        transfer: Transfer,
        offset: u64,
        data: String,
        #[keyword] size: Option<u64>,
        #[keyword] sha256: Option<String>,
        modes: Modes,
        #[keyword] makedirs: bool,
    ) -> Answer<Value> {
        let data = BASE64_STANDARD
            .decode(data)
            .map_err(|error| invalid(format!("data is not base64: {error}")))?;
        let end = match (size, sha256) {
            (Some(size), Some(sha256)) => Some((size, sha256.to_ascii_lowercase())),
            (None, None) if modes.mode.or(modes.new_mode).is_none() => None,
            _ => {
                return Err(invalid(
                    "the last chunk needs both size and sha256, and only it takes a mode",
                ));
            }
        };
        let (target, partial) = transfer.paths()?;
        let leftovers = Leftovers::of(&job);
        if offset == 0 {
            if makedirs {
                fs::create_dir_all(folder_of(&target)).about("create", folder_of(&target))?;
            }
            leftovers.sweep();
        }
        let file = match open_partial(&partial, offset == 0) {
            Err(error) if error.kind() == ErrorKind::NotFound && offset > 0 => {
                let sum = || Algorithm::SHA256.of_path(&job, &target).ok();
                if end.is_some_and(|(_, sha256)| sum() == Some(sha256)) {
                    return Ok(target.to_string_lossy().into());
                }
                return Err(
                    "the transfer is not under way: its first chunk is missing, or it has ended"
                        .into(),
                );
            }
            opened => opened.about("write in", folder_of(&target))?,
        };
        leftovers.note(&partial);
        let held = file.metadata()?.len();
        if offset > held {
            return Err(format!(
                "a chunk is missing: this one starts at byte {offset}, and {held} have come"
            )
            .into());
        }
        let written = file.write_all_at(&data, offset).about("write", &target);
        let outcome = match (written, end) {
            (Ok(()), None) => return Ok(held.max(offset + data.len() as u64).into()),
            (Ok(()), Some((size, sha256))) => verify(&job, &file, size, &sha256).and_then(|()| {
                Ok(install(&file, &partial, &target, modes).about("write", &target)?)
            }),
            (Err(error), _) => Err(error.into()),
        };
        leftovers.remove(&partial)?;
        outcome.map(|()| target.to_string_lossy().into())
    }

    /// Ends a transfer, and removes what has come of it. Returns whether anything had.
    fn abort(job: Job, transfer: Transfer) -> Answer<bool> {
        Leftovers::of(&job).remove(&transfer.paths()?.1)
    }

    /// Makes the folder `dest` and its missing parents, and returns its path. If the folder is new,
    /// it gets `mode`.
    fn recv_folder(dest: Absolute, mode: Option<Mode>) -> Answer<String> {
        let path = dest.checked()?;
        if !path.is_dir() {
            let dress = |Mode(bits)| staged::dress(&File::open(&path)?, None, bits);
            let made = fs::create_dir_all(&path).and_then(|()| mode.map_or(Ok(()), dress));
            made.about("create", &path)?;
        }
        Ok(path.to_string_lossy().into_owned())
    }
);

impl Transfer {
    /// Where the file is to be, and where its chunks collect.
    fn paths(self) -> Answer<(PathBuf, PathBuf)> {
        let mut path = self.dest.checked()?;
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            path.push(self.name.0);
        }
        let target = staged::resolve(&path).about("write", &path)?;
        let partial = folder_of(&target).join(format!("{PREFIX}{}", self.transfer.0));
        Ok((target, partial))
    }
}

/// Others may be able to write in the folder, so the file must prove to be this minion's own.
fn open_partial(path: &Path, create: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(create).mode(0o600);
    let file = options.custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.nlink() != 1 || found.uid() != Uid::effective().as_raw() {
        return Err(io::Error::other("another file has the transfer's name"));
    }
    file.lock()?;
    // This fails if a duplicate of this chunk has ended the transfer meanwhile.
    path.symlink_metadata()?;
    Ok(file)
}

fn verify(job: &Job, file: &File, size: u64, sha256: &str) -> Answer<()> {
    let held = file.metadata()?.len();
    if held != size {
        return Err(format!(
            "{held} bytes have come, and not {size}; the destination is unchanged"
        )
        .into());
    }
    match Algorithm::SHA256.of_file(job, file)? {
        sum if sum == sha256 => Ok(()),
        sum => {
            Err(format!("what has come has the SHA-256 {sum}; the destination is unchanged").into())
        }
    }
}

fn install(file: &File, partial: &Path, target: &Path, modes: Modes) -> io::Result<()> {
    let old = target.metadata().ok();
    let mode = (modes.mode.or(modes.new_mode.filter(|_| old.is_none())))
        .map(|Mode(bits)| bits)
        .or(old.as_ref().map(MetadataExt::mode));
    staged::dress(file, old.as_ref(), mode.unwrap_or(0o644))?;
    file.sync_all()?;
    fs::rename(partial, target)?;
    File::open(folder_of(target))?.sync_all()
}

struct FileName(String);

impl Parameter for FileName {
    const EXPECTED: &'static str = "the name of a file, without a folder";

    fn from_value(value: Value) -> Option<Self> {
        let is_name =
            |name: &String| !name.contains('/') && !matches!(name.as_str(), "" | "." | "..");
        String::from_value(value).filter(is_name).map(Self)
    }
}

struct Id(String);

impl Parameter for Id {
    const EXPECTED: &'static str = "16 to 64 letters and digits";

    fn from_value(value: Value) -> Option<Self> {
        let is_id = |id: &String| {
            (16..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        String::from_value(value).filter(is_id).map(Self)
    }
}
