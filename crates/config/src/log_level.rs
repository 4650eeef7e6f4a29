use std::fmt;
use std::str::FromStr;

use tracing::level_filters::LevelFilter;

/// How much a daemon logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogLevel {
    Quiet,
    Error,
    #[default]
    Warning,
    Info,
    Debug,
    Trace,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a log level; write quiet, error, warning, info, debug or trace")]
pub struct LogLevelError;

impl LogLevel {
    pub fn filter(self) -> LevelFilter {
        match self {
            Self::Quiet => LevelFilter::OFF,
            Self::Error => LevelFilter::ERROR,
            Self::Warning => LevelFilter::WARN,
            Self::Info => LevelFilter::INFO,
            Self::Debug => LevelFilter::DEBUG,
            Self::Trace => LevelFilter::TRACE,
        }
    }
}

impl FromStr for LogLevel {
    type Err = LogLevelError;

    /// Salt has more levels than Brine; each of the others reads as its nearest.
    fn from_str(name: &str) -> Result<Self, LogLevelError> {
        match name.to_ascii_lowercase().as_str() {
            "quiet" => Ok(Self::Quiet),
            "error" | "critical" => Ok(Self::Error),
            "warning" | "warn" => Ok(Self::Warning),
            "info" | "profile" => Ok(Self::Info),
            "debug" => Ok(Self::Debug),
            "trace" | "garbage" | "all" => Ok(Self::Trace),
            _ => Err(LogLevelError),
        }
    }
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quiet => "quiet",
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
            Self::Debug => "debug",
            Self::Trace => "trace",
        })
    }
}
