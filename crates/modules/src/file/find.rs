//! Finds files by name, type, size, age, owner and content.

mod columns;

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brine_pattern::{Flags, Regexp};
use brine_protocol::Value;
use glob::{MatchOptions, Pattern};

use self::columns::Columns;
use super::{Absolute, Owner, kind, open_to_read, paths};
use crate::arguments::{Parameter, parameters};
use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;
use crate::signature::Reading;
use crate::text;

/// A longer line is searched in parts.
const MAX_LINE_BYTES: u64 = 1 << 20;

parameters!(
    struct Tests {
        #[keyword]
        name: Option<Pattern>,
        #[keyword]
        iname: Option<Pattern>,
        #[keyword]
        regex: Option<Regexp>,
        #[keyword]
        r#type: Option<Kinds>,
        #[keyword]
        size: Option<Size>,
        #[keyword]
        mtime: Option<Age>,
        #[keyword]
        iregex: Option<AnyCase>,
        #[keyword]
        grep: Option<Regexp>,
    }
);

functions!(
    /// Returns the sorted paths at and below a path or a glob that pass every test. It follows no
    /// link below the start, and passes over folders that it cannot read.
    ///
    /// - `name`, `iname`: a glob for the name, the second in any case. `regex` and `iregex` match
    ///   from its start.
    /// - `type`: any of the letters `f`, `d`, `l`, `b`, `c`, `p` and `s`.
    /// - `size`: such as `+10m` for at least, `-10m` for at most, and `10m` for that when rounded
    ///   down. The units are `b`, `k`, `m`, `g` and `t`.
    /// - `mtime`: such as `1w2d` for at least that old, and `-30m` for at most. The units are `w`,
    ///   `d`, `h`, `m` and `s`.
    /// - `owner`, `group`: names or numbers, with commas.
    /// - `grep`: a regular expression that a line of the file matches.
    /// - `print`: what to return of each file, with commas: `path`, `name`, `size`, `type`, `mode`, `mtime`,
    ///   `user`, `group` or `md5`. Several make a list.
    fn find(
        job: Job,
        path: Absolute,
        tests: Tests,
        #[keyword]
        #[default("0")]
        mindepth: u64,
        #[keyword] maxdepth: Option<u64>,
        #[keyword] owner: Option<String>,
        #[keyword] group: Option<String>,
        #[keyword]
        #[default("path")]
        print: Columns,
    ) -> Answer<Vec<Value>> {
        let uids = ids(owner, |name| Ok(Owner::find(Some(name), None)?.uid))?;
        let gids = ids(group, |name| Ok(Owner::find(None, Some(name))?.gid))?;
        let is_among = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
        let starts = paths::expand(&path.checked()?)?;
        let mut pending: Vec<_> = starts.into_iter().map(|start| (start, 0)).collect();
        let mut rows = Vec::new();
        let mut room = job.room;
        while let Some((path, depth)) = pending.pop() {
            job.check()?;
            let found = if depth == 0 {
                path.metadata().or_else(|_| path.symlink_metadata())
            } else {
                path.symlink_metadata()
            };
            let Ok(found) = found else { continue };
            if depth >= mindepth
                && tests.pass(&path, &found)
                && is_among(&uids, found.uid())
                && is_among(&gids, found.gid())
                && tests.pass_regex(&path)?
                && tests.pass_grep(&job, &path, &found)?
            {
                let row = print.of(&job, &path, &found)?;
                room = room
                    .checked_sub(text::size(&row))
                    .ok_or("more paths match than a return has room for")?;
                rows.push((path.as_os_str().to_owned(), row));
            }
            if found.is_dir() && maxdepth.is_none_or(|most| depth < most) {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
            }
        }
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }
);

/// The items of a list with commas or spaces.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}

fn ids(names: Option<String>, find: fn(String) -> Answer<Option<u32>>) -> Answer<Vec<u32>> {
    let names = names.unwrap_or_default();
    items(&names)
        .filter_map(|name| find(name.to_owned()).transpose())
        .collect()
}

