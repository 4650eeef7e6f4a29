use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::enrol::JoinToken;
use brine_protocol::session::MAX_OPEN_JOBS;
use brine_protocol::{Address, Fingerprint, MAX_RETURN_BYTES, Map, MinionId, MinionKey, Value};
use brine_yaml::Location;

use crate::error::ErrorAt;
use crate::options::Options;
use crate::read::{self, Reading};
use crate::root_dir::RootDir;
use crate::salt::Role;
use crate::yaml::{self, Content, Node};
use crate::{ConfigError, Daemon, Loaded, MasterConfig, SaltFallback, StateConfig, files};

const MAX_MASTERS: usize = 64;
const DEFAULT_JOBS: usize = 256;
const USUAL_RETURN_BYTES: usize = 256 << 20;

/// The options of a minion.
#[derive(Clone, Debug)]
pub struct MinionConfig {
    pub daemon: Daemon,
    pub id: MinionId,
    /// Never empty.
    pub masters: Vec<Address>,
    /// Replaces the port that a master announces for its bus.
    pub publish_port: Option<u16>,
    pub master_finger: Option<Fingerprint>,
    pub join_token: Option<JoinToken>,
    pub join_token_file: Option<PathBuf>,
    /// The age at which the minion replaces its own key.
    pub key_max_age: Option<Duration>,
    pub open_mode: bool,
    pub rejected_retry: bool,
    /// The longest pause between attempts to log in.
    pub acceptance_wait_time: Duration,
    pub keysize: usize,
    /// A private key that is another program's, such as Salt's. It is only ever read.
    pub key_file: Option<PathBuf>,
    pub salt_fallback: Option<SaltFallback>,
    /// The most jobs that run at once.
    pub process_count_max: usize,
    /// Holds the job journal.
    pub state_dir: PathBuf,
    /// The static grains.
    pub grains: Map<String, Value>,
    /// The folder that this was read from.
    pub config_dir: PathBuf,
    /// Holds the user's own functions.
    pub functions_dir: PathBuf,
    /// The most that one result may take.
    pub max_return_bytes: usize,
    pub states: Arc<StateConfig>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Daemon,
    Local,
}

impl MinionConfig {
    /// Reads `dir/minion`, the files that it includes, `dir/grains` and `dir/minion_id`.
    pub fn load(dir: &Path) -> Result<Loaded<Self>, ConfigError> {
        Self::load_for(dir, Use::Daemon)
    }

    /// As [`Self::load`], for a program that will reach no master.
    pub fn load_local(dir: &Path) -> Result<Loaded<Self>, ConfigError> {
        Self::load_for(dir, Use::Local)
    }

    /// For the templates of one minion's pillar, which a master renders with its own options.
    pub fn on_master(master: &MasterConfig, dir: &Path, id: MinionId) -> Self {
        Self {
            daemon: master.daemon.clone(),
            id,
            masters: vec![Address {
                host: "localhost".to_owned(),
                port: master.ret_port,
            }],
            publish_port: None,
            master_finger: None,
            join_token: None,
            join_token_file: None,
            key_max_age: None,
            open_mode: false,
            rejected_retry: false,
            acceptance_wait_time: Duration::ZERO,
            keysize: *MinionKey::BITS.start(),
            key_file: None,
            salt_fallback: None,
            process_count_max: DEFAULT_JOBS,
            state_dir: master.data_dir.clone(),
            grains: Map::new(),
            config_dir: dir.to_owned(),
            functions_dir: dir.join("functions"),
            max_return_bytes: USUAL_RETURN_BYTES,
            states: master.fileserver.states.clone(),
        }
    }

    fn load_for(dir: &Path, purpose: Use) -> Result<Loaded<Self>, ConfigError> {
        let dir = files::config_dir(dir)?;
        let mut options = Options::load(&dir, Role::Minion)?;
        options.get("master_type", |node| master_type(node, purpose))?;
        let config = Self::read(&mut options, &dir)?;
        let knows_cluster = (config.master_finger.is_some()
            || config.join_token.is_some()
            || config.join_token_file.is_some())
            && !config.open_mode;
        if config.key_file.is_some() && !knows_cluster {
            options.warn(
                "key_file",
                "without `master_finger`, the first cluster that answers is trusted",
            );
        }
        options.check_protections(Role::Minion, knows_cluster || purpose == Use::Local)?;
        Ok(options.finish(config))
    }

