//! Searches and edits files with regular expressions, written as for Python.

use std::ops::BitOr;
use std::path::{Path, PathBuf};

use brine_pattern::{Flags, Regexp, Replacement};
use brine_protocol::Value;
use regex::bytes::Regex;

use super::Absolute;
use super::content::{read_whole, rewrite};
use super::tree::copy_file;
use crate::arguments::{Parameter, parameters};
use crate::diff;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;

functions!(
    /// Replaces the matches of a regular expression, and returns the change as a diff, or with
    /// `show_changes=False` whether there was one. The pattern is written as for Python.
    ///
    /// - `repl`: may hold `\1`, `\g<name>`, `\n` and `\t`, unless `backslash_literal` is set.
    /// - `count`: the most matches to replace; 0 for all.
    /// - `flags`: a list of `IGNORECASE`, `MULTILINE`, `DOTALL`, `VERBOSE` and `ASCII`, or Python's number.
    /// - `append_if_not_found`, `prepend_if_not_found`: without a match, adds `not_found_content`, or
    ///   else `repl`, as a line, unless the file has that line.
    /// - `backup`: the suffix of a copy of the old file, or `False` for none.
    fn replace(
        job: Job,
        path: Absolute,
        substitution: Substitution,
        #[keyword]
        #[default(".bak")]
        backup: Suffix,
        #[keyword] dry_run: bool,
        #[keyword]
        #[default("True")]
        show_changes: bool,
        #[keyword] ignore_if_missing: bool,
    ) -> Answer<Value> {
        let path = path.checked()?;
        if ignore_if_missing && !path.exists() {
            return substitution.apply(b"").map(|_| false.into());
        }
        let old = read_whole(&path)?;
        let new = substitution.apply(&old)?;
        if new != old && !dry_run {
            backup.copy(&job, &path)?;
            job.check()?;
            rewrite(&path, &new)?;
        }
        Ok(if show_changes {
            diff::unified(&old, &new, job.room).into()
        } else {
            (new != old).into()
        })
    }

    /// Returns whether a file holds a match of a regular expression, as for `file.replace`.
    fn search(
        path: PathBuf,
        pattern: String,
        #[default("MULTILINE")] flags: Vec<Flags>,
        #[keyword] ignore_if_missing: bool,
    ) -> Answer<bool> {
        let pattern = compile(&pattern, &flags)?;
        Ok((!ignore_if_missing || path.exists()) && pattern.is_found(&read_whole(&path)?)?)
    }
);

parameters!(
    pub(crate) struct Substitution {
        pattern: String,
        repl: String,
        #[default("0")]
        count: u64,
        #[default("MULTILINE")]
        flags: Vec<Flags>,
        #[keyword]
        append_if_not_found: bool,
        #[keyword]
        prepend_if_not_found: bool,
        #[keyword]
        not_found_content: Option<String>,
        #[keyword]
        backslash_literal: bool,
    }
);

impl Substitution {
    pub(crate) fn apply(&self, old: &[u8]) -> Answer<Vec<u8>> {
        let pattern = compile(&self.pattern, &self.flags)?;
        if self.append_if_not_found && self.prepend_if_not_found {
            return Err(invalid(
                "choose one of append_if_not_found and prepend_if_not_found",
            ));
        }
        let replacement = if self.backslash_literal {
            Replacement::literal(&self.repl)
        } else {
            pattern
                .replacement(&self.repl)
                .map_err(|error| invalid(error.to_string()))?
        };
        let mut new = pattern.replace(old, &replacement, self.count)?;
        if (self.append_if_not_found || self.prepend_if_not_found) && !pattern.is_found(old)? {
            let line = self.not_found_content.as_ref().unwrap_or(&self.repl);
            add_line(&mut new, line, self.append_if_not_found)?;
        }
        Ok(new)
    }
}

/// What is added to the name of a backup, if one is wanted.
pub(crate) struct Suffix(pub(crate) Option<String>);

impl Suffix {
    pub(crate) fn copy(&self, job: &Job, path: &Path) -> Answer<()> {
        let Some(suffix) = &self.0 else {
            return Ok(());
        };
        let mut copy = path.as_os_str().to_owned();
        copy.push(suffix);
        copy_file(job, path, copy.as_ref())
    }
}

impl Parameter for Suffix {
    const EXPECTED: &'static str = "a suffix, or False";
    const READING: Reading = Reading::TextOrSwitch;

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        let is_wanted = !matches!(text.as_str(), "" | "false" | "False");
        Some(Self(is_wanted.then_some(text)))
    }
}

impl Parameter for Flags {
    const EXPECTED: &'static str = "a list of IGNORECASE, MULTILINE, DOTALL, VERBOSE and ASCII";

    fn from_value(value: Value) -> Option<Self> {
        Self::parse(&String::from_value(value)?)
    }
}

fn compile(pattern: &str, flags: &[Flags]) -> Answer<Regexp> {
    let flags = flags.iter().copied().fold(Flags::default(), Flags::bitor);
    Regexp::new(pattern, flags).map_err(|error| invalid(error.to_string()))
}

fn add_line(content: &mut Vec<u8>, line: &str, at_end: bool) -> Answer<()> {
    if Regex::new(&format!("(?mR)^{}$", regex::escape(line)))?.is_match(content) {
        return Ok(());
    }
    if at_end && content.last().is_some_and(|last| *last != b'\n') {
        content.push(b'\n');
    }
    let offset = if at_end { content.len() } else { 0 };
    content.splice(offset..offset, line.bytes().chain([b'\n']));
    Ok(())
}
