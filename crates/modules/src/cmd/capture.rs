//! Collects a command's output in bounded memory.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;

use brine_protocol::MAX_RETURN_BYTES;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// The room for both streams' text. The rest is for marks, field names and numbers.
const MAX_TEXT_BYTES: usize = MAX_RETURN_BYTES - 1024;

/// One stream of output.
#[derive(Default)]
pub(super) struct Capture {
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    kept: Vec<u8>,
    written: u64,
}

impl Capture {
    pub(super) fn open() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        Ok((
            Self {
                pipe,
                kept: Vec::new(),
                written: 0,
            },
            writer,
        ))
    }

    /// Reads until the pipe closes. Cancelling it loses nothing.
    pub(super) async fn read(&mut self) -> io::Result<()> {
        let mut chunk = vec![0; 64 << 10];
        while let Some(pipe) = &mut self.pipe {
            let length = pipe.read(&mut chunk).await?;
            if length == 0 {
                self.pipe = None;
            }
            let room = MAX_TEXT_BYTES - self.kept.len();
            self.kept.extend_from_slice(&chunk[..length.min(room)]);
            self.written += length as u64;
        }
        Ok(())
    }

    fn decode(&self) -> String {
        String::from_utf8_lossy(&self.kept).trim_end().to_owned()
    }

    fn fit(&self, mut text: String, room: usize) -> String {
        if text.len() > room || self.written > self.kept.len() as u64 {
            text.truncate(text.floor_char_boundary(room));
            text += &format!("\n[output cut: the command wrote {} bytes]", self.written);
        }
        text
    }
}

/// Both streams as text that fits in one return. Each has half the room, and what the other
/// leaves.
pub(super) fn into_texts(stdout: Capture, stderr: Capture) -> (String, String) {
    let (out, err) = (stdout.decode(), stderr.decode());
    let room_beside = |other: &str| MAX_TEXT_BYTES - other.len().min(MAX_TEXT_BYTES / 2);
    let (out_room, err_room) = (room_beside(&err), room_beside(&out));
    (stdout.fit(out, out_room), stderr.fit(err, err_room))
}

impl Drop for Capture {
    /// Closing a pipe that is still in use would kill its writer at the next write. So `cat`
    /// inherits it, and discards the rest even after the minion has exited.
    fn drop(&mut self) {
        if let Some(pipe) = self.pipe.take() {
            // If that fails, closing it is all that is left.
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
    // Not a task, as the runtime may be shutting down.
    thread::Builder::new().spawn(move || cat.wait()).map(drop)
}
