//! Standard input, output and error. Unlike `println!`, nothing here panics.

use std::env;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use brine_os::log;
use brine_protocol::text;
use parking_lot::Mutex;

/// The most that is read of an answer.
const MAX_ANSWER_BYTES: u64 = 1024;

/// The most of `--out-file` that is shown again before a question.
const MAX_SHOWN_BYTES: usize = 16 << 20;

static CONSOLE: OnceLock<Console> = OnceLock::new();

static SHOWS_STATUS: AtomicBool = AtomicBool::new(false);

static IS_UNREAD: AtomicBool = AtomicBool::new(false);

struct Console {
    out_file: Option<OutFile>,
    shows_color: bool,
    logs_notes: bool,
}

struct OutFile {
    path: PathBuf,
    file: File,
    /// What was printed last. It is shown on stdout before a question, which is about it.
    latest: Mutex<String>,
}

pub struct Setup<'a> {
    /// The file to print to, and whether to keep what it holds.
    pub out_file: Option<(&'a Path, bool)>,
    pub logs_notes: bool,
}

/// Until this is called, the output is plain and goes to stdout.
pub fn set_up(setup: Setup) -> anyhow::Result<()> {
    let out_file = setup.out_file.map(|(path, append)| {
        let file = open_private(path, append)
            .with_context(|| format!("cannot use {} as a private output file", path.display()))?;
        anyhow::Ok(OutFile {
            path: path.to_owned(),
            file,
            latest: Mutex::default(),
        })
    });
    let shows_color = out_file.is_none()
        && io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb");
    let out_file = out_file.transpose()?;
    CONSOLE.get_or_init(|| Console {
        out_file,
        shows_color,
        logs_notes: setup.logs_notes,
    });
    Ok(())
}

/// Makes the file private, as results may hold secrets. A device or a pipe is used as it is.
fn open_private(path: &Path, append: bool) -> io::Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
        if !append {
            file.set_len(0)?;
        }
    }
    Ok(file)
}

/// Whether the output goes to a terminal whose user has not refused colour.
pub fn shows_color() -> bool {
    CONSOLE.get().is_some_and(|console| console.shows_color)
}

fn out_file() -> Option<&'static OutFile> {
    CONSOLE.get()?.out_file.as_ref()
}

/// Writes to stdout, or to `--out-file`, at once.
pub fn print(text: &str) -> anyhow::Result<()> {
    let Some(OutFile { path, file, latest }) = out_file() else {
        return show(text);
    };
    *latest.lock() = if text.len() <= MAX_SHOWN_BYTES {
        text.to_owned()
    } else {
        format!("The details are in {}.\n", path.display())
    };
    write(file, text).with_context(|| format!("cannot write {}", path.display()))
}

fn show(text: &str) -> anyhow::Result<()> {
    clear_status();
    write(io::stdout().lock(), text).context("cannot write the output")
}

/// A closed pipe is no error: the command carries on, so that `| head` neither leaves a change
/// half made nor alters the exit code.
fn write(mut to: impl Write, text: &str) -> io::Result<()> {
    match to.write_all(text.as_bytes()).and_then(|()| to.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_UNREAD.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written,
    }
}

/// Whether the output has met a closed pipe.
pub fn is_unread() -> bool {
    IS_UNREAD.load(Ordering::Relaxed)
}

/// Writes one line to stderr.
pub fn note(message: &str) {
    let line = message.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    note_line(&line);
}

/// Writes lines to stderr, as they are laid out.
pub fn note_lines(lines: &str) {
    lines.lines().for_each(note_line);
}

/// Shows a line on stderr, which must be a terminal, until anything else is written.
pub fn status(line: &str) {
    SHOWS_STATUS.store(true, Ordering::Relaxed);
    let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
}

pub fn clear_status() {
    if SHOWS_STATUS.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
}

fn note_line(line: &str) {
    clear_status();
    let line = text::harmless(line);

    if CONSOLE.get().is_some_and(|console| console.logs_notes) {
        tracing::warn!(target: log::FILE_ONLY, "{line}");
    }
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
}

/// Asks whether to go on. Input that ends without an answer is an error.
pub fn confirm(default: Answer) -> anyhow::Result<Answer> {
    if let Some(out_file) = out_file() {
        show(&std::mem::take(&mut *out_file.latest.lock()))?;
    }
    show(match default {
        Answer::Yes => "Proceed? [n/Y] ",
        Answer::No => "Proceed? [N/y] ",
    })?;
    let mut line = Vec::new();
    let mut stdin = io::stdin().lock().take(MAX_ANSWER_BYTES);
    stdin
        .read_until(b'\n', &mut line)
        .context("cannot read the answer")?;
    interpret(&line, default)
        .context("the input ended without an answer, so nothing was changed; -y skips the question")
}

fn interpret(line: &[u8], default: Answer) -> Option<Answer> {
    match line.trim_ascii().first() {
        Some(b'y' | b'Y') => Some(Answer::Yes),
        Some(_) => Some(Answer::No),
        None => line.ends_with(b"\n").then_some(default),
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::{No, Yes};
    use super::*;

    #[test]
    fn an_empty_line_takes_the_default_and_the_end_of_input_does_not() {
        assert_eq!(interpret(b"\n", Yes), Some(Yes));
        assert_eq!(interpret(b"\r\n", No), Some(No));
        assert_eq!(interpret(b"", Yes), None);
        assert_eq!(interpret(b" ", Yes), None);
    }

    #[test]
    fn only_a_y_agrees() {
        assert_eq!(interpret(b"Yes\n", No), Some(Yes));
        assert_eq!(interpret(b"y", No), Some(Yes));
        assert_eq!(interpret(b"ok\n", Yes), Some(No));
        assert_eq!(interpret(b"\xff\n", Yes), Some(No));
    }
}
