//! Users' own functions: executables named `MODULE.NAME` in `functions_dir`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_os::trust::{self, Untrusted, Writers};
use brine_protocol::{Call, Map, Value};
use serde_json::json;
use tokio::process::Command;

use crate::catalog;
use crate::function::blocking;
use crate::job::Job;
use crate::process::{self, Ended, Plan, is_program};
use crate::reply::{Answer, Reply};
use crate::text::plain;

const MAX_MANUAL_BYTES: u64 = 16 << 10;

/// A longer argument is only on stdin, as the kernel limits the environment.
const MAX_VARIABLE_BYTES: usize = 32 << 10;

/// Runs the executable. `more` is added to the request on its stdin.
pub(crate) async fn run(
    job: &Job,
    program: &Path,
    call: &Call,
    more: Map<String, Value>,
) -> Answer<Reply> {
    let id = job.context.config.id.as_str();
    let jid = job.jid.map(|jid| jid.to_string());
    let mut command = Command::new(program);
    command
        .current_dir("/")
        .env("BRINE_ID", id)
        .env("BRINE_JID", jid.as_deref().unwrap_or(""));
    let positional = (1..)
        .map(|position: u32| position.to_string())
        .zip(&call.args);
    let named = call
        .kwargs
        .iter()
        .map(|(name, value)| (name.clone(), value));
    for (name, value) in positional.chain(named.filter(|(name, _)| is_word(name))) {
        let text = plain(value);
        if text.len() <= MAX_VARIABLE_BYTES && !text.contains('\0') {
            command.env(format!("BRINE_ARG_{name}"), &*text);
        }
    }
    let mut request = json!({"function": call.function, "args": call.args, "kwargs": call.kwargs, "id": id, "jid": jid});
    for (name, value) in more {
        command.env(format!("BRINE_{}", name.to_uppercase()), &*plain(&value));
        request[name] = value;
    }
    let request = format!("{request}\n");
    let plan = Plan {
        stdin: Some(&request),
        ..Plan::default()
    };
    let ended = process::run(job, command, plan).await?;
    blocking(move || Ok(interpret(ended))).await
}

fn interpret(mut ended: Ended) -> Reply {
    ended.trim();
    let Ended {
        mut stdout,
        stderr,
        retcode,
        ..
    } = ended;
    let parsed = serde_json::from_str::<Value>(&stdout).ok();
    // A version such as 1.10 is text.
    match parsed.filter(|value| !value.is_number() || plain(value) == stdout) {
        Some(value) if retcode == 0 => value.into(),
        Some(value) if stderr.is_empty() => Reply::new(value, retcode),
        _ => {
            if retcode != 0 && !stderr.is_empty() {
                stdout.extend([if stdout.is_empty() { "" } else { "\n" }, &stderr]);
            }
            Reply::new(stdout, retcode)
        }
    }
}

/// Those that can be called, and those that would be refused for their permissions.
pub(crate) fn names(folder: &Path) -> Answer<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.about("list", folder)?,
    };
    let names = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names
        .filter(|name| is_name(name) && is_program(&folder.join(name)))
        .collect();
    names.sort();
    Ok(names)
}

/// The file `NAME.md`, or else the comment at the top of the script. Nothing is run for it.
pub(crate) fn manual(folder: &Path, name: &str) -> String {
    if let Err(refusal) = find(folder, name) {
        return format!("ERROR: {refusal}");
    }
    let written = start_of(&folder.join(format!("{name}.md"))).or_else(|| {
        let script = start_of(&folder.join(name))?;
        let lines = script.strip_prefix("#!")?.lines().skip(1);
        let comment = lines
            .skip_while(|line| line.is_empty())
            .map_while(|line| line.strip_prefix('#'));
        Some(
            comment
                .map(|line| line.strip_prefix(' ').unwrap_or(line))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    });
    written.unwrap_or_default().trim().to_owned()
}

fn start_of(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_MANUAL_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether a user's own may have this name. Every name in a module of release 0.1.0 is reserved.
fn is_name(name: &str) -> bool {
    let module = name
        .split('.')
        .next()
        .and_then(|name| catalog::FUNCTIONS.module(name));
    is_dotted(name) && module.is_none_or(|module| module.functions.is_empty())
}

/// Whether it reads `MODULE.NAME`.
pub(crate) fn is_dotted(name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(module, function)| is_word(module) && is_word(function))
}

pub(crate) fn find(folder: &Path, name: &str) -> Answer<Option<PathBuf>> {
    let path = folder.join(name);
    if !is_name(name) || !path.is_file() {
        return Ok(None);
    }
    if !is_program(&path) {
        return Err(format!("{} is not executable", path.display()).into());
    }
    trusted(folder)?;
    trusted(&path).map(|()| Some(path))
}

/// Only root and the minion's user may be able to change what `path` leads to.
fn trusted(path: &Path) -> Answer<()> {
    trust::check(path, Writers::Owner).map_err(|cause| match cause {
        Untrusted::World(step) | Untrusted::Group(step) | Untrusted::Owner(step, _) => {
            refusal(&step).into()
        }
        other => other.into(),
    })
}

fn refusal(path: &Path) -> String {
    format!(
        "the function is refused, as others can write to {}; it must belong to root or the minion's user, and be writable by no one else",
        path.display()
    )
}
