//! The arguments that every `cmd` function takes, and the command that they describe.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Value;
use nix::unistd::{AccessFlags, User, access};
use tokio::process::Command;

use super::environment::Variables;
use super::identity::Identity;
use super::words;
use crate::arguments::{Given, Mode, Parameter, parameters};
use crate::context::SYSTEM_PATH;
use crate::function::blocking;
use crate::job::Job;
use crate::process::{self, Ended, Keep, Plan, is_program};
use crate::reply::{Answer, invalid};
use crate::scope::Engine;
use crate::signature::Reading;

/// The most of a command line that a message repeats.
const MAX_QUOTED_BYTES: usize = 512;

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

parameters!(
    pub(crate) struct Invocation {
        pub(crate) cmd: Line,
        pub(crate) settings: Settings,
        #[keyword]
        pub(crate) template: Option<Engine>,
    }
);

parameters!(
    /// How a command runs.
    pub(crate) struct Settings {
        cwd: Option<String>,
        stdin: Option<String>,
        pub(crate) runas: Option<String>,
        #[keyword]
        group: Option<String>,
        #[keyword]
        shell: Option<String>,
        #[keyword]
        #[default("True")]
        pub(crate) python_shell: bool,
        #[keyword]
        env: Variables,
        #[keyword]
        clean_env: bool,
        #[keyword]
        prepend_path: Option<String>,
        #[keyword]
        #[default("True")]
        reset_system_locale: bool,
        #[keyword]
        umask: Option<Mode>,
        #[keyword]
        timeout: Option<Duration>,
        #[keyword]
        ignore_retcode: bool,
        #[keyword]
        success_retcodes: Vec<i32>,
        #[keyword]
        redirect_stderr: Option<bool>,
        #[keyword]
        #[default("True")]
        rstrip: bool,
        #[keyword]
        hide_output: bool,
        #[keyword]
        stdin_raw_newlines: bool,
        #[keyword]
        pub(crate) bg: bool,
        #[keyword]
        success_stdout: Vec<String>,
        #[keyword]
        success_stderr: Vec<String>,
        #[keyword]
        _output_loglevel: Option<String>,
        #[keyword]
        _use_vt: bool,
    }
);

impl Invocation {
    /// What to keep by default, and if `redirect_stderr` is false.
    pub(crate) fn keep(&self, default: Keep, apart: Keep) -> Keep {
        match self.settings.redirect_stderr {
            Some(true) => Keep::Merged,
            Some(false) => apart,
            None => default,
        }
    }

    /// Also gives the job's retcode.
    pub(crate) async fn run(self, job: &Job, keep: Keep) -> Answer<(Ended, i32)> {
        if self.settings.bg {
            let pid = self.start(job).await?;
            return Ok((
                Ended {
                    pid,
                    ..Ended::default()
                },
                0,
            ));
        }
        let (this, command) = self.prepare(job).await?;
        let escape = if this.settings.stdin_raw_newlines {
            "\\n"
        } else {
            "\n"
        };
        let stdin = this
            .settings
            .stdin
            .as_ref()
            .map(|text| text.replace("\\n", escape));
        let searches_output =
            !this.settings.success_stdout.is_empty() || !this.settings.success_stderr.is_empty();
        let is_hidden = this.settings.hide_output || matches!(keep, Keep::Neither);
        let plan = Plan {
            keep: match keep {
                Keep::Merged if searches_output => Keep::Merged,
                _ if searches_output => Keep::Both,
                _ if is_hidden => Keep::Neither,
                keep => keep,
            },
            stdin: stdin.as_deref(),
            timeout: this.settings.timeout.filter(|limit| !limit.is_zero()),
        };
        let mut ended = process::run(job, command, plan).await?;
        let holds_any =
            |output: &str, texts: &[String]| texts.iter().any(|text| output.contains(text));
        let shows_success = holds_any(&ended.stdout, &this.settings.success_stdout)
            || holds_any(&ended.stderr, &this.settings.success_stderr);
        if is_hidden {
            ended.stdout.clear();
            ended.stderr.clear();
        }
        if let Some(limit) = this.settings.timeout.filter(|_| ended.timed_out) {
            let line = &this.cmd.0[..this.cmd.0.floor_char_boundary(MAX_QUOTED_BYTES)];
            let notice = format!("{line} : Timed out after {} seconds", limit.as_secs_f64());
            ended.stdout.insert_str(0, &(notice + "\n"));
            ended.trim();
            return Ok((ended, 1));
        }
        if this.settings.rstrip {
            ended.trim();
        }
        if shows_success || this.settings.success_retcodes.contains(&ended.retcode) {
            ended.retcode = 0;
        }
        let retcode = if this.settings.ignore_retcode {
            0
        } else {
            ended.retcode
        };
        Ok((ended, retcode))
    }

