//! Edits single lines and blocks of a file.

use std::path::Path;

use brine_edits::lines::{Block, Edit, Line, Missing};
use brine_pattern::{Flags, Regexp};
use brine_protocol::Value;

use super::content::{read_whole, rewrite};
use super::{Absolute, Suffix};
use crate::diff;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};

functions!(
    /// Edits one line, as the state [`file.line`](state-functions.md#fileline) does. Returns the change
    /// as a diff, or `False` if there is none. With `quiet`, a missing file is no error.
    fn line(
        job: Job,
        path: Absolute,
        content: Option<String>,
        r#match: Option<String>,
        mode: String,
        location: Option<String>,
        before: Option<String>,
        after: Option<String>,
        #[default("True")] show_changes: bool,
        backup: bool,
        quiet: bool,
        #[default("True")] indent: bool,
    ) -> Answer<Value> {
        let line = Line {
            edit: line_edit(&mode, location.as_deref(), content.as_deref())?,
            content: content.as_deref().unwrap_or_default(),
            pattern: r#match.as_deref(),
            before: before.as_deref(),
            after: after.as_deref(),
            indents: indent,
        };
        let path = path.checked()?;
        if quiet && !path.exists() {
            return Ok(false.into());
        }
        let old = read_whole(&path)?;
        let new = line.apply(&old)?;
        if new == old {
            return Ok(false.into());
        }
        let stamp = || {
            jiff::ZonedDateTime::now()
                .strftime(".%Y-%m-%d-%H-%M-%S")
                .to_string()
        };
        save(&job, &path, &new, &Suffix(backup.then(stamp)))?;
        Ok(match show_changes {
            true => diff::unified(&old, &new, job.room).into(),
            false => true.into(),
        })
    }

    /// Sets the lines between two markers to `content`, as the state
    /// [`file.blockreplace`](state-functions.md#fileblockreplace) does. Returns the change as a diff, or
    /// with `show_changes=False` whether there was one.
    fn blockreplace(
        job: Job,
        path: Absolute,
        #[default("#-- start managed zone --")] marker_start: String,
        #[default("#-- end managed zone --")] marker_end: String,
        #[default("")] content: String,
        append_if_not_found: bool,
        prepend_if_not_found: bool,
        #[default(".bak")] backup: Suffix,
        dry_run: bool,
        #[default("True")] show_changes: bool,
        _append_newline: bool,
        insert_before_match: Option<String>,
        insert_after_match: Option<String>,
    ) -> Answer<Value> {
        let beside = (
            insert_before_match.as_deref(),
            insert_after_match.as_deref(),
        );
        let missing = match (append_if_not_found, prepend_if_not_found, beside) {
            (false, false, (None, None)) => Missing::Fail,
            (true, false, (None, None)) => Missing::Append,
            (false, true, (None, None)) => Missing::Prepend,
            (false, false, (Some(pattern), None)) => Missing::Before(pattern),
            (false, false, (None, Some(pattern))) => Missing::After(pattern),
            _ => return Err(invalid("choose one place for a block that is not found")),
        };
        let block = Block {
            start: &marker_start,
            end: &marker_end,
            content: &content,
            missing,
        };
        let path = path.checked()?;
        let old = read_whole(&path)?;
        let new = block.apply(&old)?;
        if new != old && !dry_run {
            save(&job, &path, &new, &backup)?;
        }
        Ok(match show_changes {
            true => diff::unified(&old, &new, job.room).into(),
            false => (new != old).into(),
        })
    }

    /// Puts `char` before each line that starts with a match of `regex`. With `cmnt=False`, it takes `char`
    /// from each line in which a match follows it. Returns a diff of those lines, or `False` if there is none.
    fn comment_line(
        job: Job,
        path: Absolute,
        regex: String,
        #[default("#")] char: String,
        #[default("True")] cmnt: bool,
        #[default(".bak")] backup: Suffix,
    ) -> Answer<Value> {
        if char.is_empty() {
            return Err(invalid("char must not be empty"));
        }
        let regex = match cmnt {
            true => regex,
            false => format!(
                r"(?:{})\s*(?:{})",
                regex::escape(&char),
                regex.trim_start_matches('^')
            ),
        };
        let regex =
            Regexp::new(&regex, Flags::default()).map_err(|error| invalid(error.to_string()))?;
        let (path, mark) = (path.checked()?, char.as_bytes());
        let (mut new, mut taken, mut put) = (Vec::new(), Vec::new(), Vec::new());
        for line in read_whole(&path)?.split_inclusive(|byte| *byte == b'\n') {
            if !regex.matches_start(line)? {
                new.extend_from_slice(line);
                continue;
            }
            let edited = if cmnt {
                [mark, line].concat()
            } else {
                unmarked(line, mark).to_vec()
            };
            taken.extend_from_slice(line);
            put.extend_from_slice(&edited);
            new.extend(edited);
        }
        if taken.is_empty() {
            return Ok(false.into());
        }
        save(&job, &path, &new, &backup)?;
        Ok(diff::unified(&taken, &put, job.room).into())
    }

    /// The same as `file.comment_line`.
    fn comment(
        job: Job,
        path: Absolute,
        regex: String,
        #[default("#")] char: String,
        #[default(".bak")] backup: Suffix,
    ) -> Answer<Value> {
        comment_line(job, path, regex, char, true, backup)
    }

    /// The same as `file.comment_line` with `cmnt=False`.
    fn uncomment(
        job: Job,
        path: Absolute,
        regex: String,
        #[default("#")] char: String,
        #[default(".bak")] backup: Suffix,
    ) -> Answer<Value> {
        comment_line(job, path, regex, char, false, backup)
    }
);

/// What the arguments of `file.line` ask for.
fn line_edit(mode: &str, location: Option<&str>, content: Option<&str>) -> Answer<Edit> {
    match (&*mode.to_lowercase(), location, content) {
        ("delete", ..) => Ok(Edit::Delete),
        (.., None) => Err(invalid("content can be left out only if mode is delete")),
        ("replace", ..) => Ok(Edit::Replace),
        ("ensure", ..) => Ok(Edit::Ensure),
        ("insert", None, _) => Ok(Edit::Insert),
        ("insert", Some("start"), _) => Ok(Edit::InsertAtStart),
        ("insert", Some("end"), _) => Ok(Edit::InsertAtEnd),
        _ => Err(invalid(
            "mode must be ensure, insert, replace or delete, and location start or end",
        )),
    }
}

fn unmarked<'a>(mut line: &'a [u8], mark: &[u8]) -> &'a [u8] {
    while let Some(rest) = line.strip_prefix(mark) {
        line = rest;
    }
    line
}

fn save(job: &Job, path: &Path, content: &[u8], backup: &Suffix) -> Answer<()> {
    backup.copy(job, path)?;
    job.check()?;
    rewrite(path, content)
}
