//! States for POSIX access control lists.

use std::path::PathBuf;

use brine_os::files::About;
use nix::unistd::{Group, User};
use serde_json::json;

use super::{Outcome, Step};
use crate::config_file::check_links;
use crate::function::{Module, functions, wait};
use crate::reply::{Answer, invalid};
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "acl",
    doc: "The access control list of the file or folder `name`, through `setfacl`. `acl_type` is `user`, `group`,\n\
          `mask` or `other`; with `default:` or `d:` before it, the entry is one that a folder gives to new\n\
          files. `acl_name` is a user or a group, and without it the entry is the owner's. `recurse` includes\n\
          everything below `name`, and follows no link there.",
    functions: &[],
    added: &[FUNCTIONS],
};

const SETTLED: &str = "Permissions are in the desired state";

functions!(
    /// Gives an entry the permissions `perms`, such as `rw` or `rwX`. With `force`, a change also
    /// removes every other entry.
    fn present(
        step: Step,
        name: PathBuf,
        acl_type: String,
        #[default("")] acl_name: String,
        #[default("")] perms: String,
        recurse: bool,
        force: bool,
    ) -> Answer<Outcome> {
        let entry = Entry::new(&acl_type, &acl_name)?;
        let is_digit = matches!(perms.as_bytes(), [b'0'..=b'7']);
        if !is_digit && !perms.chars().all(|c| "rwxX-".contains(c)) {
            return Err(invalid("perms must be made of r, w, x, X and -"));
        }
        let granted = if perms.is_empty() { "-" } else { &perms };
        let edit = format!("--modify={}:{granted}", entry.key());
        let files = match Files::new(&step, name, recurse) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            files => files?,
        };
        let is_known = entry.id()?.is_some();
        if !is_known && !step.is_test() {
            return Err(format!("there is no {} {acl_name}", entry.kind).into());
        } else if is_known && !files.would_change(&edit)? {
            return Ok(Outcome::done(SETTLED));
        }
        let old = files.permissions(&step, &entry)?;
        let outcome = step.change(
            format!("Permissions will be applied for {acl_name}: {perms}"),
            format!("Applied permissions for {acl_name}"),
            || files.change(force.then_some("--remove-all").into_iter().chain([&*edit])),
        )?;
        let shown = |perms| json!({"acl_name": acl_name, "acl_type": acl_type, "perms": perms});
        Ok(outcome
            .with("new", shown(perms))
            .with_all(old.map(|old| ("old".into(), shown(old)))))
    }

    /// Removes an entry, whatever its permissions. That of a deleted user is named by its number.
    fn absent(
        step: Step,
        name: PathBuf,
        acl_type: String,
        #[default("")] acl_name: String,
        _perms: Option<String>,
        recurse: bool,
    ) -> Answer<Outcome> {
        let entry = Entry::new(&acl_type, &acl_name)?;
        let edit = format!("--remove={}", entry.key());
        let files = match Files::new(&step, name, recurse) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            files => files?,
        };
        if entry.id()?.is_none() || !files.would_change(&edit)? {
            return Ok(Outcome::done(SETTLED));
        }
        let outcome = step.change("Removing permissions", "Removed permissions", || {
            files.change([&*edit])
        })?;
        Ok(outcome.with("old", json!({"acl_name": acl_name, "acl_type": acl_type})))
    }
);

/// Whom an entry of a list is for.
struct Entry<'a> {
    /// `default:`, or nothing.
    scope: &'static str,
    kind: &'static str,
    name: &'a str,
}

impl<'a> Entry<'a> {
    fn new(acl_type: &str, name: &'a str) -> Answer<Self> {
        let (scope, kind) = match acl_type.split_once(':') {
            Some(("d" | "default", kind)) => ("default:", kind),
            _ => ("", acl_type),
        };
        let kind = match (kind, name) {
            ("u" | "user", _) => "user",
            ("g" | "group", _) => "group",
            ("m" | "mask", "") => "mask",
            ("o" | "other", "") => "other",
            _ => {
                return Err(invalid(
                    "acl_type must be user or group, or else mask or other without an acl_name",
                ));
            }
        };
        if name.trim() != name || name.contains(|c: char| c.is_control() || ",:".contains(c)) {
            return Err(invalid("acl_name must be one user or group"));
        }
        Ok(Self { scope, kind, name })
    }

    /// As `setfacl` reads it, to which a backslash starts an escape.
    fn key(&self) -> String {
        let name = self.name.replace('\\', r"\134");
        format!("{}{}:{name}", self.scope, self.kind)
    }

    /// The name as `getfacl --numeric` writes it. `None` if the host does not know the name.
    fn id(&self) -> Answer<Option<String>> {
        Ok(match self.kind {
            _ if self.name.bytes().all(|byte| byte.is_ascii_digit()) => Some(self.name.into()),
            "user" => User::from_name(self.name)?.map(|user| user.uid.to_string()),
            _ => Group::from_name(self.name)?.map(|group| group.gid.to_string()),
        })
    }
}

/// The files that a state is about.
struct Files {
    top: PathBuf,
    setfacl: Tool,
}

impl Files {
    fn new(step: &Step, name: PathBuf, recurse: bool) -> Answer<Self> {
        if !name.is_absolute() {
            return Err(invalid("name must be an absolute path"));
        } else if !name.exists() {
            return Err(format!("{} does not exist", name.display()).into());
        }
        check_links(&name)?;
        let setfacl = Tool::new(step, "setfacl")?.args(["--physical"]);
        Ok(Self {
            // With `--physical`, setfacl would skip a name that is a link.
            top: name.canonicalize().about("read", &name)?,
            setfacl: setfacl.args(recurse.then_some("--recursive")),
        })
    }

    fn run<'a>(&self, options: impl IntoIterator<Item = &'a str>) -> Answer<String> {
        let setfacl = self.setfacl.clone().args(options);
        wait(setfacl.args(["--"]).args([&self.top]).output())
    }

    fn change<'a>(&self, options: impl IntoIterator<Item = &'a str>) -> Answer<()> {
        self.run(options).map(drop)
    }

    /// The mask is left out: a file's mode sets it too, and the two states would undo each other.
    fn would_change(&self, edit: &str) -> Answer<bool> {
        // A line is `PATH: ACCESS,DEFAULT`, with a star for a list that stays. A path may span lines.
        let is_change = |line: &str| {
            let lists = line.rsplit_once(": ").unwrap_or_default().1;
            lists.starts_with("u::") || lists.starts_with("*,d:")
        };
        let said = self.run(["--test", "--no-mask", edit])?;
        Ok(said.lines().any(is_change))
    }

    /// Those that the entry has in the topmost file.
    fn permissions(&self, step: &Step, entry: &Entry) -> Answer<Option<String>> {
        let Some(id) = entry.id()? else {
            return Ok(None);
        };
        let options = ["--omit-header", "--no-effective", "--numeric", "--"];
        let getfacl = Tool::new(step, "getfacl")?.args(options);
        let list = wait(getfacl.args([&self.top]).output())?;
        let start = format!("{}{}:{id}:", entry.scope, entry.kind);
        let found = list.lines().find_map(|line| line.strip_prefix(&start));
        Ok(found.map(str::to_owned))
    }
}
