//! Runs a program of the system for a function, never through a shell.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use tokio::process::Command;

use crate::cmd::Identity;
use crate::function::blocking;
use crate::job::Job;
use crate::process::{self, Ended, Keep, Plan};
use crate::reply::{Answer, Failure};

/// The most output that is parsed. A list of 100,000 packages takes a tenth of it.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// The most of a failed program's output that its error repeats.
const MAX_QUOTED_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub(crate) struct Tool {
    job: Job,
    name: &'static str,
    program: PathBuf,
    args: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    folder: PathBuf,
    stdin: Option<String>,
}

impl Tool {
    pub(crate) fn new(job: &Job, name: &'static str) -> Answer<Self> {
        Ok(Self::of(job, name, locate(job, name)?))
    }

    /// Under systemd the program gets a scope of its own, so that a restart of the minion cannot
    /// kill it.
    pub(crate) fn apart(job: &Job, name: &'static str) -> Answer<Self> {
        let is_root_service =
            std::env::var_os("INVOCATION_ID").is_some() && nix::unistd::Uid::effective().is_root();
        match job.context.which("systemd-run").filter(|_| is_root_service) {
            Some(systemd_run) => Ok(Self::of(job, name, systemd_run)
                .args(["--scope", "--quiet", "--"])
                .args([locate(job, name)?])),
            None => Self::new(job, name),
        }
    }

    /// `name` is what errors call the program.
    pub(crate) fn of(job: &Job, name: &'static str, program: PathBuf) -> Self {
        let mut job = job.clone();
        job.room = MAX_OUTPUT_BYTES;
        Self {
            job,
            name,
            program,
            args: Vec::new(),
            variables: Vec::new(),
            folder: "/".into(),
            stdin: None,
        }
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    pub(crate) fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = folder.into();
        self
    }

    /// For what must not be on a command line, where every user of the host could read it.
    pub(crate) fn stdin(mut self, text: impl Into<String>) -> Self {
        self.stdin = Some(text.into());
        self
    }

    /// Runs it as this user, with that user's groups and home and none of the minion's environment.
    pub(crate) fn user(mut self, user: Option<&str>) -> Self {
        self.job.runas = user.map(str::to_owned).or(self.job.runas);
        self
    }

    async fn command(&self) -> Answer<Command> {
        let mut command = Command::new(&self.program);
        let (runas, umask) = (self.job.runas.clone(), self.job.umask);
        if runas.is_some() || umask.is_some() {
            let identity = blocking(move || Identity::find(runas.as_deref(), None, umask)).await?;
            if let Some(user) = &identity.user {
                command.env_clear().env("HOME", &user.dir);
                command.env("USER", &user.name).env("LOGNAME", &user.name);
            }
            identity.apply(&mut command);
        }
        command
            .args(&self.args)
            .current_dir(&self.folder)
            .env("LC_ALL", "C")
            .env("PATH", self.job.context.path_variable())
            .envs(self.variables.iter().cloned());
        Ok(command)
    }

    /// What it printed, whatever its exit code.
    pub(crate) async fn run(self) -> Answer<Ended> {
        let plan = Plan {
            stdin: self.stdin.as_deref(),
            ..Plan::default()
        };
        let mut ended = process::run(&self.job, self.command().await?, plan).await?;
        if ended.is_cut {
            return Err(format!("{} wrote more than {MAX_OUTPUT_BYTES} bytes", self.name).into());
        }
        ended.trim();
        Ok(ended)
    }

    /// Its stdout, if it succeeds.
    pub(crate) async fn output(self) -> Answer<String> {
        self.output_if(|ended| ended.retcode == 0).await
    }

    pub(crate) async fn output_if(self, is_good: fn(&Ended) -> bool) -> Answer<String> {
        let name = self.name;
        match self.run().await? {
            ended if is_good(&ended) => Ok(ended.stdout),
            ended if ended.stderr.is_empty() => Err(failure(name, ended.retcode, &ended.stdout)),
            ended => Err(failure(name, ended.retcode, &ended.stderr)),
        }
    }

    /// For work that must not be cut short: it writes to a file, as a pipe would break if the
    /// minion died.
    pub(crate) async fn complete(self) -> Answer<()> {
        let mut log = tempfile::tempfile()?;
        let mut command = self.command().await?;
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        let plan = Plan {
            keep: Keep::Neither,
            stdin: self.stdin.as_deref(),
            ..Plan::default()
        };
        let name = self.name;
        let ended = process::run(&self.job, command, plan).await?;
        if ended.retcode == 0 {
            return Ok(());
        }
        blocking(move || {
            let mut end = Vec::new();
            let limit = MAX_QUOTED_BYTES as u64;
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(limit)))?;
            log.take(limit).read_to_end(&mut end)?;
            Err(failure(name, ended.retcode, &String::from_utf8_lossy(&end)))
        })
        .await
    }
}

fn locate(job: &Job, name: &str) -> Answer<PathBuf> {
    Ok(job
        .context
        .which(name)
        .ok_or_else(|| format!("this host has no {name}"))?)
}

fn failure(name: &str, retcode: i32, output: &str) -> Failure {
    let start = output.ceil_char_boundary(output.len().saturating_sub(MAX_QUOTED_BYTES));
    format!(
        "{name} failed with exit code {retcode}: {}",
        output[start..].trim()
    )
    .into()
}
