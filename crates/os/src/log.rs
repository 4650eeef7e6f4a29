//! A daemon's log, on stderr and in a file.

use std::error::Error;
use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use brine_config::{Daemon, LogFormat, LogLevel};
use parking_lot::RwLock;
use tokio::signal::unix::{SignalKind, signal};
pub use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{MakeWriter, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::files::{About, FileError};

/// The log target for a message that is also printed to stderr, and so goes only to the log file.
pub const FILE_ONLY: &str = "brine::file-only";

static REDIRECTED: OnceLock<PathBuf> = OnceLock::new();

/// Makes [`open`] use `path`, whatever the config says.
pub fn redirect(path: PathBuf) {
    REDIRECTED.get_or_init(|| path);
}

/// A log file that can be opened again under its name.
pub struct LogFile {
    path: PathBuf,
    file: RwLock<File>,
}

/// The one that is logged to.
static IN_USE: OnceLock<Arc<LogFile>> = OnceLock::new();

impl io::Write for &LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.file.read()).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Opens a log file for appending, with its folder.
pub fn open(path: &Path) -> Result<LogFile, FileError> {
    let path = REDIRECTED.get().map_or(path, PathBuf::as_path);
    Ok(LogFile {
        file: append_to(path)?.into(),
        path: path.to_owned(),
    })
}

fn append_to(path: &Path) -> Result<File, FileError> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder
        .and_then(|()| {
            File::options()
                .append(true)
                .create(true)
                .mode(0o640)
                .open(path)
        })
        .about("open the log file", path)
}

/// From now on SIGHUP opens the log file again, calls `reload`, and does not end the process.
pub fn on_hang_up(mut reload: impl FnMut() + Send + 'static) -> io::Result<()> {
    let mut hang_ups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            if let Some(log) = IN_USE.get() {
                match append_to(&log.path) {
                    Ok(file) => *log.file.write() = file,
                    Err(error) => tracing::error!("{}; the old one stays in use", Chain(&error)),
                }
            }
            reload();
        }
    });
    Ok(())
}

/// Starts logging, with the `warnings` on the config. `level` overrules the config's for stderr.
/// Call it once.
pub fn start(
    daemon: &Daemon,
    level: Option<LogLevel>,
    file: LogFile,
    warnings: &[impl fmt::Display],
) {
    let stderr_level = level.unwrap_or(daemon.log_level).filter();
    install(
        stderr_level,
        Some(file),
        daemon.log_level_logfile.filter(),
        daemon.log_format,
    );
    for warning in warnings {
        tracing::warn!("{warning}");
    }
}

/// As [`start`], for a command. Its file gets warnings however quiet stderr is.
pub fn start_for_command(level: LevelFilter, file: Option<LogFile>) {
    install(level, file, level.max(LevelFilter::WARN), LogFormat::Text);
}

fn install(
    stderr_level: LevelFilter,
    file: Option<LogFile>,
    file_level: LevelFilter,
    format: LogFormat,
) {
    let stderr_targets = targets(stderr_level).with_target(FILE_ONLY, LevelFilter::OFF);
    let mut layers = vec![lines(io::stderr, format, stderr_targets)];
    layers.extend(file.map(|file| {
        lines(
            IN_USE.get_or_init(|| Arc::new(file)).clone(),
            format,
            targets(file_level),
        )
    }));
    tracing_subscriber::registry().with(layers).init();
}

fn lines<W>(
    writer: W,
    format: LogFormat,
    targets: Targets,
) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let text = layer()
        .with_target(false)
        .with_writer(writer)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => text.with_filter(targets).boxed(),
        LogFormat::Json => {
            let json = text.json().flatten_event(true).with_span_list(false);
            json.with_filter(targets).boxed()
        }
    }
}

/// Libraries are heard only at `trace`: openraft logs every failed heartbeat as an error. The
/// NATS client never is, as it can log credentials.
fn targets(level: LevelFilter) -> Targets {
    let own = Targets::new().with_target("brine", level);
    if level == LevelFilter::TRACE {
        own.with_target("openraft", LevelFilter::INFO)
    } else {
        own
    }
}

/// Shows an error and its causes on one line.
pub struct Chain<'a, E: ?Sized>(pub &'a E);

impl<E: Error + ?Sized> fmt::Display for Chain<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.0
            .source()
            .map_or(Ok(()), |cause| write!(f, ": {}", Chain(cause)))
    }
}

/// Keeps a loop from logging the same trouble at every turn.
#[derive(Debug, Default)]
pub struct Repeats {
    last: Option<String>,
}

impl Repeats {
    /// Whether `message` differs from the one before it.
    pub fn is_new(&mut self, message: &str) -> bool {
        self.last.replace(message.to_owned()).as_deref() != Some(message)
    }

    pub fn clear(&mut self) {
        self.last = None;
    }
}
