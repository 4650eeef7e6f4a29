//! The rules that give files their SELinux labels.

use std::path::PathBuf;

use brine_protocol::{Map, Value};
use serde_json::json;

use super::{list, semanage};
use crate::function::{functions, wait};
use crate::reply::{Answer, invalid};
use crate::states::{Outcome, Step};
use crate::tool::Tool;

/// Each with the words that `semanage` lists it by.
const FILE_TYPES: [(&str, &str); 8] = [
    ("a", "all files"),
    ("f", "regular file"),
    ("d", "directory"),
    ("c", "character device"),
    ("b", "block device"),
    ("s", "socket"),
    ("l", "symbolic link"),
    ("p", "named pipe"),
];

functions!(
    /// Makes the policy give `sel_type` to the files that match the regular expression `name`. No file
    /// is relabelled; `fcontext_policy_applied` does that.
    fn fcontext_policy_present(
        step: Step,
        name: String,
        sel_type: String,
        #[default("a")] filetype: String,
        sel_user: Option<String>,
        sel_level: Option<String>,
    ) -> Answer<Outcome> {
        let files = Files::new(&name, &filetype)?;
        let old = match step.remember(|| Rules::ask(&step)) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            rules => rules?.label(&files),
        };
        let wanted = [sel_user.as_deref(), Some(&*sel_type), sel_level.as_deref()];
        let subject = format!("SELinux policy for \"{name}\"");
        let present = Outcome::done(format!("{subject} is already present"));
        if old.as_ref().is_some_and(|old| fits(old, wanted)) {
            return Ok(present);
        } else if step.is_test() {
            return Ok(Outcome::pending(format!("{subject} would be set")));
        }
        let options = [
            ("ftype", Some(&*filetype)),
            ("seuser", wanted[0]),
            ("type", wanted[1]),
            ("range", wanted[2]),
        ];
        let action = if old.is_none() { "--add" } else { "--modify" };
        semanage(&step, ["fcontext", action], &options, &name)?;
        let (old, new) = match old {
            None => {
                let new = json!({"filetype": files.kind, "sel_type": sel_type});
                (json!({}), new)
            }
            Some(old) => match Rules::ask(&step)?.label(&files).unwrap_or_default() {
                // `sel_type` is an alias of the type that the rule had.
                new if new == old => return Ok(present),
                new => (json!({&name: unlike(&old, &new)}), unlike(&new, &old)),
            },
        };
        let outcome = Outcome::done(format!("{subject} is set"));
        Ok(outcome.with("old", old).with("new", json!({&name: new})))
    }

    /// Removes the local rule for `name`, if it has the type, user and level that are given.
    fn fcontext_policy_absent(
        step: Step,
        name: String,
        #[default("a")] filetype: String,
        sel_type: Option<String>,
        sel_user: Option<String>,
        sel_level: Option<String>,
    ) -> Answer<Outcome> {
        let files = Files::new(&name, &filetype)?;
        let old = match step.remember(|| Rules::ask(&step)) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            rules => rules?.label(&files),
        };
        let unwanted = [&sel_user, &sel_type, &sel_level].map(Option::as_deref);
        let subject = format!("SELinux policy for \"{name}\"");
        let Some(mut old) = old.filter(|old| fits(old, unwanted)) else {
            return Ok(Outcome::done(format!("{subject} is already absent")));
        };
        let options = [("ftype", Some(&*filetype))];
        let outcome = step.change(
            format!("{subject} would be removed"),
            format!("{subject} is removed"),
            || semanage(&step, ["fcontext", "--delete"], &options, &name),
        )?;
        old.insert("filespec".into(), name.as_str().into());
        old.insert("filetype".into(), files.kind.into());
        Ok(outcome
            .with("old", json!({&name: old}))
            .with("new", json!({})))
    }

    /// Gives the file `name` the label that the policy has for it, and with `recursive` everything
    /// below it too. If any type is wrong, the whole label of each file is reset.
    fn fcontext_policy_applied(step: Step, name: PathBuf, recursive: bool) -> Answer<Outcome> {
        let shown = name.display();
        if !name.is_absolute() {
            return Err(invalid("name must be an absolute path"));
        } else if matches!(name.try_exists(), Ok(false)) && !name.is_symlink() {
            return Ok(Outcome::done(format!("There is no {shown} to label")));
        }
        let restorecon = |mode| -> Answer<Map<String, Value>> {
            let tool = Tool::new(&step, "restorecon")?.args([mode, "-v"]);
            let tool = tool.args(recursive.then_some("-R")).args([&name]);
            Ok(wait(tool.output())?.lines().filter_map(relabel).collect())
        };
        let subject = format!("SELinux policies for \"{shown}\"");
        Ok(match restorecon("-n") {
            Ok(due) if due.is_empty() => Outcome::done(format!("{subject} are already applied")),
            Ok(_) if step.is_test() => Outcome::pending(format!("{subject} would be applied")),
            Ok(_) => Outcome::done(format!("{subject} are applied")).with_all(restorecon("-F")?),
            Err(error) if step.is_test() => Outcome::pending(error.to_string()),
            Err(error) => return Err(error),
        })
    }
);

