//! The nats-server process.

use std::env;
use std::net::{SocketAddr, TcpListener};
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use brine_os::files::{self, About, Readers};
use brine_os::trust::{self, Writers};
use brine_protocol::session::MAX_MESSAGE_BYTES;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getppid};
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;

use crate::claims::Claims;
use crate::{BusError, Settings};

/// The server gets half of the cores. Its master needs as many for each login and return, and more threads
/// would mostly wake each other.
const GO_THREADS: &str = "GOMAXPROCS";

/// The program named in the config, else the one in PATH or where Debian puts it.
pub fn find_program(configured: Option<&Path>) -> Result<PathBuf, BusError> {
    let program = locate(configured)?;
    // Debian once gave /usr/local to the group `staff`.
    trust::check(&program, Writers::Group)?;
    Ok(program)
}

fn locate(configured: Option<&Path>) -> Result<PathBuf, BusError> {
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

/// The server's config, with a check of client certificates or without.
///
/// The server runs in the folder, so no path has to be quoted. Each minion has subjects of its own,
/// far more than the cache of matches holds. A minion of 0.1.0 gets a large job in one piece, for
/// which a slow link needs more than the default `write_deadline`.
fn config(listen: SocketAddr, claims: &Claims) -> [String; 2] {
    let trust = claims.config();
    [", verify: true", ""].map(|check| {
        format!(
            "# Written by brine-master at every start.\n\
             host: \"{}\"\nport: {}\nmax_payload: {MAX_MESSAGE_BYTES}\nmax_pending: 256MB\n\
             max_connections: 1000000\ndisable_sublist_cache: true\nwrite_deadline: \"60s\"\n\
             logtime: false\nauthorization: {{ timeout: 30 }}\n\
             tls: {{ cert_file: \"bus.crt\", key_file: \"bus.key\", ca_file: \"clients.crt\", timeout: 30{check} }}\n{trust}",
            listen.ip(),
            listen.port(),
        )
    })
}

pub(crate) struct Server {
    child: Child,
    last_line: watch::Receiver<String>,
    /// Changes each time that the server has read its config again.
    pub(crate) reloads: watch::Receiver<()>,
    config_file: PathBuf,
    configs: [String; 2],
}

impl Server {
    /// `client` is the one certificate that clients can show.
    pub(crate) fn start(
        settings: &Settings,
        claims: &Claims,
        certified: &CertifiedKey<KeyPair>,
        client: &CertifiedKey<KeyPair>,
    ) -> Result<Self, BusError> {
        let Settings {
            program,
            folder,
            listen,
        } = settings;
        TcpListener::bind(listen).map_err(|cause| BusError::Port(*listen, cause))?;

        let configs = config(*listen, claims);
        files::closed_folder(folder)?;
        for (name, content) in [
            ("bus.conf", configs[0].clone()),
            ("bus.crt", certified.cert.pem()),
            ("bus.key", certified.signing_key.serialize_pem()),
            ("clients.crt", client.cert.pem()),
        ] {
            files::replace(&folder.join(name), content.as_bytes(), Readers::Owner)?;
        }

        let mut command = Command::new(program);
        command.args(["--config", "bus.conf"]).current_dir(folder);
        if env::var_os(GO_THREADS).is_none() {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            command.env(GO_THREADS, cores.div_ceil(2).to_string());
        }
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
        let (reloaded, reloads) = watch::channel(());
        if let Some(stderr) = child.stderr.take() {
            tokio::spawn(relay_log(stderr, lines, reloaded));
        }
        Ok(Self {
            child,
            last_line,
            reloads,
            config_file: folder.join("bus.conf"),
            configs,
        })
    }

    /// Has the server admit clients without a certificate, or no longer. Connections stay.
    pub(crate) fn set_open(&self, is_open: bool) -> Result<(), BusError> {
        let config = &self.configs[usize::from(is_open)];
        files::replace(&self.config_file, config.as_bytes(), Readers::Owner)?;
        let pid = self.child.id().ok_or(BusError::Broken)?;
        kill(Pid::from_raw(pid.cast_signed()), Signal::SIGHUP).map_err(|_| BusError::Broken)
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

async fn relay_log(
    stderr: ChildStderr,
    last_line: watch::Sender<String>,
    reloaded: watch::Sender<()>,
) {
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line).into_owned();
        // The server's log quotes what clients sent, so it is escaped.
        tracing::debug!("nats-server: {}", line.escape_debug());
        if line.contains("[INF] Reloaded server configuration") {
            reloaded.send_replace(());
        }
        last_line.send_replace(line);
    }
}