    fn read(options: &mut Options, dir: &Path) -> Result<Self, ConfigError> {
        let root = RootDir::read(options, dir)?;
        let finger = options.protection("master_finger", |node| {
            read::parsed(node, "32 pairs of hex digits, as `brine-key -F` prints")
        })?;
        let wait = options.get("acceptance_wait_time", |node| {
            read::seconds(node, 0.1..=3600.0)
        })?;
        let keysize = options.get("keysize", |node| read::integer(node, MinionKey::BITS))?;
        Ok(Self {
            daemon: Daemon::read(options, &root, "minion")?,
            id: id(options, dir)?,
            masters: masters(options)?,
            publish_port: options.get("publish_port", read::port)?,
            master_finger: finger,
            join_token: options.protection("join_token", read::join_token)?,
            join_token_file: options
                .protection("join_token_file", read::string)?
                .map(|path| dir.join(path)),
            key_max_age: options.get("key_max_age", |node| {
                read::span(node, Duration::from_secs(2))
            })?,
            open_mode: options.flag("open_mode")?,
            rejected_retry: options.flag("rejected_retry")?,
            acceptance_wait_time: wait.unwrap_or(Duration::from_secs(10)),
            keysize: keysize.unwrap_or(2048),
            key_file: options
                .get("key_file", read::string)?
                .map(|path| dir.join(path)),
            salt_fallback: SaltFallback::read(options, dir)?,
            process_count_max: options
                .get("process_count_max", jobs)?
                .unwrap_or(DEFAULT_JOBS),
            state_dir: root.path(options, "state_dir", "/var/lib/brine/minion")?,
            grains: grains(options, dir)?,
            config_dir: dir.to_owned(),
            functions_dir: dir.join(
                options
                    .get("functions_dir", read::string)?
                    .as_deref()
                    .unwrap_or("functions"),
            ),
            max_return_bytes: options
                .get("max_return_bytes", |node| {
                    read::integer(node, 64 << 10..=MAX_RETURN_BYTES)
                })?
                .unwrap_or(MAX_RETURN_BYTES.min(USUAL_RETURN_BYTES)),
            states: Arc::new(StateConfig::read(options, &root, dir)),
        })
    }
}

fn id(options: &mut Options, dir: &Path) -> Result<MinionId, ConfigError> {
    let use_file = options
        .get("minion_id_caching", read::boolean)?
        .unwrap_or(true);
    let parse = |node: &Node| {
        read::text(node)?
            .parse::<MinionId>()
            .map_err(|error| error.to_string())
    };
    if let Some(id) = options.get_verbatim("id", parse)? {
        return Ok(id);
    }
    if use_file && let Some(id) = id_in_file(&dir.join("minion_id"))? {
        return Ok(id);
    }
    let unusable = |cause| ConfigError::HostName {
        path: dir.join("minion"),
        cause,
    };
    let name = nix::unistd::gethostname().map_err(|error| unusable(error.to_string()))?;
    name.to_string_lossy()
        .parse::<MinionId>()
        .map_err(|error| unusable(error.to_string()))
}

fn id_in_file(path: &Path) -> Result<Option<MinionId>, ConfigError> {
    match files::text(path)?.lines().next().map(str::trim) {
        // A machine image that was saved before it had a name leaves `localhost` behind.
        None | Some("" | "localhost") => Ok(None),
        Some(id) => id
            .parse()
            .map(Some)
            .map_err(|error| Location::new(path, 1).error(error)),
    }
}

/// Refuses a `master_type` under which `master` does not hold the addresses to trust.
fn master_type(node: &Node, purpose: Use) -> Reading<()> {
    match read::text(node)?.trim() {
        _ if purpose == Use::Local => Ok(()),
        "str" | "failover" | "distributed" => Ok(()),
        "disable" => {
            Err("a minion without a master needs no daemon; use `brine-call --local`".into())
        }
        _ => Err("expected str, failover or distributed, with addresses in `master`".into()),
    }
}

fn masters(options: &mut Options) -> Result<Vec<Address>, ConfigError> {
    let port = options.get("master_port", read::port)?.unwrap_or(4506);
    let masters = options.get("master", |node| {
        match read::addresses(node, port, MAX_MASTERS)? {
            masters if masters.is_empty() => {
                Err("the list is empty; name at least one master".into())
            }
            masters => Ok(masters),
        }
    })?;
    Ok(masters.unwrap_or_else(|| {
        vec![Address {
            host: "salt".to_owned(),
            port,
        }]
    }))
}

fn jobs(node: &Node) -> Reading<usize> {
    // Salt's words for no limit.
    match read::text(node)?.trim() {
        "-1" | "0" => Ok(DEFAULT_JOBS),
        _ => read::integer(node, 1..=MAX_OPEN_JOBS),
    }
}

/// As in Salt, a grain of the option replaces the whole grain of that name in the file.
fn grains(options: &mut Options, dir: &Path) -> Result<Map<String, Value>, ConfigError> {
    let mut grains = yaml::to_map(&yaml::read_mapping(
        &dir.join("grains"),
        &mut options.warnings,
    )?);
    let configured = options.get("grains", |node| match &node.content {
        Content::Mapping(mapping) => Ok(yaml::to_map(mapping)),
        _ => Err("expected indented `name: value` lines, with a space after each colon".into()),
    })?;
    grains.extend(configured.unwrap_or_default());
    Ok(grains)
}
