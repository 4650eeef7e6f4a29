//! The arguments that every `cmd` function takes, and the command that they describe.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_protocol::Value;
use nix::unistd::{AccessFlags, access};
use tokio::process::Command;

use crate::arguments::{ArgumentError, Arguments, Parameter};
use crate::function::Failure;

/// Set to `C`, as in Salt, so that a command's output reads the same on every minion.
const LOCALE_VARIABLES: [&str; 13] = [
    "LANGUAGE",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

pub(super) struct Invocation {
    pub(super) line: String,
    pub(super) stdin: Option<String>,
    pub(super) timeout: Option<Duration>,
    pub(super) ignore_retcode: bool,
    cwd: Option<String>,
    env: Environment,
    shell: Option<String>,
    use_shell: bool,
}

impl Invocation {
    pub(super) fn bind(arguments: &mut Arguments<'_>) -> Result<Self, ArgumentError> {
        let line = arguments.required("cmd")?;
        let cwd = arguments.optional::<String>("cwd")?;
        let stdin = arguments.optional::<String>("stdin")?;
        let is_raw = arguments.keyword("stdin_raw_newlines")?.unwrap_or(false);
        Ok(Self {
            line,
            stdin: stdin.map(|text| {
                if is_raw {
                    text
                } else {
                    text.replace("\\n", "\n")
                }
            }),
            timeout: arguments
                .keyword("timeout")?
                .filter(|limit| *limit != Duration::ZERO),
            ignore_retcode: arguments.keyword("ignore_retcode")?.unwrap_or(false),
            cwd: cwd.filter(|cwd| !cwd.is_empty()),
            env: arguments.keyword("env")?.unwrap_or_default(),
            shell: arguments.keyword("shell")?,
            use_shell: arguments.keyword("python_shell")?.unwrap_or(true),
        })
    }

    pub(super) fn command(&self) -> Result<Command, Failure> {
        let mut command;
        if self.use_shell {
            command = Command::new(self.shell()?);
            command.arg("-c").arg(&self.line);
        } else {
            let words = shlex::split(&self.line).ok_or("the command has an unclosed quote")?;
            let (program, arguments) = words.split_first().ok_or("the command is empty")?;
            command = Command::new(program);
            command.args(arguments);
        }
        command
            .current_dir(self.cwd()?)
            .envs(LOCALE_VARIABLES.map(|name| (name, "C")))
            .envs(self.env.0.iter().map(|(name, value)| (name, value)));
        Ok(command)
    }

    fn shell(&self) -> Result<PathBuf, Failure> {
        match &self.shell {
            Some(shell) if is_shell(Path::new(shell)) => Ok(shell.into()),
            Some(shell) => Err(format!("The shell {shell} is not available").into()),
            None => {
                let own = env::var_os("SHELL").map(PathBuf::from);
                // A service account's shell exists only to refuse.
                let refuses = |shell: &Path| shell.ends_with("nologin") || shell.ends_with("false");
                Ok(own
                    .filter(|shell| is_shell(shell) && !refuses(shell))
                    .unwrap_or_else(|| "/bin/sh".into()))
            }
        }
    }

    fn cwd(&self) -> Result<PathBuf, Failure> {
        match &self.cwd {
            Some(cwd) if cwd.starts_with('/') && Path::new(cwd).is_dir() => Ok(cwd.into()),
            Some(cwd) => {
                Err(format!("Specified cwd '{cwd}' either not absolute or does not exist").into())
            }
            None => {
                let home = env::home_dir().filter(|home| home.is_dir() && is_executable(home));
                Ok(home.unwrap_or_else(|| "/".into()))
            }
        }
    }
}

fn is_shell(path: &Path) -> bool {
    path.is_absolute() && path.is_file() && is_executable(path)
}

fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

/// Variables to add to the minion's own.
#[derive(Default)]
struct Environment(Vec<(String, String)>);

impl Parameter for Environment {
    const EXPECTED: &'static str =
        "a mapping of names to text, such as '{NAME: value}', or a list of them";

    fn from_value(value: &Value) -> Option<Self> {
        let mappings = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        let mut variables = Vec::new();
        for mapping in mappings {
            for (name, value) in mapping.as_object()? {
                if name.is_empty() || name.contains('=') {
                    return None;
                }
                let text = if value.is_null() {
                    String::new()
                } else {
                    String::from_value(value)?
                };
                variables.push((name.clone(), text));
            }
        }
        Some(Self(variables))
    }
}
