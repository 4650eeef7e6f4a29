//! Tar archives, through GNU tar.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::{Kind, Member};
use crate::function::wait;
use crate::job::Job;
use crate::reply::{Answer, invalid, lacking};
use crate::tool::Tool;

/// These do not write elsewhere, and do not depend on what the target holds already.
const SAFE_LETTERS: &str = "zjJZapomiI";
const SAFE_OPTIONS: &str = "anchored auto-compress acls bzip2 exclude group gunzip gzip lzip lzma \
    lzop no-anchored no-overwrite-dir no-same-owner no-same-permissions no-wildcards numeric-owner \
    overwrite owner preserve-permissions same-owner same-permissions selinux strip strip-component \
    strip-components touch transform use-compress-program wildcards xattrs xform xz zstd";

/// Reads a user's options. The first may be letters without a dash, as in `xzf`.
pub(super) fn options(text: &str) -> Answer<Vec<String>> {
    let words = shlex::split(text).ok_or_else(|| invalid("options has an unclosed quote"))?;
    let mut options = Vec::new();
    for (place, word) in words.into_iter().enumerate() {
        let unknown = || lacking(format!("the tar option {word}"));
        if let Some(long) = word.strip_prefix("--") {
            match long.split('=').next().unwrap_or(long) {
                "verbose" | "extract" => {}
                name if SAFE_OPTIONS.split(' ').any(|safe| safe == name) => options.push(word),
                _ => return Err(unknown()),
            }
        } else if place == 0 || word.starts_with('-') {
            for letter in word.chars().filter(|letter| !"-xvf".contains(*letter)) {
                if !SAFE_LETTERS.contains(letter) {
                    return Err(unknown());
                }
                options.push(format!("-{letter}"));
            }
        } else {
            options.push(word);
        }
    }
    Ok(options)
}

fn tar(job: &Job, action: &str, archive: &Path, options: &[String]) -> Answer<Tool> {
    // Only the minion's own user can reach its cache, and the folder that is filled.
    let mut job = job.clone();
    job.runas = None;
    Ok(Tool::new(&job, "tar")?
        .env("TAR_OPTIONS", "")
        .args([action, "--quoting-style=c", "--force-local", "--file"])
        .args([archive])
        .args(options))
}

pub(super) fn list(job: &Job, archive: &Path, options: &[String]) -> Answer<Vec<Member>> {
    let tar = tar(job, "-tv", archive, options)?;
    let tar = tar.args(["--numeric-owner", "--show-transformed-names"]);
    let member = |line: &str| {
        let kind = match line.chars().next()? {
            'd' => Kind::Folder,
            'l' => Kind::Link,
            'V' => return None,
            _ => Kind::File,
        };
        let name = unquote(line).filter(|name| !name.is_empty())?.into();
        Some(Member { name, kind })
    };
    Ok(wait(tar.output())?.lines().filter_map(member).collect())
}

/// Returns the names that tar reports.
pub(super) fn unpack(
    job: &Job,
    archive: &Path,
    options: &[String],
    into: &Path,
) -> Answer<Vec<String>> {
    let names = wait(tar(job, "-xv", archive, options)?.cwd(into).output())?;
    let names = names.lines().filter_map(unquote);
    Ok(names.map(|name| name.to_string_lossy().into()).collect())
}

/// The first string of the line that is quoted as in C.
fn unquote(line: &str) -> Option<OsString> {
    let mut bytes = line.split_once('"')?.1.bytes();
    let mut name = Vec::new();
    loop {
        name.push(match bytes.next()? {
            b'"' => return Some(OsString::from_vec(name)),
            b'\\' => match bytes.next()? {
                first @ b'0'..=b'3' => {
                    let digits = [first, bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                letter => match b"abtnvfr".iter().position(|known| *known == letter) {
                    Some(place) => b"\x07\x08\t\n\x0b\x0c\r"[place],
                    None => letter,
                },
            },
            byte => byte,
        });
    }
}
