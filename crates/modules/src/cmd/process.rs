//! Starts a command, and follows it to its end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use super::capture::{self, Capture};
use super::invocation::Invocation;
use crate::function::Failure;

/// How long output may still arrive after the command has exited. Only a child that it left in
/// the background keeps the pipe open that long.
const LINGER: Duration = Duration::from_millis(500);

/// How long to wait for a killed command, which may be stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum Stderr {
    /// Shares stdout's pipe, which keeps the two in order.
    Merged,
    Apart,
}

pub(super) struct Ended {
    pub(super) pid: u32,
    /// The exit code, or minus the number of the signal that ended it.
    pub(super) retcode: i32,
    /// `retcode`, unless that is to be ignored.
    pub(super) job_retcode: i32,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

pub(super) async fn run(invocation: &Invocation, stderr: Stderr) -> Result<Ended, Failure> {
    let mut command = invocation.command()?;
    command.stdin(if invocation.stdin.is_some() {
        Stdio::piped()
    } else {
        Stdio::null()
    });
    let program = command.as_std().get_program().to_owned();
    let mut running = Running::start(command, stderr)
        .map_err(|error| format!("Unable to run command '{}': {error}", program.display()))?;
    let pid = running.pid;

    let limit = invocation.timeout.unwrap_or(Duration::MAX);
    let Ok(status) = timeout(limit, running.wait(invocation.stdin.as_deref())).await else {
        running.kill().await;
        let stdout = format!(
            "{} : Timed out after {} seconds",
            invocation.line,
            limit.as_secs_f64()
        );
        return Ok(Ended {
            pid,
            retcode: 1,
            job_retcode: 1,
            stdout,
            stderr: String::new(),
        });
    };
    let status = status?;
    let retcode = status
        .code()
        .or(status.signal().map(|signal| -signal))
        .unwrap_or(1);
    let job_retcode = if invocation.ignore_retcode {
        0
    } else {
        retcode
    };
    let (stdout, stderr) = running.output().await?;
    Ok(Ended {
        pid,
        retcode,
        job_retcode,
        stdout,
        stderr,
    })
}

struct Running {
    child: Child,
    /// Also names its process group.
    pid: u32,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    /// Consumes `command`, whose copies of the pipes would keep them from ever closing.
    fn start(mut command: Command, stderr: Stderr) -> io::Result<Self> {
        let (stdout, stdout_pipe) = Capture::open()?;
        let (stderr, stderr_pipe) = match stderr {
            Stderr::Merged => (Capture::default(), stdout_pipe.try_clone()?),
            Stderr::Apart => Capture::open()?,
        };
        let child = command
            .stdout(stdout_pipe)
            .stderr(stderr_pipe)
            .process_group(0)
            .spawn()?;
        let pid = child
            .id()
            .ok_or_else(|| io::Error::other("it has no process id"))?;
        Ok(Self {
            child,
            pid,
            stdout,
            stderr,
        })
    }

    /// Feeds and drains the command until it exits, whether or not its pipes have closed.
    async fn wait(&mut self, input: Option<&str>) -> io::Result<ExitStatus> {
        let stdin = self.child.stdin.take();
        let pipes =
            async { tokio::try_join!(feed(stdin, input), self.stdout.read(), self.stderr.read()) };
        tokio::select! {
            status = self.child.wait() => status,
            served = pipes => {
                served?;
                self.child.wait().await
            }
        }
    }

    async fn output(mut self) -> io::Result<(String, String)> {
        let rest = async { tokio::try_join!(self.stdout.read(), self.stderr.read()) };
        timeout(LINGER, rest).await.ok().transpose()?;
        Ok(capture::into_texts(self.stdout, self.stderr))
    }

    async fn kill(mut self) {
        // The child has not been reaped, so its id cannot have passed to another group. There is
        // nothing more to try if the signal is refused.
        let _ = killpg(Pid::from_raw(self.pid.cast_signed()), Signal::SIGKILL);
        let _ = timeout(KILL_WAIT, self.child.wait()).await;
    }
}

async fn feed(stdin: Option<ChildStdin>, input: Option<&str>) -> io::Result<()> {
    let Some((mut stdin, input)) = stdin.zip(input) else {
        return Ok(());
    };
    match stdin.write_all(input.as_bytes()).await {
        // A command need not read all of its input.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
