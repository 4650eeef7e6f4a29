//! Collects a command's output in bounded memory.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{mem, thread};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::text;

/// One stream of output.
#[derive(Default)]
pub(super) struct Capture {
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    room: usize,
    kept: Vec<u8>,
    written: u64,
}

impl Capture {
    pub(super) fn open(room: usize) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let capture = Self {
            pipe: Some(Receiver::from_owned_fd(reader.into())?),
            room,
            kept: Vec::new(),
            written: 0,
        };
        Ok((capture, writer))
    }

    /// Reads until the pipe closes. Cancelling it loses nothing.
    pub(super) async fn read(&mut self) -> io::Result<()> {
        let mut chunk = vec![0; 64 << 10];
        while let Some(pipe) = &mut self.pipe {
            let length = pipe.read(&mut chunk).await?;
            if length == 0 {
                self.pipe = None;
            }
            let room = self.room - self.kept.len();
            self.kept.extend_from_slice(&chunk[..length.min(room)]);
            self.written += length as u64;
        }
        Ok(())
    }

    /// Its text within `room`, and whether that is all of it.
    fn take_text(&mut self, room: usize) -> (String, bool) {
        let is_all_kept = self.written == self.kept.len() as u64;
        let (mut text, fits) = text::decode(mem::take(&mut self.kept), room);
        let is_whole = is_all_kept && fits;
        if !is_whole {
            text += &format!("\n[output cut: the command wrote {} bytes]", self.written);
        }
        (text, is_whole)
    }
}

/// Both streams as text that fits in `room`, and whether that is all of them. Each has half the
/// room, and what the other leaves.
pub(super) fn into_texts(
    mut stdout: Capture,
    mut stderr: Capture,
    room: usize,
) -> (String, String, bool) {
    let (err, is_err_whole) = stderr.take_text(room - stdout.kept.len().min(room / 2));
    let (out, is_out_whole) = stdout.take_text(room.saturating_sub(err.len()));
    (out, err, is_out_whole && is_err_whole)
}

impl Drop for Capture {
    /// Closing a pipe that is still in use would kill its writer at the next write. So `cat`
    /// inherits it, and discards the rest even after the minion has exited.
    fn drop(&mut self) {
        if let Some(pipe) = self.pipe.take() {
            // If `cat` cannot be started, the pipe is simply closed.
            let _ = discard_rest(pipe);
        }
    }
}

fn discard_rest(pipe: Receiver) -> io::Result<()> {
    let mut cat = Command::new("cat")
        .stdin(pipe.into_blocking_fd()?)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .current_dir("/")
        .process_group(0)
        .spawn()?;
    // Use a thread and not a task, as the runtime may be shutting down.
    thread::Builder::new().spawn(move || cat.wait()).map(drop)
}
