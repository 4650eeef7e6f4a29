//! Runs commands.

mod environment;
mod identity;
mod invocation;
mod programs;
mod script;
mod words;

use std::path::PathBuf;

use serde_json::json;

pub(crate) use self::identity::Identity;
pub(crate) use self::invocation::{Invocation, Line, Settings};
pub(crate) use self::script::Script;
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::process::Keep;
use crate::reply::{Answer, Reply};

pub(crate) const MODULE: Module = Module {
    name: "cmd",
    doc: "Runs commands. A command has its own process group, and runs on when the minion stops. If the\n\
          minion is killed outright, the command gets `SIGPIPE` at its next write. The job ends at most\n\
          half a second after the command does, even if a background child still holds its output; a\n\
          `cat` process then discards what the child writes.",
    functions: &[FUNCTIONS],
    added: &[programs::FUNCTIONS, script::FUNCTIONS],
};

parameters!(
    /// Arguments of Salt's that change nothing here.
    struct Needless {
        #[keyword]
        _quiet: bool,
        #[keyword]
        _saltenv: Option<String>,
    }
);

functions!(
    /// Runs a command, and returns its stdout and stderr as one text, in the order written. The
    /// job's retcode is the command's exit code, or minus the number of the signal that ended it.
    ///
    /// - `cmd`: the command line. A number or boolean is taken as text, so `cmd.run true` works.
    /// - `cwd`: an absolute path. The default is the user's home, or else `/`.
    /// - `stdin`: text for the command to read. The two characters `\n` become a line break,
    ///   unless `stdin_raw_newlines` is set.
    /// - `runas`, `group`: the user and group to run as. The command gets that user's groups, and
    ///   an environment of only `HOME`, `USER`, `LOGNAME`, `SHELL` and `PATH`; no profile is read.
    /// - `shell`: an absolute path. The default is the minion's `$SHELL`, or else `/bin/sh`.
    /// - `python_shell`: `False` splits the line into words at spaces outside quotes, and runs it without a shell.
    /// - `env`: variables to add, as `'{NAME: value}'` or a list of such mappings. `clean_env`
    ///   drops the minion's own, and `prepend_path` goes before `PATH`.
    /// - `reset_system_locale`: sets `LANGUAGE` and the `LC_*` categories to `C`, unless `env` does.
    /// - `timeout`: seconds until the whole process group is killed. The output then begins with the line
    ///   `CMD : Timed out after N seconds`, and the retcode is 1, even with `ignore_retcode`.
    /// - `ignore_retcode`: the job succeeds whatever the exit code. `success_retcodes` lists exit
    ///   codes that count as 0.
    /// - `rstrip`: drops trailing whitespace. `hide_output` returns no output at all.
    /// - `bg`: starts the command, discards its output, and does not wait.
    /// - `success_stdout`, `success_stderr`: texts whose presence in the output counts as exit code 0.
    /// - `template`: `jinja` renders `cmd` and `cwd` first, with grains, pillar and `salt`.
    /// - `raise_err`: a command that fails is an error, which stops a template.
    /// - `output_loglevel`, `quiet`, `use_vt` and `saltenv`: have no effect. Output is never logged.
    ///
    /// Called from a template or a state, it uses no shell unless `python_shell` is `True`.
    async fn run(
        job: Job,
        command: Invocation,
        #[keyword] raise_err: bool,
        _needless: Needless,
    ) -> Answer<Reply> {
        let keep = command.keep(Keep::Merged, Keep::Stdout);
        let (ended, retcode) = command.run(&job, keep).await?;
        if raise_err && retcode != 0 {
            return Err(format!(
                "the command failed with exit code {retcode}: {}",
                ended.stdout
            )
            .into());
        }
        Ok(Reply::new(ended.stdout, retcode))
    }

    /// The same as `cmd.run`.
    async fn shell(
        job: Job,
        command: Invocation,
        #[keyword] raise_err: bool,
        needless: Needless,
    ) -> Answer<Reply> {
        run(job, command, raise_err, needless).await
    }

    /// As `cmd.run`, but returns a mapping of `pid`, `retcode`, `stdout` and `stderr`.
    /// `redirect_stderr` puts both streams in `stdout`. `ignore_retcode` does not change the
    /// `retcode` in the mapping.
    async fn run_all(job: Job, command: Invocation, _needless: Needless) -> Answer<Reply> {
        let keep = command.keep(Keep::Both, Keep::Both);
        let (ended, retcode) = command.run(&job, keep).await?;
        Ok(Reply::new(ended.into_value(), retcode))
    }

    /// As `cmd.run`, but returns only stdout.
    async fn run_stdout(job: Job, command: Invocation, _needless: Needless) -> Answer<Reply> {
        let (ended, retcode) = command.run(&job, Keep::Stdout).await?;
        Ok(Reply::new(ended.stdout, retcode))
    }

    /// As `cmd.run`, but returns only stderr.
    async fn run_stderr(job: Job, command: Invocation, _needless: Needless) -> Answer<Reply> {
        let (ended, retcode) = command.run(&job, Keep::Stderr).await?;
        let text = if ended.timed_out {
            ended.stdout
        } else {
            ended.stderr
        };
        Ok(Reply::new(text, retcode))
    }

    /// As `cmd.run`, but returns only the exit code.
    async fn retcode(job: Job, command: Invocation, _needless: Needless) -> Answer<Reply> {
        let (ended, retcode) = command.run(&job, Keep::Neither).await?;
        Ok(Reply::new(ended.retcode, retcode))
    }

    /// As `cmd.run` with `bg=True`, but returns a mapping with the command's `pid`.
    async fn run_bg(job: Job, command: Invocation, _needless: Needless) -> Answer<Reply> {
        let pid = command.start(&job).await?;
        Ok(json!({"pid": pid, "retcode": null, "stdout": "", "stderr": ""}).into())
    }

    /// Returns the path of a program, or `None`.
    #[read_only]
    fn which(job: Job, cmd: String) -> Answer<Option<String>> {
        let show = |path: PathBuf| path.display().to_string();
        Ok(job.context.which(&cmd).map(show))
    }

    /// Returns whether a program is installed.
    #[read_only]
    fn has_exec(job: Job, cmd: String) -> Answer<bool> {
        Ok(job.context.which(&cmd).is_some())
    }
);
