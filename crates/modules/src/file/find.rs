//! Finds files by name, type, size and age.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::ops::RangeInclusive;
use std::path::Path;

use brine_pattern::Regexp;
use brine_protocol::Value;
use glob::{MatchOptions, Pattern};

use super::{Absolute, kind};
use crate::arguments::{Parameter, parameters};
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::text;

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
    }
);

functions!(
    /// Returns the sorted paths at and below a path or a glob that pass every test. It follows no
    /// link below the start, and passes over folders that it cannot read.
    ///
    /// - `name`, `iname`: a glob for the name, the second in any case. `regex` matches from its start.
    /// - `type`: any of the letters `f`, `d`, `l`, `b`, `c`, `p` and `s`.
    /// - `size`: such as `+10m` for at least, `-10m` for at most, and `10m` for that when rounded
    ///   down. The units are `b`, `k`, `m`, `g` and `t`.
    /// - `mtime`: such as `1w2d` for at least that old, and `-30m` for at most. The units are `w`,
    ///   `d`, `h`, `m` and `s`.
    fn find(
        job: Job,
        path: Absolute,
        tests: Tests,
        #[keyword]
        #[default("0")]
        mindepth: u64,
        #[keyword] maxdepth: Option<u64>,
    ) -> Answer<Vec<String>> {
        let starts = glob::glob(&path.checked()?.to_string_lossy())
            .map_err(|error| invalid(error.to_string()))?;
        let mut pending: Vec<_> = starts.flatten().map(|start| (start, 0)).collect();
        let mut paths = Vec::new();
        let mut room = job.room;
        while let Some((path, depth)) = pending.pop() {
            job.check()?;
            let found = if depth == 0 {
                path.metadata()
            } else {
                path.symlink_metadata()
            };
            let Ok(found) = found else { continue };
            if depth >= mindepth && tests.pass(&path, &found) && tests.pass_regex(&path)? {
                let path = path.to_string_lossy().into_owned();
                room = room
                    .checked_sub(text::size(&path.as_str().into()))
                    .ok_or("more paths match than a return has room for")?;
                paths.push(path);
            }
            if found.is_dir() && maxdepth.is_none_or(|most| depth < most) {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
            }
        }
        paths.sort();
        Ok(paths)
    }
);

impl Tests {
    fn pass_regex(&self, path: &Path) -> Answer<bool> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let regex = self.regex.as_ref();
        Ok(regex.map_or(Ok(true), |regex| regex.matches_start(name))?)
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