/// What a rule is for.
struct Files<'a> {
    pattern: &'a str,
    kind: &'static str,
}

impl<'a> Files<'a> {
    fn new(pattern: &'a str, filetype: &str) -> Answer<Self> {
        if pattern.is_empty() || pattern.starts_with('-') || pattern.contains(char::is_whitespace) {
            return Err(invalid(
                r"name must be a pattern of paths, with \s in the place of a space",
            ));
        }
        let known = FILE_TYPES.into_iter().find(|(code, _)| *code == filetype);
        let (_, kind) =
            known.ok_or_else(|| invalid("filetype must be one of a, f, d, c, b, s, l and p"))?;
        Ok(Self { pattern, kind })
    }
}

/// Lines such as `/srv(/.*)?  all files  system_u:object_r:var_t:s0`.
struct Rules(String);

impl Rules {
    fn ask(step: &Step) -> Answer<Self> {
        list(step, &["fcontext"]).map(Self)
    }

    fn label(&self, files: &Files) -> Option<Label> {
        self.0.lines().find_map(|line| {
            let rest = line.strip_prefix(files.pattern)?.strip_prefix(' ')?;
            Some(parse(rest.trim().strip_prefix(files.kind)?.trim()))
        })
    }
}

/// The parts of a label, by Salt's names for them.
type Label = Map<String, Value>;

fn parse(label: &str) -> Label {
    if label == "<<None>>" {
        // A rule that leaves files alone is listed with a capital, and is added without one.
        return Map::from_iter([("sel_type".into(), "<<none>>".into())]);
    }
    let names = ["sel_user", "sel_role", "sel_type", "sel_level"];
    let parts = names.into_iter().zip(label.splitn(names.len(), ':'));
    parts
        .map(|(name, part)| (name.into(), part.into()))
        .collect()
}

/// Whether it has those of a user, a type and a level that are given.
fn fits(label: &Label, wanted: [Option<&str>; 3]) -> bool {
    let mut parts = ["sel_user", "sel_type", "sel_level"]
        .into_iter()
        .zip(wanted);
    parts.all(|(name, part)| part.is_none() || label.get(name).and_then(Value::as_str) == part)
}

/// The parts of `label` that `other` does not share.
fn unlike(label: &Label, other: &Label) -> Value {
    let mut parts = label.clone();
    parts.retain(|name, part| other.get(name) != Some(&*part));
    parts.into()
}

/// The path and the change that a line of `restorecon -v` reports.
fn relabel(line: &str) -> Option<(String, Value)> {
    let forms = [
        ("Would relabel ", " from ", " to "),
        ("Relabeled ", " from ", " to "),
        ("restorecon reset ", " context ", "->"),
    ];
    forms.into_iter().find_map(|(start, from, to)| {
        let (rest, new) = line.split_once(start)?.1.rsplit_once(to)?;
        let (path, old) = rest.rsplit_once(from)?;
        let (old, new) = (parse(old), parse(new));
        let change = json!({"old": unlike(&old, &new), "new": unlike(&new, &old)});
        Some((path.into(), change))
    })
}
