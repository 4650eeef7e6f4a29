use std::path::{Path, PathBuf};

use crate::options::Options;
use crate::read::{self, Reading};
use crate::yaml::Node;
use crate::{ConfigError, master};

/// How a minion runs the functions that only Salt has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaltFallback {
    pub source: StateSource,
    /// An absolute path, or a bare name for `PATH`.
    pub program: PathBuf,
    /// Salt's config folder, if not its usual one.
    pub config_dir: Option<PathBuf>,
}

/// Where Salt gets states and pillar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSource {
    Local,
    Master,
}

impl SaltFallback {
    pub(crate) fn read(options: &mut Options, dir: &Path) -> Result<Option<Self>, ConfigError> {
        let source = options.get("salt_call_fallback", source)?.flatten();
        let program = options.get("salt_call", |node| master::program(node, dir))?;
        let config_dir = options.get("salt_config_dir", read::string)?;
        Ok(source.map(|source| Self {
            source,
            program: program.unwrap_or_else(|| "salt-call".into()),
            config_dir: config_dir.map(|path| dir.join(path)),
        }))
    }
}

fn source(node: &Node) -> Reading<Option<StateSource>> {
    match read::text(node)?.trim().to_ascii_lowercase().as_str() {
        "local" => Ok(Some(StateSource::Local)),
        "master" => Ok(Some(StateSource::Master)),
        _ if read::boolean(node) == Ok(false) => Ok(None),
        _ => Err("expected where states and pillar come from: local or master; or False".into()),
    }
}
