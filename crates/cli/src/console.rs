//! Standard input, output and error. Unlike `println!`, nothing here panics.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use anyhow::Context;

use crate::output::text;

/// The most that is read of an answer.
const MAX_ANSWER_BYTES: u64 = 1024;

/// Writes to stdout at once.
///
/// A closed pipe is no error: the command carries on, so that `| head` neither leaves a change
/// half made nor alters the exit code.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// Writes one line to stderr.
pub(crate) fn note(message: &str) {
    let line = message.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(format!("{}\n", text::harmless(&line)).as_bytes());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Yes,
    No,
}

/// Asks whether to go on. Input that ends without an answer is an error.
pub(crate) fn confirm(default: Answer) -> anyhow::Result<Answer> {
    print(match default {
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
