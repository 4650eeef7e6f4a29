//! The nats-server process.

use std::env;
use std::net::TcpListener;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use brine_os::files::{self, About, Readers};
use brine_protocol::session::MAX_MESSAGE_BYTES;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;

use crate::claims::Claims;
use crate::{BusError, Settings};

/// The program named in the config, else the one in PATH or where Debian puts it.
pub fn find_program(configured: Option<&Path>) -> Result<PathBuf, BusError> {
    let name = configured.unwrap_or(Path::new("nats-server"));
    if name.components().count() > 1 {
        let found = name.metadata().and_then(|_| path::absolute(name));
        return Ok(found.about("find nats-server at", name)?);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|program| program.is_absolute() && program.is_file())
        .ok_or_else(|| BusError::NotInstalled(name.to_owned()))
}

pub(crate) struct Server {
    child: Child,
    last_line: watch::Receiver<String>,
}

impl Server {
    pub(crate) fn start(
        settings: &Settings,
        claims: &Claims,
        certified: &CertifiedKey<KeyPair>,
    ) -> Result<Self, BusError> {
        let Settings {
            program,
            folder,
            listen,
        } = settings;
        TcpListener::bind(listen).map_err(|cause| BusError::Port(*listen, cause))?;

        // The server runs in the folder, so no path has to be quoted in its config. Each minion
        // has subjects of its own, far more than its cache of matches holds.
        let config = format!(
            "# Written by brine-master at every start.\n\
             host: \"{}\"\nport: {}\nmax_payload: {MAX_MESSAGE_BYTES}\nmax_pending: 256MB\n\
             max_connections: 1000000\ndisable_sublist_cache: true\n\
             logtime: false\nauthorization: {{ timeout: 30 }}\n\
             tls: {{ cert_file: \"bus.crt\", key_file: \"bus.key\", timeout: 30 }}\n{}",
            listen.ip(),
            listen.port(),
            claims.config(),
        );
        files::private_folder(folder)?;
        for (name, content) in [
            ("bus.conf", config),
            ("bus.crt", certified.cert.pem()),
            ("bus.key", certified.signing_key.serialize_pem()),
        ] {
            files::replace(&folder.join(name), content.as_bytes(), Readers::Owner)?;
        }

        let mut command = Command::new(program);
        command.args(["--config", "bus.conf"]).current_dir(folder);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        // A group of its own keeps Ctrl-C for the master, which then stops the server.
        command.process_group(0).kill_on_drop(true);
        die_with_this_process(&mut command);
        let mut child = command
            .spawn()
            .map_err(|cause| BusError::Spawn(program.clone(), cause))?;

        let (lines, last_line) = watch::channel(String::new());
        if let Some(stderr) = child.stderr.take() {
            tokio::spawn(relay_log(stderr, lines));
        }
        Ok(Self { child, last_line })
    }

    pub(crate) async fn ended(&mut self) -> BusError {
        let status = match self.child.wait().await {
            Ok(status) if status.code().is_some() => status,
            Ok(killed) => return BusError::Ended(killed.to_string()),
            Err(error) => return BusError::Ended(error.to_string()),
        };
        // The server's last lines of output name the cause, and may still be in the pipe.
        while self.last_line.changed().await.is_ok() {}
        BusError::Ended(format!(
            "{status}, after saying {:?}",
            *self.last_line.borrow()
        ))
    }

    pub(crate) async fn stop(mut self) {
        // This fails only if it has ended already.
        let _ = self.child.kill().await;
    }
}

/// Has the kernel kill the child when the master ends, even by SIGKILL. The signal is tied to the
/// spawning thread, and the runtime's async threads last as long as the process.
#[expect(
    unsafe_code,
    reason = "only a hook between fork and exec can ask for this"
)]
fn die_with_this_process(command: &mut Command) {
    let master = getpid();
    let hook = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // The master may have died before that call.
        if getppid() == master {
            Ok(())
        } else {
            Err(nix::Error::ESRCH.into())
        }
    };
    // SAFETY: the hook makes two system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(hook);
    }
}

async fn relay_log(stderr: ChildStderr, last_line: watch::Sender<String>) {
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line).into_owned();
        // The server's log quotes what clients sent, so it is escaped.
        tracing::debug!("nats-server: {}", line.escape_debug());
        last_line.send_replace(line);
    }
}
