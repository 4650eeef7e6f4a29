use std::path::PathBuf;

use brine_protocol::{Address, Fingerprint, MinionId};

use crate::error::ErrorAt;
use crate::options::Options;
use crate::root_dir::RootDir;
use crate::yaml::Node;
use crate::{ClusterConfig, ConfigError, read};

const MAX_MASTERS: usize = 64;

/// How a cluster hangs below another.
#[derive(Clone, Debug, PartialEq)]
pub struct SyndicConfig {
    /// The masters above. Never empty.
    pub masters: Vec<Address>,
    /// The name of this branch.
    pub id: MinionId,
    pub finger: Option<Fingerprint>,
    pub join_token: Option<brine_protocol::enrol::JoinToken>,
    /// Whether the tiers above may list and change this cluster's keys.
    pub manage_keys: bool,
    /// Whether the tier above gets this cluster's mine, and whether minions here read the mine there.
    pub shares_mine: bool,
    pub reads_mine: bool,
    pub log_file: PathBuf,
}

impl SyndicConfig {
    pub(crate) fn read(
        options: &mut Options,
        root: &RootDir,
        cluster: Option<&ClusterConfig>,
    ) -> Result<Option<Self>, ConfigError> {
        let port = options
            .get("syndic_master_port", read::port)?
            .unwrap_or(4506);
        let masters = options.get("syndic_master", |node| {
            read::addresses(node, port, MAX_MASTERS)
        })?;
        let name = |node: &Node| {
            read::text(node)?
                .parse::<MinionId>()
                .map_err(|error| error.to_string())
        };
        let id = options.get_verbatim("syndic_id", name)?;
        let finger = options.protection("syndic_finger", |node| {
            read::parsed(node, "32 pairs of hex digits, as `brine-key -F` prints")
        })?;
        let join_token = options.protection("syndic_join_token", read::join_token)?;
        let manage_keys = options.flag("syndic_manage_keys")?;
        let shares_mine = options.flag("syndic_share_mine")?;
        let reads_mine = options.flag("syndic_read_mine")?;
        let log_file = root.path(options, "syndic_log_file", "/var/log/brine/syndic")?;

        let Some((masters, location)) = masters
            .filter(|masters| !masters.is_empty())
            .zip(options.location("syndic_master"))
        else {
            return Ok(None);
        };
        let id = match id {
            Some(id) => id,
            None => default_name(cluster).parse().map_err(|error| {
                location.error(format_args!("this branch needs a syndic_id: {error}"))
            })?,
        };
        Ok(Some(Self {
            masters,
            id,
            finger,
            join_token,
            manage_keys,
            shares_mine,
            reads_mine,
            log_file,
        }))
    }
}

fn default_name(cluster: Option<&ClusterConfig>) -> String {
    let host = || {
        nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    cluster.map_or_else(host, |cluster| cluster.id.clone())
}
