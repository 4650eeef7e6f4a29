//! Reads and writes what files hold.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use brine_os::files::About;
use brine_protocol::Value;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use tokio::process::Command;

use super::{Absolute, open, open_to_read};
use crate::arguments::Parameter;
use crate::function::{blocking, functions};
use crate::job::Job;
use crate::process::{self, Plan};
use crate::reply::{Answer, Reply, invalid};
use crate::signature::Reading;
use crate::text;

/// The largest file that is held in memory to be searched or edited.
const MAX_EDITED_BYTES: u64 = 256 << 20;

functions!(
    /// Returns a file's text, in which bytes that are not UTF-8 become U+FFFD. Past the limit of a
    /// return, the text ends with `[output cut: the file has N bytes]`. With `binary`, returns the
    /// bytes in base64, and fails if they do not all fit.
    fn read(job: Job, path: PathBuf, binary: bool) -> Answer<String> {
        let room = if binary { job.room / 4 * 3 } else { job.room };
        let file = open_to_read(&path)?;
        let bytes = read_up_to(&file, room as u64 + 1).about("read", &path)?;
        let size = file.metadata()?.len().max(bytes.len() as u64);
        if binary && bytes.len() > room {
            return Err(
                format!("the file has {size} bytes, and a return has room for {room}").into(),
            );
        } else if binary {
            return Ok(BASE64_STANDARD.encode(bytes));
        }
        let (mut text, is_whole) = text::decode(bytes, room);
        if !is_whole {
            text += &format!("\n[output cut: the file has {size} bytes]");
        }
        Ok(text)
    }

    /// Makes a file hold these lines, and nothing else.
    fn write(path: Absolute, #[rest] args: Vec<Line>) -> Answer<String> {
        let path = path.checked()?;
        let opened = open(
            &path,
            File::options().write(true).create(true).truncate(true),
        );
        opened
            .and_then(|mut file| file.write_all(&lines(&args)))
            .about("write", &path)?;
        Ok(report("Wrote", &args, &path))
    }

    /// Adds lines to the end of a file that exists.
    fn append(path: Absolute, #[rest] args: Vec<Line>) -> Answer<String> {
        let path = path.checked()?;
        let appended = open(&path, File::options().read(true).append(true)).and_then(|mut file| {
            let mut last = [b'\n'];
            file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
            let start: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
            file.write_all(&[start, &lines(&args)].concat())
        });
        appended.about("write", &path)?;
        Ok(report("Wrote", &args, &path))
    }

    /// Adds lines to the start of a file.
    fn prepend(path: Absolute, #[rest] args: Vec<Line>) -> Answer<String> {
        let path = path.checked()?;
        let old = if path.exists() {
            read_whole(&path)?
        } else {
            Vec::new()
        };
        rewrite(&path, &[lines(&args), old].concat())?;
        Ok(report("Prepended", &args, &path))
    }

    /// Makes an empty file if there is none, and sets its times: to now, or to seconds since 1970.
    fn touch(name: Absolute, atime: Option<u64>, mtime: Option<u64>) -> Answer<bool> {
        let path = name.checked()?;
        if !path.exists() {
            open(&path, File::options().append(true).create(true)).about("create", &path)?;
        }
        let time = |seconds: Option<u64>| -> Answer<TimeSpec> {
            let seconds = seconds.map(TryInto::try_into).transpose()?;
            Ok(seconds.map_or(TimeSpec::UTIME_NOW, |seconds| TimeSpec::new(seconds, 0)))
        };
        let set = utimensat(
            AT_FDCWD,
            &path,
            &time(atime)?,
            &time(mtime)?,
            UtimensatFlags::FollowSymlink,
        );
        set.map_err(io::Error::from)
            .about("set the times of", &path)?;
        Ok(true)
    }

    /// Returns whether a file exists and holds a text.
    fn contains(path: PathBuf, text: String) -> Answer<bool> {
        let literal = regex::bytes::Regex::new(&regex::escape(text.trim()))?;
        Ok(path.exists() && literal.is_match(&read_whole(&path)?))
    }

    /// Runs `grep` on a file or a glob, and returns as `cmd.run_all` does. Each of `opts` is one
    /// option, such as `-i` or `-B2`; on the command line, put `--` before the first.
    async fn grep(
        job: Job,
        path: Absolute,
        pattern: String,
        #[rest] opts: Vec<String>,
    ) -> Answer<Reply> {
        let path = path.checked()?;
        if !opts.iter().all(|option| option.trim().starts_with('-')) {
            return Err(invalid(
                "each option of grep is one word that starts with a dash",
            ));
        }
        let paths = blocking(move || {
            let matches = super::paths::expand(&path).unwrap_or_default();
            Ok(if matches.is_empty() {
                vec![path]
            } else {
                matches
            })
        });
        let mut command = Command::new(job.context.which("grep").ok_or("this host has no grep")?);
        command.args(opts.iter().map(|option| option.trim()));
        command.args(["-e", &pattern, "--"]).args(paths.await?);
        let mut ended = process::run(&job, command, Plan::default()).await?;
        ended.trim();
        let retcode = ended.retcode;
        Ok(Reply::new(ended.into_value(), retcode))
    }
);

/// A line to write. A value that is not text is spelt as Salt does.
struct Line(String);

impl Parameter for Line {
    const EXPECTED: &'static str = "a line";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        Some(Self(text::plain(&value).into_owned()))
    }
}

fn lines(lines: &[Line]) -> Vec<u8> {
    lines
        .iter()
        .fold(String::new(), |all, Line(line)| all + line + "\n")
        .into_bytes()
}

fn report(verb: &str, lines: &[Line], path: &Path) -> String {
    format!("{verb} {} lines to \"{}\"", lines.len(), path.display())
}

fn read_up_to(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // Reserve room for the `[output cut ...]` mark, so that adding it does not copy the text.
    bytes.try_reserve_exact(file.metadata()?.len().min(limit) as usize + text::MARGIN)?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn read_whole(path: &Path) -> Answer<Vec<u8>> {
    let bytes = read_up_to(&open_to_read(path)?, MAX_EDITED_BYTES + 1).about("read", path)?;
    if bytes.len() as u64 > MAX_EDITED_BYTES {
        let path = path.display();
        let limit = MAX_EDITED_BYTES >> 20;
        return Err(
            format!("{path} is too large to search or edit; the limit is {limit} MiB").into(),
        );
    }
    Ok(bytes)
}

/// Writes the part that needs new space first, so that a full disk leaves the file as it was.
pub(crate) fn rewrite(path: &Path, content: &[u8]) -> Answer<()> {
    let written = open(path, File::options().write(true).create(true)).and_then(|file| {
        let old_size = file.metadata()?.len();
        let (start, growth) = content.split_at(content.len().min(old_size as usize));
        file.write_all_at(growth, old_size)
            .inspect_err(|_| drop(file.set_len(old_size)))?;
        file.write_all_at(start, 0)?;
        file.set_len(content.len() as u64)?;
        file.sync_all()
    });
    Ok(written.about("write", path)?)
}
