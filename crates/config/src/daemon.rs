use std::path::PathBuf;

use crate::error::ErrorAt;
use crate::options::Options;
use crate::root_dir::RootDir;
use crate::yaml::Node;
use crate::{ConfigError, LogLevel, read, salt};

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
        // The addresses decide which IP version is used, so there is nothing to switch on.
        options.flag("ipv6")?;
        let log_level = options.get("log_level", level)?.unwrap_or_default();
        Ok(Self {
            user: options.get("user", read::string)?,
            pki_dir: pki_dir(options, root, role)?,
            cachedir: root.path(options, "cachedir", &format!("/var/cache/brine/{role}"))?,
            log_file: log_file(options, root, role)?,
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

fn pki_dir(options: &mut Options, root: &RootDir, role: &str) -> Result<PathBuf, ConfigError> {
    let default = format!("/etc/brine/pki/{role}");
    let path = root.path(options, "pki_dir", &default)?;
    match options.location("pki_dir") {
        Some(location)
            if path != root.resolve(&default) && salt::paths::holds_salts_keys(&path) =>
        {
            Err(location.error(
                "pki_dir: this folder holds Salt's keys, which Brine would overwrite; name \
                 another folder, or remove the option. A minion uses Salt's key with `key_file`",
            ))
        }
        _ => Ok(path),
    }
}

fn log_file(options: &mut Options, root: &RootDir, role: &str) -> Result<PathBuf, ConfigError> {
    let mut written = options.get("log_file", read::string)?;
    if written.take_if(|path| path.contains("://")).is_some() {
        options.warn(
            "log_file",
            "Brine does not log to syslog, so the default file is used",
        );
    }
    let default = format!("/var/log/brine/{role}");
    Ok(root.choose(options, "log_file", written.as_deref(), &default))
}
