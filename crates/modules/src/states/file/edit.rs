//! States that edit a part of a file.

use std::path::{Path, PathBuf};

use brine_edits::lines::{self, Block, Edit, Line, Missing, Pairs};
use brine_protocol::{Map, Value};

use super::attributes::Ownership;
use super::content::{Content, Placement, one, outcome, show};
use super::managed::Templating;
use super::target::{Target, follow};
use crate::arguments::{Mode, parameters};
use crate::file::{Substitution, Suffix, read_whole};
use crate::function::{functions, wait};
use crate::reply::{Answer, invalid};
use crate::source::{Source, Verification};
use crate::states::{Outcome, Step};
use crate::text::plain;
use crate::tool::Tool;

parameters!(
    /// Text that comes from files.
    struct Sources {
        #[keyword]
        source: Vec<Source>,
        #[keyword]
        sources: Vec<Source>,
        check: Verification,
        templating: Templating,
    }
);

parameters!(
    struct Addition {
        text: Vec<Value>,
        makedirs: bool,
        sources: Sources,
        #[keyword]
        show_changes: Option<bool>,
    }
);

functions!(
    /// Replaces the matches of a regular expression, as the function
    /// [`file.replace`](functions.md#filereplace) does.
    fn replace(
        step: Step,
        name: Target,
        substitution: Substitution,
        #[keyword]
        #[default(".bak")]
        backup: Suffix,
        #[keyword] show_changes: Option<bool>,
        #[keyword] ignore_if_missing: bool,
        #[keyword] _bufsize: Option<Value>,
    ) -> Answer<Outcome> {
        let file = Edited::new(&step, name, backup, show_changes)?;
        match file.real.exists() {
            false if ignore_if_missing => Ok(Outcome::done("No changes needed to be made")),
            _ => file.edit(|old| substitution.apply(old)),
        }
    }

    /// Edits one line. `match`, `before` and `after` each find a line by a part of it, or by a
    /// regular expression. `mode` is one of these:
    ///
    /// - `ensure`, `insert`: puts `content` beside the one line of `before` or `after`, unless it is
    ///   there. `insert` can also take a `location` of `start` or `end`.
    /// - `replace`: puts `content` in the place of the first line of `match`.
    /// - `delete`: removes every line of `match`.
    ///
    /// With `indent`, the line takes its neighbour's margin. `create` makes the file if there is none.
    fn line(
        step: Step,
        name: Target,
        content: Option<String>,
        r#match: Option<String>,
        mode: String,
        location: Option<String>,
        before: Option<String>,
        after: Option<String>,
        show_changes: Option<bool>,
        backup: bool,
        quiet: bool,
        #[default("True")] indent: bool,
        create: bool,
        ownership: Ownership,
        #[keyword] file_mode: Option<Mode>,
    ) -> Answer<Outcome> {
        let edit = match (&*mode.to_lowercase(), location.as_deref(), &content) {
            ("delete", ..) => Edit::Delete,
            (.., None) => return Err(invalid("content can be left out only if mode is delete")),
            ("replace", ..) => Edit::Replace,
            ("ensure", ..) => Edit::Ensure,
            ("insert", None, _) => Edit::Insert,
            ("insert", Some("start"), _) => Edit::InsertAtStart,
            ("insert", Some("end"), _) => Edit::InsertAtEnd,
            _ => {
                return Err(invalid(
                    "mode must be ensure, insert, replace or delete, and location start or end",
                ));
            }
        };
        let (content, pattern) = (content.as_deref().unwrap_or_default(), r#match.as_deref());
        let line = Line {
            edit,
            content,
            pattern,
            before: before.as_deref(),
            after: after.as_deref(),
            indents: indent,
        };
        let stamp = || {
            jiff::ZonedDateTime::now()
                .strftime(".%Y-%m-%d-%H-%M-%S")
                .to_string()
        };
        let mut file = Edited::new(&step, name, Suffix(backup.then(stamp)), show_changes)?;
        if quiet && !create && !file.real.exists() {
            return Ok(Outcome::done("No changes needed to be made"));
        }
        (file.creates, file.ownership, file.mode) = (create, ownership, file_mode);
        file.edit(|old| Ok(line.apply(old)?))
    }

    /// Sets the lines between the two markers to `content`, or to the rendered `source`. If the file
    /// has no such block it fails, unless one of the last four arguments says where to put it.
    fn blockreplace(
        step: Step,
        name: Target,
        #[default("#-- start managed zone --")] marker_start: String,
        #[default("#-- end managed zone --")] marker_end: String,
        #[keyword]
        #[default("")]
        content: String,
        sources: Sources,
        #[keyword]
        #[default(".bak")]
        backup: Suffix,
        #[keyword] show_changes: Option<bool>,
        #[keyword] _append_newline: bool,
        #[keyword] append_if_not_found: bool,
        #[keyword] prepend_if_not_found: bool,
        #[keyword] insert_before_match: Option<String>,
        #[keyword] insert_after_match: Option<String>,
    ) -> Answer<Outcome> {
        let file = Edited::new(&step, name, backup, show_changes)?;
        let accumulated = step
            .accumulated(&file.path.to_string_lossy())
            .into_values()
            .flatten();
        let parts = [content]
            .into_iter()
            .chain(sources.read(&step, &file.path, true)?)
            .chain(accumulated);
        let line = |part: String| {
            if part.is_empty() || part.ends_with('\n') {
                part
            } else {
                part + "\n"
            }
        };
        let content: String = parts.map(line).collect();
        let missing = match (&insert_before_match, &insert_after_match) {
            _ if append_if_not_found => Missing::Append,
            _ if prepend_if_not_found => Missing::Prepend,
            (Some(pattern), _) => Missing::Before(pattern),
            (_, Some(pattern)) => Missing::After(pattern),
            (None, None) => Missing::Fail,
        };
        file.edit(|old| {
            Ok(Block {
                start: &marker_start,
                end: &marker_end,
                content: &content,
                missing,
            }
            .apply(old)?)
        })
    }

    /// Adds each item of `text`, or each rendered source, to the end of a file that lacks it. The
    /// file is made if there is none.
    fn append(
        step: Step,
        name: Target,
        addition: Addition,
        #[keyword]
        #[default("True")]
        ignore_whitespace: bool,
    ) -> Answer<Outcome> {
        addition.add(&step, name, |old, chunks| {
            lines::append(old, chunks, ignore_whitespace)
        })
    }

    /// As `file.append`, at the start. With `header`, the text counts only if it is at the very start.
    fn prepend(
        step: Step,
        name: Target,
        addition: Addition,
        #[keyword] header: bool,
    ) -> Answer<Outcome> {
        addition.add(&step, name, |old, chunks| {
            lines::prepend(old, chunks, header)
        })
    }

    /// Puts `char` before each line that starts with a match of `regex`. It fails if no line does,
    /// with or without that mark, unless `ignore_missing` is set.
    fn comment(
        step: Step,
        name: Target,
        regex: String,
        #[default("#")] char: String,
        #[default(".bak")] backup: Suffix,
        ignore_missing: bool,
    ) -> Answer<Outcome> {
        Edited::new(&step, name, backup, None)?.toggle(&regex, &char, true, ignore_missing)
    }

    /// The opposite of `file.comment`. It does nothing if a line without the mark matches already.
    fn uncomment(
        step: Step,
        name: Target,
        regex: String,
        #[default("#")] char: String,
        #[default(".bak")] backup: Suffix,
    ) -> Answer<Outcome> {
        Edited::new(&step, name, backup, None)?.toggle(&regex, &char, false, false)
    }

    /// Sets the `value` of a `key`, or those of the mapping `key_values`, in lines such as `A=1`.
    ///
    /// - `count`: how many lines a key may have. Further ones are removed. -1 allows any number.
    /// - `uncomment`: the characters that make a line a comment. Such a line is taken over.
    /// - `append_if_not_found`, `prepend_if_not_found`: without either, a missing key is not added.
    fn keyvalue(
        step: Step,
        name: Target,
        key: Option<String>,
        value: Option<Value>,
        key_values: Option<Map<String, Value>>,
        #[default("=")] separator: String,
        append_if_not_found: bool,
        prepend_if_not_found: bool,
        #[keyword] show_changes: Option<bool>,
        #[keyword] ignore_if_missing: bool,
        #[keyword] create_if_missing: bool,
        #[keyword]
        #[default("1")]
        count: i32,
        #[keyword] uncomment: Option<String>,
        #[keyword] key_ignore_case: bool,
        #[keyword] value_ignore_case: bool,
    ) -> Answer<Outcome> {
        let wanted = match (key.zip(value), key_values) {
            (Some(pair), None) => Map::from_iter([pair]),
            (None, Some(pairs)) => pairs,
            _ => return Err(invalid("give key and value, or else key_values")),
        };
        let remark = |value: &Value| match value {
            Value::Bool(_) => " (from bool type)",
            Value::Number(number) if number.is_f64() => " (from float type)",
            Value::Number(_) => " (from int type)",
            _ => "",
        };
        let wanted: Vec<_> = wanted
            .iter()
            .map(|(key, value)| (key.clone(), plain(value).into(), remark(value).into()))
            .collect();
        let mut file = Edited::new(&step, name, Suffix(None), show_changes)?;
        let is_new = !file.real.exists();
        if is_new && ignore_if_missing && !create_if_missing {
            return Ok(Outcome::done("No changes needed to be made"));
        }
        file.creates = create_if_missing;
        let pairs = Pairs {
            wanted: &wanted,
            separator: &separator,
            count: count.try_into().ok(),
            comment_marks: uncomment.as_deref().unwrap_or_default(),
            ignores_key_case: key_ignore_case,
            ignores_value_case: value_ignore_case,
            adds_at_end: (append_if_not_found || prepend_if_not_found || is_new)
                .then_some(!prepend_if_not_found),
        };
        let mut diff = String::new();
        let mut outcome =
            file.edit(|old| Ok(pairs.apply(old).map(|(new, shown)| (diff = shown, new).1)?))?;
        if let Some(shown) = outcome
            .changes
            .get_mut("diff")
            .filter(|_| show_changes != Some(false))
        {
            *shown = diff.into();
        }
        Ok(outcome)
    }

    /// Applies a patch to a file or a folder with the host's `patch`, unless it is applied already.
    /// Nothing is changed unless all of it applies. `strip` is its `-p`, and `options` are passed on.
    fn patch(
        step: Step,
        name: Target,
        sources: Sources,
        #[keyword] strip: Option<u32>,
        #[keyword] options: Option<String>,
    ) -> Answer<Outcome> {
        let path = name.followed()?;
        let patch = sources.read(&step, &path, false)?.concat();
        let options =
            shlex::split(&options.unwrap_or_default()).ok_or("options has an unclosed quote")?;
        let tool = Tool::new(&step, "patch")?.args([
            "--force",
            "--no-backup-if-mismatch",
            "--reject-file=-",
        ]);
        let tool = tool
            .args(strip.map(|strip| format!("-p{strip}")))
            .args(options)
            .stdin(patch);
        let run = |more: &[&str]| match path.is_dir() {
            true => tool.clone().args(more).cwd(&path),
            false => tool.clone().args(more).args([&path]),
        };
        if wait(run(&["--dry-run", "--reverse"]).run())?.retcode == 0 {
            return Ok(Outcome::done("Patch was already applied"));
        }
        let mut output = wait(run(&["--dry-run"]).output())?;
        let apply = || wait(run(&[]).output()).map(|printed| output = printed);
        let outcome = step.change(
            "The patch would be applied",
            "Patch successfully applied",
            apply,
        )?;
        Ok(outcome.with("stdout", output))
    }
);

impl Sources {
    /// The first of `source` that exists, or else each of `sources`.
    fn read(&self, step: &Step, path: &Path, always_renders: bool) -> Answer<Vec<String>> {
        let first = (!self.source.is_empty())
            .then(|| Source::first(&step.scoped, &self.source))
            .transpose()?;
        let read = |source: &Source| -> Answer<String> {
            let fetched = source.fetch(&step.scoped, &self.check)?;
            let variables =
                self.templating
                    .variables(step, path, Some(source), &Ownership::default(), None)?;
            Ok(String::from_utf8(
                match always_renders || self.templating.template.is_some() {
                    true => source.render(&step.scoped, &fetched, variables)?,
                    false => read_whole(&fetched)?,
                },
            )?)
        };
        first.into_iter().chain(&self.sources).map(read).collect()
    }
}

impl Addition {
    fn add(
        self,
        step: &Step,
        name: Target,
        add: impl Fn(&[u8], &[String]) -> Vec<u8>,
    ) -> Answer<Outcome> {
        let mut file = Edited::new(step, name, Suffix(None), self.show_changes)?;
        (file.creates, file.placement.makedirs) = (true, self.makedirs);
        let mut chunks = self.sources.read(step, &file.path, true)?;
        chunks.extend(self.text.iter().map(|text| plain(text).into_owned()));
        if chunks.is_empty() {
            return Err(invalid("give text or a source"));
        }
        file.edit(|old| Ok(add(old, &chunks)))
    }
}

/// A file that is about to be edited.
struct Edited<'a> {
    step: &'a Step,
    path: PathBuf,
    /// Where `path` leads.
    real: PathBuf,
    backup: Suffix,
    placement: Placement,
    /// Whether it is made if there is none, and then with which owner and mode.
    creates: bool,
    ownership: Ownership,
    mode: Option<Mode>,
}

