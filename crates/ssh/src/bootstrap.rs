//! Brings a host to where the right program waits for a request.

use std::io::{self, ErrorKind};

use brine_remote::message::MARK;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

use crate::session::Session;
use crate::{Program, Remote, openssh};

const SCRIPT: &str = include_str!("bootstrap.sh");

const DEFAULT_PARENT: &str = "/var/tmp";

/// The most that a login script may print, and that is kept of stderr.
const MAX_NOISE_BYTES: usize = 64 << 10;

/// How far the host has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    LoggingIn,
    Receiving,
    StartingCached,
    StartingNew,
}

fn one_line() -> String {
    let lines = SCRIPT.lines().map(str::trim);
    let commands = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    commands.collect::<Vec<_>>().join(" ")
}

/// Nothing of the job has been sent yet, so a cached copy that is damaged can simply be replaced.
pub(crate) async fn start(remote: &Remote<'_>, program: &Program) -> Result<Session, String> {
    match attempt(remote, program, "yes").await {
        Err((Stage::StartingCached, _)) => attempt(remote, program, "no").await,
        outcome => outcome,
    }
    .map_err(|(stage, cause)| match stage {
        Stage::StartingNew => format!(
            "{} cannot run there: {cause}. It needs a C library as new as the one that it was built \
             with, and a `thin_dir` that is not mounted noexec; -r needs neither",
            program.path.display()
        ),
        _ => cause,
    })
}

async fn attempt(
    remote: &Remote<'_>,
    program: &Program,
    reuse: &str,
) -> Result<Session, (Stage, String)> {
    let sudo = openssh::sudo(remote.login).unwrap_or_default();
    let command = format!("{sudo}sh -c '{}'", one_line());
    let mut stage = Stage::LoggingIn;
    let mut session =
        Session::start(remote, &command, MAX_NOISE_BYTES).map_err(|cause| (stage, cause))?;
    let parent = remote.login.thin_dir.as_deref().unwrap_or(DEFAULT_PARENT);
    let terms = format!(
        "{}\n{}\n{parent}\n{reuse}\n",
        program.sum,
        program.bytes.len()
    );
    match converse(&mut session, program, &terms, &mut stage).await {
        Ok(()) => Ok(session),
        Err(error) => Err((stage, session.explain(&error).await)),
    }
}

/// Each step must lead to a later stage, so that no host can keep the exchange going for ever.
async fn converse(
    session: &mut Session,
    program: &Program,
    terms: &str,
    stage: &mut Stage,
) -> io::Result<()> {
    session.send(terms.as_bytes()).await?;
    loop {
        // The login has its own timeout, whose error says more.
        let line = timeout(2 * session.patience, next_line(session)).await??;
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        *stage = match (*stage, word) {
            (Stage::LoggingIn, "cached") => Stage::StartingCached,
            (Stage::LoggingIn, "needs") if program.suits(rest) => {
                session.send(b"\n").await?;
                match session.send(&program.bytes).await {
                    // The host has stopped reading, and its next line says why.
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                    sent => sent?,
                }
                Stage::Receiving
            }
            (Stage::LoggingIn, "needs") => {
                return Err(io::Error::other(format!(
                    "{} cannot run on {rest:.64}. Name a build for that as `remote_program` in the \
                     roster, or use -r",
                    program.path.display()
                )));
            }
            (Stage::Receiving, "stored") => Stage::StartingNew,
            (Stage::StartingCached | Stage::StartingNew, "ready") if rest == program.sum => {
                return Ok(());
            }
            (_, "failed") => return Err(io::Error::other(format!("{rest:.1000}"))),
            _ => {
                return Err(io::Error::other(
                    "the host runs something else than was sent",
                ));
            }
        };
    }
}

async fn next_line(session: &mut Session) -> io::Result<String> {
    let mut output = (&mut session.output).take(MAX_NOISE_BYTES as u64);
    loop {
        let mut line = Vec::new();
        if output.read_until(b'\n', &mut line).await? == 0 {
            return Err(match output.limit() {
                0 => io::Error::other(format!("the login prints over {MAX_NOISE_BYTES} bytes")),
                _ => ErrorKind::UnexpectedEof.into(),
            });
        }
        if let Some(rest) = line.strip_prefix(MARK.as_bytes()) {
            return Ok(String::from_utf8_lossy(rest).trim_end().to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_holds_nothing_that_a_shell_reads_inside_single_quotes() {
        let line = one_line();
        assert!(line.contains(MARK) && !line.contains(['\'', '\\', '!', '\n', '#']));
    }
}
