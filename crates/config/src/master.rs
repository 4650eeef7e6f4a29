use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::AutomationConfig;
use crate::error::ErrorAt;
use crate::includes::Skips;
use crate::options::Options;
use crate::read::{self, Reading, Unit};
use crate::root_dir::RootDir;
use crate::salt::Role;
use crate::yaml::{Content, Node};
use crate::{
    AccessConfig, ApiConfig, CaConfig, ClusterConfig, ConfigError, Daemon, FileserverConfig,
    Loaded, SyndicConfig, files,
};

const DAY: Duration = Duration::from_hours(24);

/// The options of a master, and of the programs that talk to it.
#[derive(Clone, Debug)]
pub struct MasterConfig {
    pub daemon: Daemon,
    pub interface: IpAddr,
    pub publish_port: u16,
    pub ret_port: u16,
    /// Holds the ledger, which must not live in a cache.
    pub data_dir: PathBuf,
    pub sock_dir: PathBuf,
    pub timeout: Duration,
    /// The time between scheduled rotations of the AES key; `None` for never.
    pub publish_session: Option<Duration>,
    /// [`Duration::MAX`] for ever.
    pub keep_jobs: Duration,
    pub job_history_bytes: u64,
    pub keep_audit: Duration,
    pub heartbeat_interval: Duration,
    /// The program to run, if not the usual one: an absolute path, or a bare name for `PATH`.
    pub nats_server: Option<PathBuf>,
    pub policy: KeyPolicy,
    pub access: AccessConfig,
    pub api: ApiConfig,
    pub ca: CaConfig,
    pub fileserver: FileserverConfig,
    pub automation: AutomationConfig,
    pub cluster: Option<ClusterConfig>,
    /// Whether branches may attach below this cluster.
    pub order_masters: bool,
    pub syndic: Option<SyndicConfig>,
    /// Each one's compound expression, as words.
    pub nodegroups: BTreeMap<String, Vec<String>>,
    /// Where metrics and health are served, if anywhere.
    pub metrics_port: Option<u16>,
}

/// Which new keys are accepted or rejected without an operator.
#[derive(Clone, Debug)]
pub struct KeyPolicy {
    pub auto_accept: bool,
    pub open_mode: bool,
    pub autosign_file: Option<PathBuf>,
    pub autoreject_file: Option<PathBuf>,
    /// As `autosign_file`, for certificates.
    pub ca_autosign_file: Option<PathBuf>,
    pub ca_autosign_program: Option<PathBuf>,
    /// How long a file in `minions_autosign` counts; `None` for ever.
    pub autosign_timeout: Option<Duration>,
    pub permissive_pki_access: bool,
}

impl MasterConfig {
    /// Reads `dir/master` and the files that it includes.
    pub fn load(dir: &Path) -> Result<Loaded<Self>, ConfigError> {
        Self::load_skipping(dir, Skips::Missing)
    }

    /// As [`Self::load`], for a master that runs. A missing include is an error, since a restriction
    /// that it held would be lifted.
    pub fn reload(dir: &Path) -> Result<Loaded<Self>, ConfigError> {
        Self::load_skipping(dir, Skips::Nothing)
    }

    fn load_skipping(dir: &Path, skips: Skips) -> Result<Loaded<Self>, ConfigError> {
        let dir = files::config_dir(dir)?;
        let mut options = Options::load_skipping(&dir, Role::Master, skips)?;
        let config = Self::read(&mut options, &dir)?;
        crate::ssh::pass_over(&mut options)?;
        config.check_ports(&options)?;
        options.check_protections(Role::Master, false)?;
        Ok(options.finish(config))
    }

    /// What a command needs to reach the master. Files that its user may not read, such as the one
    /// with `cluster_secret`, are passed over.
    pub fn load_for_command(dir: &Path) -> Result<Self, ConfigError> {
        match Self::load(dir) {
            Err(error) if error.is_forbidden() => {
                let dir = files::config_dir(dir)?;
                let mut options = Options::load_readable(&dir, Role::Master)?;
                Self::read(&mut options, &dir)
            }
            loaded => loaded.map(|loaded| loaded.config),
        }
    }

    /// Made by a master that stops in good order, so that commands wait for its restart.
    pub fn stopping_marker(&self) -> PathBuf {
        self.sock_dir.join("stopping")
    }

    /// The folders of which no file is served to minions.
    pub fn private_folders(&self, config_dir: &Path) -> Vec<PathBuf> {
        [
            &self.daemon.pki_dir,
            &self.daemon.cachedir,
            &self.data_dir,
            config_dir,
        ]
        .map(Path::to_owned)
        .into()
    }

    /// Where the syndic keeps the addresses of the masters above.
    pub fn upper_masters_file(&self) -> PathBuf {
        self.daemon.cachedir.join("upper-masters")
    }

    pub fn operator_socket(&self) -> PathBuf {
        self.sock_dir.join("operator.sock")
    }

