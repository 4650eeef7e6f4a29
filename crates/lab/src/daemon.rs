//! One master or minion: its folder, its process, and the commands that are run beside it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::wait_for;

/// A master, minion, syndic or API server. Its process is killed when it is dropped.
pub struct Daemon {
    pub name: String,
    /// The config folder, which is also the `root_dir`.
    pub dir: PathBuf,
    /// Variables for its process and its commands.
    pub env: Vec<(&'static str, OsString)>,
    /// The file of the network namespace in which its process and its commands run, unless that is the lab's own.
    pub(crate) namespace: Option<PathBuf>,
    /// `master`, `minion`, `syndic` or `api`.
    kind: &'static str,
    programs: PathBuf,
    process: Option<Child>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    /// Its output as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_default()
    }
}

impl Daemon {
    pub(crate) fn new(
        programs: &Path,
        kind: &'static str,
        dir: PathBuf,
        name: &str,
        config: &str,
    ) -> anyhow::Result<Self> {
        fs::create_dir_all(dir.join(format!("{kind}.d")))
            .with_context(|| format!("cannot create {}", dir.display()))?;
        write_private(
            &dir.join(kind),
            &format!("root_dir: .\nlog_level: info\n{config}"),
        )?;
        Ok(Self {
            name: name.to_owned(),
            dir,
            env: Vec::new(),
            namespace: None,
            kind,
            programs: programs.to_owned(),
            process: None,
        })
    }

    /// A syndic beside this master, with the same config. Starting it is left to the caller.
    pub fn syndic(&self) -> Self {
        self.beside("syndic")
    }

    /// As [`Self::syndic`], for the HTTP API.
    pub fn api(&self) -> Self {
        self.beside("api")
    }

    fn beside(&self, kind: &'static str) -> Self {
        Self {
            name: format!("{}-{kind}", self.name),
            dir: self.dir.clone(),
            env: self.env.clone(),
            namespace: self.namespace.clone(),
            kind,
            programs: self.programs.clone(),
            process: None,
        }
    }

    /// Takes its programs from another folder, such as an earlier release's: its commands at once,
    /// and its own process from the next start.
    pub fn use_programs(&mut self, programs: &Path) -> &mut Self {
        self.programs = programs.to_owned();
        self
    }

    /// For running the commands in another folder beside this daemon, which is left as it is.
    pub fn with_programs(&self, programs: &Path) -> Self {
        let mut shell = self.shell();
        shell.use_programs(programs);
        shell
    }

    /// The same folder without the process, for a thread that runs commands beside it.
    pub(crate) fn shell(&self) -> Self {
        let mut shell = self.syndic();
        (shell.name, shell.kind) = (self.name.clone(), self.kind);
        shell
    }

    pub(crate) fn console_file(&self) -> PathBuf {
        self.dir.join(format!("{}-console.log", self.kind))
    }

    /// Sets options on top of those it was made with, from its next start.
    pub fn configure(&self, yaml: &str) -> anyhow::Result<()> {
        write_private(&self.dir.join(format!("{}.d/extra.conf", self.kind)), yaml)
    }

    /// Writes files below `srv`, where a master has its `salt` and `pillar` folders.
    pub fn serve(&self, files: &[(&str, &str)]) -> anyhow::Result<()> {
        write_files(&self.dir.join("srv"), files)
    }

    pub fn pki_dir(&self) -> PathBuf {
        self.dir.join("etc/brine/pki").join(self.kind)
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.kill();
        let console = File::options()
            .append(true)
            .create(true)
            .open(self.console_file())?;
        let mut command = self.command(&format!("brine-{}", self.kind), &[]);
        command
            .stdout(console.try_clone()?)
            .stderr(console)
            .process_group(0);
        let process = command
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        self.process = Some(process);
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        let pid = self
            .pid()
            .with_context(|| format!("{} is not running", self.name))?;
        Ok(kill(Pid::from_raw(pid.try_into()?), signal)?)
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Both fail only if it is gone already.
            drop(process.kill());
            drop(process.wait());
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self) -> anyhow::Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> anyhow::Result<ExitStatus> {
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// How its process ended, if it has ended since the last call.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().ok()??;
        self.process = None;
        Some(status)
    }

    /// Leaves its process running when it is dropped.
    pub(crate) fn detach(&mut self) {
        self.process = None;
    }

    /// Kills it, and removes all that it has stored.
    pub fn wipe(&mut self) -> anyhow::Result<()> {
        self.kill();
        Ok(["etc", "var"]
            .into_iter()
            .try_for_each(|folder| fs::remove_dir_all(self.dir.join(folder)))?)
    }

    /// All that its processes have printed.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.console_file()).unwrap_or_default()).into_owned()
    }

    /// One of Brine's programs, with this daemon's config folder.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let program = self.programs.join(program);
        let mut command = match &self.namespace {
            Some(namespace) => {
                let mut entry = Command::new("nsenter");
                entry
                    .arg(format!("--net={}", namespace.display()))
                    .arg(program);
                entry
            }
            None => Command::new(program),
        };
        command.arg("-c").arg(&self.dir).args(args);
        command
            .env_remove("SUDO_USER")
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, program: &str, args: &[&str]) -> anyhow::Result<Ran> {
        Ok(self
            .command(program, args)
            .output()
            .with_context(|| format!("cannot run {program}"))?
            .into())
    }

    /// What the command prints with `--out json`, or null.
    pub fn query(&self, program: &str, args: &[&str]) -> Value {
        self.run(program, &[args, &["--out", "json"]].concat())
            .map(|ran| ran.json())
            .unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        self.query("brine-cluster", &["status"])
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Writes a file that only its owner can read, as a config may hold `cluster_secret`.
pub(crate) fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Each appears whole, as a master may look at any moment.
pub(crate) fn write_files(folder: &Path, files: &[(&str, &str)]) -> anyhow::Result<()> {
    let partial = folder.join("partial");
    for (path, text) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(&partial, text)?;
        fs::rename(&partial, path)?;
    }
    Ok(())
}
