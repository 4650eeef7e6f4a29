//! Unix sockets at paths of any length.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// The longest path that fits a socket address.
const MAX_PATH_BYTES: usize = 107;

/// Binds `path`, replacing a socket that a dead process left there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let (short, _folder) = shorten(path)?;
    if std::os::unix::net::UnixStream::connect(&short).is_ok() {
        return Err(io::ErrorKind::AddrInUse.into());
    }
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => UnixListener::bind(short),
    }
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (short, _folder) = shorten(path)?;
    UnixStream::connect(short).await
}

/// For a socket that feeds a slow link: an urgent message then waits behind little else.
pub fn keep_queue_short(stream: &UnixStream) -> io::Result<()> {
    socket2::SockRef::from(stream).set_send_buffer_size(16 << 10)
}

/// A deep `root_dir` makes a path too long; it is then reached through its open folder.
fn shorten(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let folder = File::open(folder)?;
            let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
            Ok((short.join(name), Some(folder)))
        }
        _ => Ok((path.to_owned(), None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_path_works_and_only_a_dead_socket_is_replaced() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("x".repeat(200));
        std::fs::create_dir(&folder).unwrap();
        let path = folder.join("operator.sock");

        let listener = listen(&path).unwrap();
        connect(&path).await.unwrap();
        assert_eq!(listen(&path).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        drop(listener);
        listen(&path).unwrap();
    }
}
