//! Why a config cannot be used, and where.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use brine_yaml::Location;

/// Why a config cannot be used. No message quotes a file's lines, as one may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Invalid {
        path: PathBuf,
        line: usize,
        cause: String,
    },
    #[error("cannot use this host's name as the minion's id: {cause}. Set `id` in {}", path.display())]
    HostName { path: PathBuf, cause: String },
}

impl ConfigError {
    pub(crate) fn read(path: &Path, source: io::Error) -> Self {
        let path = path.to_owned();
        Self::Read { path, source }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Read { source, .. } if source.kind() == io::ErrorKind::PermissionDenied)
    }
}

impl From<brine_yaml::Error> for ConfigError {
    fn from(error: brine_yaml::Error) -> Self {
        error.location.error(error.cause)
    }
}

/// Makes the error for a line of a config file.
pub(crate) trait ErrorAt {
    fn error(&self, cause: impl fmt::Display) -> ConfigError;
}

impl ErrorAt for Location {
    fn error(&self, cause: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid {
            path: self.path.to_path_buf(),
            line: self.line,
            cause: cause.to_string(),
        }
    }
}
