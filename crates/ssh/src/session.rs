//! One run of `ssh`, and its three streams.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::{Remote, openssh};

/// How long stderr may stay open after `ssh` has ended. A proxy that it left behind may hold it.
const LINGER: Duration = Duration::from_millis(500);

/// How long an `ssh` whose streams have failed gets to say why.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Each piece of this size must be taken within the host's timeout.
const PIECE_BYTES: usize = 64 << 10;

/// The most of stderr that an error quotes.
const MAX_QUOTED_CHARS: usize = 2000;

/// `ssh` is killed when this is dropped.
pub(crate) struct Session {
    child: Child,
    input: Option<ChildStdin>,
    pub(crate) output: BufReader<ChildStdout>,
    errors: Tail,
    reader: JoinSet<()>,
    pub(crate) patience: Duration,
}

impl Session {
    pub(crate) fn start(
        remote: &Remote<'_>,
        command: &str,
        stderr_bytes: usize,
    ) -> Result<Self, String> {
        let mut child = ssh_without_a_terminal()
            .args(remote.openssh.arguments(remote.id, remote.login))
            .arg(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot run OpenSSH's ssh: {error}"))?;
        let streams = child.stdout.take().zip(child.stderr.take());
        let (output, mut stderr) = streams.ok_or("ssh has no output")?;
        let errors = Tail::new(stderr_bytes);
        let mut reader = JoinSet::new();
        let tail = errors.clone();
        reader.spawn(async move { tail.fill_from(&mut stderr).await });
        Ok(Self {
            input: child.stdin.take(),
            output: BufReader::new(output),
            patience: openssh::timeout(remote.login),
            child,
            errors,
            reader,
        })
    }

    pub(crate) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let input = self.input.as_mut().ok_or(ErrorKind::BrokenPipe)?;
        for piece in bytes.chunks(PIECE_BYTES) {
            timeout(self.patience, input.write_all(piece)).await??;
        }
        Ok(())
    }

    pub(crate) fn end_input(&mut self) {
        self.input = None;
    }

    /// Waits for the exit code, and gives it with stderr.
    pub(crate) async fn finish(&mut self) -> (i32, String) {
        self.end_input();
        let status = self.child.wait().await.ok();
        let code =
            status.and_then(|status| status.code().or(status.signal().map(|signal| -signal)));
        drop(timeout(LINGER, self.reader.join_next()).await);
        (code.unwrap_or(1), self.errors.text())
    }

    /// Why a stream has failed. If it merely ended, the cause is taken from the stderr of `ssh`.
    pub(crate) async fn explain(&mut self, error: &io::Error) -> String {
        match error.kind() {
            ErrorKind::TimedOut => format!("no answer within {} s", self.patience.as_secs()),
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe => {
                let ended = timeout(LAST_WORDS, self.finish()).await;
                ended.map_or_else(|_| error.to_string(), |(code, said)| describe(code, &said))
            }
            _ => error.to_string(),
        }
    }
}

/// Detaches `ssh` from the terminal. Ctrl-C then reaches only `brine-ssh`, which reports each host
/// before it ends `ssh`. And an `ssh` to a jump host, which `BatchMode` does not reach, fails
/// instead of asking a question.
#[expect(
    unsafe_code,
    reason = "only a hook between fork and exec can start a session"
)]
fn ssh_without_a_terminal() -> Command {
    let mut command = Command::new("ssh");
    command.env("SSH_ASKPASS_REQUIRE", "never");
    // SAFETY: the hook makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?));
    }
    command
}

/// The end of what `ssh` said, as one line.
pub(crate) fn describe(code: i32, stderr: &str) -> String {
    let words: Vec<_> = stderr
        .split_whitespace()
        .filter(|word| !word.starts_with('@'))
        .collect();
    let said = words.join(" ");
    let start = said
        .char_indices()
        .rev()
        .nth(MAX_QUOTED_CHARS)
        .map_or(0, |(start, _)| start);
    match said[start..].trim_end_matches('.') {
        "" => format!("ssh ended with {code}"),
        said if said.ends_with("Host key verification failed") && !said.contains("has changed") => {
            format!("{said}. Put its key in known_hosts, or pass -i to take any")
        }
        said => said.to_owned(),
    }
}

/// The last bytes of a stream.
#[derive(Clone)]
pub(crate) struct Tail {
    /// The bytes that are kept, and how many were dropped before them.
    kept: Arc<Mutex<(VecDeque<u8>, usize)>>,
    limit: usize,
}

impl Tail {
    pub(crate) fn new(limit: usize) -> Self {
        let kept = Arc::default();
        Self { kept, limit }
    }

    pub(crate) async fn fill_from(&self, stream: &mut (impl AsyncRead + Unpin)) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = stream.read(&mut buffer).await {
            let (bytes, dropped) = &mut *self.kept.lock();
            bytes.extend(&buffer[..count]);
            let excess = bytes.len().saturating_sub(self.limit);
            bytes.drain(..excess);
            *dropped += excess;
        }
    }

    pub(crate) fn text(&self) -> String {
        let (bytes, dropped) = &mut *self.kept.lock();
        let text = String::from_utf8_lossy(bytes.make_contiguous());
        match *dropped {
            0 => text.into_owned(),
            dropped => format!("[output cut: {dropped} bytes came before]\n{text}"),
        }
    }
}