impl Tests {
    fn pass_regex(&self, path: &Path) -> Answer<bool> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        for regex in self
            .regex
            .iter()
            .chain(self.iregex.iter().map(|any| &any.0))
        {
            if !regex.matches_start(name)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn pass_grep(&self, job: &Job, path: &Path, found: &Metadata) -> Answer<bool> {
        let Some(regex) = &self.grep else {
            return Ok(true);
        };
        let Some(Ok(file)) = found.is_file().then(|| open_to_read(path)) else {
            return Ok(false);
        };
        let (mut file, mut line) = (BufReader::new(file), Vec::new());
        while file
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
        {
            job.check()?;
            if regex.is_found(&line)? {
                return Ok(true);
            }
            line.clear();
        }
        Ok(false)
    }

    fn pass(&self, path: &Path, found: &Metadata) -> bool {
        let name = path
            .file_name()
            .map(OsStr::to_string_lossy)
            .unwrap_or_default();
        let any_case = MatchOptions {
            case_sensitive: false,
            ..MatchOptions::new()
        };
        let age = || {
            found
                .modified()
                .ok()
                .and_then(|time| time.elapsed().ok())
                .unwrap_or_default()
        };
        self.name.as_ref().is_none_or(|glob| glob.matches(&name))
            && self
                .iname
                .as_ref()
                .is_none_or(|glob| glob.matches_with(&name, any_case))
            && self
                .r#type
                .as_ref()
                .is_none_or(|kinds| kinds.0.contains(&kind(found)[..1]))
            && self
                .size
                .as_ref()
                .is_none_or(|size| size.0.contains(&found.len()))
            && self
                .mtime
                .as_ref()
                .is_none_or(|ages| ages.0.contains(&age().as_secs()))
    }
}

/// The first letters of the names of types.
struct Kinds(String);
struct Size(RangeInclusive<u64>);
struct Age(RangeInclusive<u64>);

struct AnyCase(Regexp);

impl Parameter for AnyCase {
    const EXPECTED: &'static str = Regexp::EXPECTED;
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        Regexp::new(&String::from_value(value)?, Flags::parse("IGNORECASE")?)
            .ok()
            .map(Self)
    }
}

impl Parameter for Kinds {
    const EXPECTED: &'static str = "some of the letters fdlbcps";

    fn from_value(value: Value) -> Option<Self> {
        let are_known =
            |letters: &String| letters.chars().all(|letter| "fdlbcps, ".contains(letter));
        String::from_value(value).filter(are_known).map(Self)
    }
}

impl Parameter for Size {
    const EXPECTED: &'static str = "a size with a unit, such as +10m or -512b";

    /// Reads a size such as `+10k`. It needs a unit: the command line would type `+10` as the
    /// number 10.
    fn from_value(value: Value) -> Option<Self> {
        let text = value.as_str()?.to_ascii_lowercase();
        let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = 1 << (10 * "bkmgt".find(unit)?);
        let size = (number.parse::<f64>().ok()?.abs() * unit as f64) as u64;
        Some(Self(match text.chars().next()? {
            '+' => size..=u64::MAX,
            '-' => 0..=size,
            _ => size..=size.saturating_add(unit - 1),
        }))
    }
}

impl Parameter for Age {
    const EXPECTED: &'static str = "an age with units, such as 1w2d or -30m";

    fn from_value(value: Value) -> Option<Self> {
        const UNITS: [(char, f64); 5] = [
            ('w', 604_800.0),
            ('d', 86_400.0),
            ('h', 3600.0),
            ('m', 60.0),
            ('s', 1.0),
        ];
        let text = value.as_str()?.to_ascii_lowercase();
        let seconds = |part: &str| {
            let (number, unit) = UNITS
                .iter()
                .find_map(|(letter, unit)| Some((part.strip_suffix(*letter)?, unit)))?;
            Some(number.trim().parse::<f64>().ok()?.abs() * unit)
        };
        let parts = text.split_inclusive(char::is_alphabetic).map(seconds);
        let age = parts.sum::<Option<f64>>()? as u64;
        Some(Self(if text.starts_with('-') {
            0..=age
        } else {
            age..=u64::MAX
        }))
    }
}
