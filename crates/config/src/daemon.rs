use std::path::PathBuf;

use crate::options::Options;
use crate::root_dir::RootDir;
use crate::yaml::Node;
use crate::{ConfigError, LogLevel, read};

/// The options that masters and minions share. Every path is absolute.
#[derive(Clone, Debug)]
pub struct Daemon {
    /// The user to become after starting as root.
    pub user: Option<String>,
    pub pki_dir: PathBuf,
    pub cachedir: PathBuf,
    pub log_file: PathBuf,
    /// The level for stderr.
    pub log_level: LogLevel,
    pub log_level_logfile: LogLevel,
    pub log_format: LogFormat,
}

/// How a log's lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line.
    Json,
}

impl Daemon {
    pub(crate) fn read(
        options: &mut Options,
        root: &RootDir,
        role: &str,
    ) -> Result<Self, ConfigError> {
        let log_level = options.get("log_level", level)?.unwrap_or_default();
        Ok(Self {
            user: options.get("user", read::string)?,
            pki_dir: root.path(options, "pki_dir", &format!("/etc/brine/pki/{role}"))?,
            cachedir: root.path(options, "cachedir", &format!("/var/cache/brine/{role}"))?,
            log_file: root.resolve(&log_file(options, role)?),
            log_level,
            log_level_logfile: options
                .get("log_level_logfile", level)?
                .unwrap_or(log_level),
            log_format: options.get("log_format", format)?.unwrap_or_default(),
        })
    }
}

fn level(node: &Node) -> read::Reading<LogLevel> {
    read::text(node)?
        .trim()
        .parse::<LogLevel>()
        .map_err(|error| error.to_string())
}

fn format(node: &Node) -> read::Reading<LogFormat> {
    match read::text(node)?.trim().to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("expected text or json".into()),
    }
}

fn log_file(options: &mut Options, role: &str) -> Result<String, ConfigError> {
    let default = format!("/var/log/brine/{role}");
    match options.get("log_file", read::string)? {
        Some(url) if url.contains("://") => {
            options.warn(
                "log_file",
                "Brine does not log to syslog, so the default file is used",
            );
            Ok(default)
        }
        path => Ok(path.unwrap_or(default)),
    }
}
