//! Starts a command, and follows it to its end.

mod capture;

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use brine_protocol::{Map, Value};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use self::capture::Capture;
use crate::function::blocking;
use crate::job::Job;
use crate::reply::Answer;

/// How long output may still arrive after the command has exited. Only a child that it left in
/// the background keeps the pipe open that long.
const LINGER: Duration = Duration::from_millis(500);

/// How long to wait for a killed command, which may be stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(2);

/// Which of a command's output is kept.
#[derive(Clone, Copy, Default)]
pub(crate) enum Keep {
    #[default]
    Both,
    /// Both through stdout's pipe, which keeps the two in order.
    Merged,
    Stdout,
    Stderr,
    /// The output goes wherever the `Command` was set to send it.
    Neither,
}

#[derive(Default)]
pub(crate) struct Plan<'a> {
    pub(crate) keep: Keep,
    pub(crate) stdin: Option<&'a str>,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Ended {
    pub(crate) pid: u32,
    /// The exit code, or minus the number of the signal that ended it.
    pub(crate) retcode: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) is_cut: bool,
    pub(crate) timed_out: bool,
}

impl Ended {
    pub(crate) fn trim(&mut self) {
        for text in [&mut self.stdout, &mut self.stderr] {
            text.truncate(text.trim_end().len());
        }
    }

    /// In the shape of `cmd.run_all`. Unlike `json!`, this copies no text.
    pub(crate) fn into_value(self) -> Value {
        let fields = [
            ("pid", Value::from(self.pid)),
            ("retcode", self.retcode.into()),
            ("stdout", self.stdout.into()),
            ("stderr", self.stderr.into()),
        ];
        Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))).into()
    }
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Starts the command in a process group of its own, and gives its pid.
pub(crate) fn spawn(command: &mut Command) -> Answer<(Child, u32)> {
    let child = command.process_group(0).spawn().map_err(|error| {
        let program = command.as_std().get_program().display();
        format!("Unable to run command '{program}': {error}")
    })?;
    let pid = child.id().ok_or("the command has no process id")?;
    Ok((child, pid))
}

pub(crate) async fn run(job: &Job, command: Command, plan: Plan<'_>) -> Answer<Ended> {
    job.check()?;
    let mut running = Running::start(command, &plan, job.room)?;
    let pid = running.pid;
    let room = job.room;
    let group = Pid::from_raw(pid.cast_signed());
    job.add_group(group);
    let limit = plan.timeout.unwrap_or(Duration::MAX);
    let waited = timeout(limit, running.wait(plan.stdin)).await;
    job.remove_group(group);

    let timed_out = waited.is_err();
    let retcode = if let Ok(status) = waited {
        let status = status?;
        let signal = status.signal().map(|signal| -signal);
        status.code().or(signal).unwrap_or(1)
    } else {
        // The child has not been reaped, so its id cannot have passed to another group. There is
        // nothing more to try if the signal is refused.
        let _ = killpg(group, Signal::SIGKILL);
        let _ = timeout(KILL_WAIT, running.child.wait()).await;
        1
    };
    let (mut stdout, mut stderr) = (running.stdout, running.stderr);
    let rest = async { tokio::try_join!(stdout.read(), stderr.read()) };
    timeout(LINGER, rest).await.ok().transpose()?;
    let (stdout, stderr, is_whole) =
        blocking(move || Ok(capture::into_texts(stdout, stderr, room))).await?;
    job.keep_if_ended([&stdout, &stderr]);
    Ok(Ended {
        pid,
        retcode,
        stdout,
        stderr,
        is_cut: !is_whole,
        timed_out,
    })
}

struct Running {
    child: Child,
    /// The command's pid, which is also the id of its process group.
    pid: u32,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    /// Consumes `command`, whose copies of the pipes would keep them from ever closing.
    fn start(mut command: Command, plan: &Plan<'_>, room: usize) -> Answer<Self> {
        let (mut stdout, mut stderr) = (Capture::default(), Capture::default());
        let open = |capture: &mut Capture| -> io::Result<PipeWriter> {
            let pipe;
            (*capture, pipe) = Capture::open(room)?;
            Ok(pipe)
        };
        match plan.keep {
            Keep::Both => command
                .stdout(open(&mut stdout)?)
                .stderr(open(&mut stderr)?),
            Keep::Merged => {
                let pipe = open(&mut stdout)?;
                command.stdout(pipe.try_clone()?).stderr(pipe)
            }
            Keep::Stdout => command.stdout(open(&mut stdout)?).stderr(Stdio::null()),
            Keep::Stderr => command.stdout(Stdio::null()).stderr(open(&mut stderr)?),
            Keep::Neither => &mut command,
        };
        command.stdin(plan.stdin.map_or_else(Stdio::null, |_| Stdio::piped()));
        let (child, pid) = spawn(&mut command)?;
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