impl<'a> Edited<'a> {
    fn new(
        step: &'a Step,
        name: Target,
        backup: Suffix,
        show_changes: Option<bool>,
    ) -> Answer<Self> {
        let path = name.followed()?;
        let mut placement = Placement::default();
        placement.show_changes = show_changes;
        let (real, ownership) = (follow(&path)?, Ownership::default());
        Ok(Self {
            step,
            path,
            real,
            backup,
            placement,
            creates: false,
            ownership,
            mode: None,
        })
    }

    fn edit(self, edit: impl FnOnce(&[u8]) -> Answer<Vec<u8>>) -> Answer<Outcome> {
        let (step, what) = (self.step, format!("File {}", self.path.display()));
        let old = match (self.real.exists(), self.creates, step.is_test()) {
            (true, ..) => Some(read_whole(&self.real)?),
            (false, true, true) => {
                return Ok(outcome(step, what, one("new", self.path.to_string_lossy())));
            }
            // An earlier state may be going to make it.
            (false, false, true) => {
                return Ok(Outcome::pending(format!("{what} is not there yet")));
            }
            (false, false, false) => {
                return Ok(Outcome::failed(format!(
                    "{}: file not found",
                    self.path.display()
                )));
            }
            (false, true, false) => None,
        };
        let new = edit(old.as_deref().unwrap_or_default())?;
        let diff = old
            .is_none()
            .then(|| show(b"", &new))
            .filter(|_| self.placement.show_changes != Some(false));
        if old.is_some_and(|old| old != new) && !step.is_test() {
            self.backup.copy(step, &self.real)?;
        }
        let wanted = self.ownership.resolve(step, self.mode)?;
        let mut changes =
            self.placement
                .ensure(step, &self.real, Some(&Content::Bytes(new)), &wanted)?;
        changes.extend(diff.map(|diff| ("diff".to_owned(), diff.into())));
        Ok(outcome(step, what, changes))
    }

    fn toggle(
        self,
        pattern: &str,
        mark: &str,
        is_on: bool,
        ignores_missing: bool,
    ) -> Answer<Outcome> {
        let (path, is_test) = (self.path.display().to_string(), self.step.is_test());
        let mut outcome = self.edit(|old| match lines::comment(old, pattern, mark, is_on)? {
            Some(new) => Ok(new),
            None if ignores_missing => Ok(old.to_vec()),
            None => Err(format!("{pattern}: Pattern not found").into()),
        })?;
        if is_test && outcome.has_changes() {
            outcome.changes = one(&path, "updated");
        }
        Ok(outcome)
    }
}
