//! Reads and checks config files.
//!
//! Files become YAML trees whose scalars are still text, the trees merge into one set of options,
//! and each config takes its options out by name and type. What is left over is warned about.

mod access;
mod acl;
mod api;
mod automation;
mod ca;
mod cluster;
mod daemon;
mod error;
mod fallback;
mod files;
mod fileserver;
mod git;
mod includes;
mod log_level;
mod master;
mod minion;
mod options;
mod read;
mod root_dir;
mod salt;
mod ssh;
mod states;
mod syndic;
mod unknown;
mod yaml;

pub use access::AccessConfig;
pub use api::{ApiConfig, ApiTls, Served};
pub use automation::AutomationConfig;
pub use ca::CaConfig;
pub use cluster::{ClusterConfig, ClusterSecret};
pub use daemon::{Daemon, LogFormat};
pub use error::ConfigError;
pub use fallback::{SaltFallback, StateSource};
pub use fileserver::{Backend, FileserverConfig};
pub use git::{GitRefs, GitRemote};
pub use log_level::{LogLevel, LogLevelError};
pub use master::{KeyPolicy, MasterConfig};
pub use minion::MinionConfig;
pub use ssh::{SshLogin, SshRoster};
pub use states::{PillarSource, Roots, StateConfig};
pub use syndic::SyndicConfig;

/// The config folder when none is named.
pub const DEFAULT_DIR: &str = "/etc/brine";

/// A config, and what its reader should be told about the files.
#[derive(Clone, Debug)]
pub struct Loaded<T> {
    pub config: T,
    pub warnings: Vec<String>,
}

/// The grains in one file, such as `DIR/grains`. A missing file has none.
pub fn read_grains(
    path: &std::path::Path,
) -> Result<brine_protocol::Map<String, brine_protocol::Value>, ConfigError> {
    Ok(yaml::to_map(&yaml::read_mapping(path, &mut Vec::new())?))
}