    /// Leaves the command running, and gives its pid. The runtime reaps it.
    pub(super) async fn start(self, job: &Job) -> Answer<u32> {
        if self.settings.stdin.is_some() || self.settings.timeout.is_some() {
            return Err(invalid(
                "a command in the background takes neither stdin nor a timeout",
            ));
        }
        let (_, mut command) = self.prepare(job).await?;
        job.check()?;
        Ok(process::spawn(command.stdin(Stdio::null()))?.1)
    }

    async fn prepare(mut self, job: &Job) -> Answer<(Arc<Self>, Command)> {
        let job = job.clone();
        blocking(move || {
            let Settings {
                runas, umask, cwd, ..
            } = &mut self.settings;
            *runas = runas
                .take()
                .filter(|name| !name.is_empty())
                .or_else(|| job.runas.clone());
            *umask = umask.or(job.umask);
            if self.template.is_some() {
                for text in [&mut self.cmd.0].into_iter().chain(cwd) {
                    *text = job
                        .scoped()?
                        .render_text(None, "the command", text, Vec::new())?;
                }
            }
            self.command().map(|command| (Arc::new(self), command))
        })
        .await
    }

    fn command(&self) -> Answer<Command> {
        let identity = Identity::find(
            self.settings.runas.as_deref(),
            self.settings.group.as_deref(),
            self.settings.umask,
        )?;
        let mut command;
        if self.settings.python_shell {
            command = Command::new(self.shell()?);
            command.arg("-c").arg(&self.cmd.0);
        } else {
            let words = words::split(&self.cmd.0).ok_or("the command has an unclosed quote")?;
            let (program, arguments) = words.split_first().ok_or("the command is empty")?;
            command = Command::new(program);
            command.args(arguments);
        }
        command.current_dir(self.cwd(identity.user.as_ref())?);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        self.set_environment(&mut command, identity.user.as_ref());
        identity.apply(&mut command);
        Ok(command)
    }

    fn set_environment(&self, command: &mut Command, user: Option<&User>) {
        let mut path = env::var("PATH").ok();
        // The minion's environment may hold secrets that are not another user's to see.
        if self.settings.clean_env || user.is_some() {
            command.env_clear();
            path = None;
        }
        if let Some(user) = user.filter(|_| !self.settings.clean_env) {
            command.env("HOME", &user.dir).env("SHELL", &user.shell);
            command.env("USER", &user.name).env("LOGNAME", &user.name);
        }
        if self.settings.reset_system_locale {
            command.envs(LOCALE_VARIABLES.map(|name| (name, "C")));
        }
        for (name, value) in &self.settings.env.0 {
            if name == "PATH" {
                path = Some(value.clone());
            }
            command.env(name, value);
        }
        let path = path.as_deref().unwrap_or(SYSTEM_PATH);
        match self.settings.prepend_path.as_deref() {
            None | Some("") => command.env("PATH", path),
            Some(first) => command.env("PATH", format!("{first}:{path}")),
        };
    }

    fn shell(&self) -> Answer<PathBuf> {
        let is_shell = |path: &Path| path.is_absolute() && is_program(path);
        match &self.settings.shell {
            Some(shell) if is_shell(Path::new(shell)) => Ok(shell.into()),
            Some(shell) => Err(format!("The shell {shell} is not available").into()),
            None => {
                let own = env::var_os("SHELL").map(PathBuf::from);
                // A service account's shell, such as `nologin`, would refuse to run the command.
                let refuses = |shell: &Path| shell.ends_with("nologin") || shell.ends_with("false");
                Ok(own
                    .filter(|shell| is_shell(shell) && !refuses(shell))
                    .unwrap_or_else(|| "/bin/sh".into()))
            }
        }
    }

    fn cwd(&self, user: Option<&User>) -> Answer<PathBuf> {
        match self.settings.cwd.as_deref() {
            None | Some("") => {
                let home = user.map(|user| user.dir.clone()).or_else(env::home_dir);
                let is_open =
                    |home: &PathBuf| home.is_dir() && access(home, AccessFlags::X_OK).is_ok();
                Ok(home.filter(is_open).unwrap_or_else(|| "/".into()))
            }
            Some(cwd) if cwd.starts_with('/') && Path::new(cwd).is_dir() => Ok(cwd.into()),
            Some(cwd) => {
                Err(format!("Specified cwd '{cwd}' either not absolute or does not exist").into())
            }
        }
    }
}

/// A command line. A list stands for its words, each quoted as needed.
pub(crate) struct Line(pub(crate) String);

impl Parameter for Line {
    const EXPECTED: &'static str = String::EXPECTED;
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value).map(Self)
    }

    /// Only a template or a state gives a list on purpose. In a job it is text that a command of
    /// release 0.1.0 has read as YAML.
    fn from_given(given: &Given<'_>) -> Option<Self> {
        match (given, given.to_json()) {
            (Given::Live(_), words @ Value::Array(_)) => {
                let words = Vec::<String>::from_value(words)?;
                shlex::try_join(words.iter().map(String::as_str))
                    .ok()
                    .map(Self)
            }
            (_, value) => Self::from_value(value),
        }
    }
}