    fn read(options: &mut Options, dir: &Path) -> Result<Self, ConfigError> {
        let root = RootDir::read(options, dir)?;
        let timeout = options.get("timeout", |node| read::seconds(node, 0.1..=86_400.0))?;
        let session = options.get("publish_session", |node| {
            read::time_limit(node, Unit::Seconds, 1.0)
        })?;
        let keep_jobs = options.get("keep_jobs_seconds", |node| {
            read::time_limit(node, Unit::Seconds, 60.0)
        })?;
        let keep_jobs = keep_jobs.or(options.get("keep_jobs", |node| {
            read::time_limit(node, Unit::Hours, 0.02)
        })?);
        let history = options.get("job_history_bytes", |node| read::at_least(node, 64 << 20))?;
        let heartbeat = options.get("heartbeat_interval", |node| {
            read::seconds(node, 0.1..=300.0)
        })?;
        let cluster = ClusterConfig::read(options)?;
        let interface = options
            .get("interface", ip)?
            .unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        Ok(Self {
            daemon: Daemon::read(options, &root, "master")?,
            interface,
            publish_port: options.get("publish_port", read::port)?.unwrap_or(4505),
            ret_port: options.get("ret_port", read::port)?.unwrap_or(4506),
            data_dir: root.path(options, "data_dir", "/var/lib/brine/master")?,
            sock_dir: root.path(options, "sock_dir", "/var/run/brine/master")?,
            timeout: timeout.unwrap_or(Duration::from_secs(5)),
            publish_session: session.unwrap_or(Some(DAY)),
            keep_jobs: keep_jobs.map_or(DAY, |limit| limit.unwrap_or(Duration::MAX)),
            job_history_bytes: history.unwrap_or(4 << 30),
            keep_audit: options
                .get("keep_audit", |node| read::span(node, DAY))?
                .unwrap_or(400 * DAY),
            heartbeat_interval: heartbeat.unwrap_or(Duration::from_secs(5)),
            nats_server: options.get("nats_server", |node| program(node, dir))?,
            policy: KeyPolicy::read(options, &root, dir)?,
            access: AccessConfig::read(options, dir)?,
            api: ApiConfig::read(options, &root, dir, interface)?,
            ca: CaConfig::read(options)?,
            fileserver: FileserverConfig::read(options, &root, dir),
            automation: AutomationConfig::read(options),
            order_masters: options.flag("order_masters")?,
            syndic: SyndicConfig::read(options, &root, cluster.as_ref())?,
            nodegroups: options.get("nodegroups", nodegroups)?.unwrap_or_default(),
            metrics_port: options.get("metrics_port", read::port)?,
            cluster,
        })
    }

    fn check_ports(&self, options: &Options) -> Result<(), ConfigError> {
        let mut ports = vec![
            ("publish_port", self.publish_port),
            ("ret_port", self.ret_port),
        ];
        ports.extend(
            self.cluster
                .as_ref()
                .map(|cluster| ("cluster_pool_port", cluster.pool_port)),
        );
        ports.extend(self.metrics_port.map(|port| ("metrics_port", port)));
        ports.extend(self.ca.port.map(|port| ("ca_port", port)));
        for (name, port) in &ports {
            let clash = ports
                .iter()
                .find(|other| other.0 != *name && other.1 == *port);
            // The defaults differ, so at least one of the two was set.
            if let (Some((other, _)), Some(location)) = (clash, options.location(name)) {
                return Err(location.error(format_args!(
                    "{name} and {other} are both {port}; they must differ"
                )));
            }
        }
        Ok(())
    }
}

impl KeyPolicy {
    fn read(options: &mut Options, root: &RootDir, dir: &Path) -> Result<Self, ConfigError> {
        // Salt looks only under root_dir. Brine also takes a file that exists at the path as
        // written, so that a list of minions to reject is never missed.
        let list = |node: &Node| {
            let path = read::text(node)?;
            let moved = root.resolve(path);
            let as_written = dir.join(path);
            Ok(if !moved.exists() && as_written.exists() {
                as_written
            } else {
                moved
            })
        };
        let timeout = options.get("autosign_timeout", |node| {
            read::time_limit(node, Unit::Minutes, 0.01)
        })?;
        Ok(Self {
            auto_accept: options.flag("auto_accept")?,
            open_mode: options.flag("open_mode")?,
            autosign_file: options.get("autosign_file", list)?,
            autoreject_file: options.protection("autoreject_file", list)?,
            ca_autosign_file: options.get("ca_autosign_file", list)?,
            ca_autosign_program: options.get("ca_autosign_program", |node| {
                Ok(dir.join(read::text(node)?))
            })?,
            autosign_timeout: timeout.unwrap_or(Some(Duration::from_mins(120))),
            permissive_pki_access: options.flag("permissive_pki_access")?,
        })
    }
}

pub(crate) fn ip(node: &Node) -> Reading<IpAddr> {
    let bare = read::text(node)?.trim_matches([' ', '[', ']']);
    bare.parse()
        .map_err(|_| "expected an IP address, such as 0.0.0.0 or '::'".into())
}

pub(crate) fn program(node: &Node, dir: &Path) -> Reading<PathBuf> {
    let program = read::text(node)?;
    Ok(if program.contains('/') {
        dir.join(program)
    } else {
        program.into()
    })
}

pub(crate) fn nodegroups(node: &Node) -> Reading<BTreeMap<String, Vec<String>>> {
    let Content::Mapping(groups) = &node.content else {
        return Err("expected indented `name: expression` lines".into());
    };
    let words = |node: &Node| match &node.content {
        Content::List(words) => words.iter().map(read::string).collect(),
        Content::Scalar(text) => Ok(text.text().split_whitespace().map(str::to_owned).collect()),
        Content::Mapping(_) => Err("expected an expression or a list".to_owned()),
    };
    groups
        .iter()
        .map(|(name, node)| {
            Ok((
                name.clone(),
                words(node).map_err(|cause| format!("{name:?}: {cause}"))?,
            ))
        })
        .collect()
}
