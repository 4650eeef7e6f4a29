use std::path::{Path, PathBuf};

use crate::options::Options;
use crate::{ConfigError, read, salt};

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
        let written = options.get(name, read::string)?;
        Ok(self.choose(options, name, written.as_deref(), default))
    }

    /// The path that was written, unless there is none or it is Salt's.
    pub(crate) fn choose(
        &self,
        options: &mut Options,
        name: &str,
        written: Option<&str>,
        default: &str,
    ) -> PathBuf {
        let default = self.resolve(default);
        let Some(path) = written.map(|written| self.resolve(written)) else {
            return default;
        };
        if !salt::paths::is_salts(path.strip_prefix(&self.0).unwrap_or(&path)) {
            return path;
        }
        let warning = format!("this path is Salt's, so {} is used", default.display());
        options.warn(name, &warning);
        default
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
