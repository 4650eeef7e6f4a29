use std::path::{Path, PathBuf};

use crate::options::Options;
use crate::{ConfigError, read};

/// The `root_dir` option, which moves every path of a daemon.
pub(crate) struct RootDir(PathBuf);

impl RootDir {
    pub(crate) fn read(options: &mut Options, config_dir: &Path) -> Result<Self, ConfigError> {
        let root = options.get("root_dir", read::string)?;
        let root = config_dir.join(root.as_deref().unwrap_or("/"));
        Ok(Self(root.components().collect()))
    }

    /// Reads an option that is a path.
    pub(crate) fn path(
        &self,
        options: &mut Options,
        name: &'static str,
        default: &str,
    ) -> Result<PathBuf, ConfigError> {
        Ok(self.resolve(
            options
                .get(name, read::string)?
                .as_deref()
                .unwrap_or(default),
        ))
    }

    /// As in Salt, an absolute path moves too, unless it is already inside.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        if Path::new(path).starts_with(&self.0) {
            path.into()
        } else {
            self.0.join(path.trim_start_matches('/'))
        }
    }
}
