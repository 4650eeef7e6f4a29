use std::os::unix::fs::PermissionsExt;
use std::{fmt, fs};

use brine_protocol::Address;
use zeroize::Zeroizing;

use crate::ConfigError;
use crate::error::ErrorAt;
use crate::options::Options;
use crate::read::{self, Reading};
use crate::yaml::Node;

const MAX_PEERS: usize = 32;
const MIN_SECRET_CHARS: usize = 16;
const MAKE_A_SECRET: &str = "make one with `openssl rand -hex 32`, and give it to every master";

/// How a master finds the other masters of its cluster, and proves that it belongs.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub id: String,
    /// May be empty, and may include this master.
    pub peers: Vec<Address>,
    pub secret: ClusterSecret,
    pub pool_port: u16,
    /// The host at which other masters and minions reach this one.
    pub address: Option<String>,
    /// Raft entries between log compactions.
    pub snapshot_every: u64,
}

impl ClusterConfig {
    pub(crate) fn read(options: &mut Options) -> Result<Option<Self>, ConfigError> {
        let pool_port = options
            .get("cluster_pool_port", read::port)?
            .unwrap_or(4520);
        let id = options.get("cluster_id", read::string)?;
        let peers = options.get("cluster_peers", |node| {
            read::addresses(node, pool_port, MAX_PEERS)
        })?;
        let secret = options.get("cluster_secret", ClusterSecret::read)?;
        let address = options.get("cluster_address", host)?;
        let snapshot_every =
            options.get("cluster_snapshot_entries", |node| read::at_least(node, 8))?;

        let set = [
            id.as_ref().and(options.location("cluster_id")),
            secret.as_ref().and(options.location("cluster_secret")),
            peers.as_ref().and(options.location("cluster_peers")),
        ];
        let Some(location) = set.into_iter().flatten().next() else {
            return Ok(None);
        };
        let id = id.ok_or_else(|| {
            location
                .error("a cluster also needs cluster_id: a name that is the same on every master")
        })?;
        let secret = secret.ok_or_else(|| {
            location.error(format_args!(
                "a cluster also needs cluster_secret; {MAKE_A_SECRET}"
            ))
        })?;
        warn_if_exposed(options);
        Ok(Some(Self {
            id,
            peers: peers.unwrap_or_default(),
            secret,
            pool_port,
            address,
            snapshot_every: snapshot_every.unwrap_or(10_000),
        }))
    }
}

fn host(node: &Node) -> Reading<String> {
    // Port 0 stands for "none was written", as no address can name it.
    match Address::parse(read::text(node)?.trim(), 0) {
        Ok(Address { host, port: 0 }) => Ok(host),
        _ => Err("expected a host's name or IP address, without a port".into()),
    }
}

fn warn_if_exposed(options: &mut Options) {
    let file = options
        .location("cluster_secret")
        .and_then(|location| fs::metadata(&location.path).ok());
    if file.is_some_and(|file| file.permissions().mode() & 0o004 != 0) {
        options.warn(
            "cluster_secret",
            "every user can read this file; run `chmod o-r` on it",
        );
    }
}

/// The password that a cluster's masters share.
#[derive(Clone)]
pub struct ClusterSecret(Zeroizing<String>);

impl ClusterSecret {
    fn read(node: &Node) -> Reading<Self> {
        let secret = read::text(node)?;
        if secret.chars().count() < MIN_SECRET_CHARS {
            return Err(format!(
                "expected at least {MIN_SECRET_CHARS} characters; {MAKE_A_SECRET}"
            ));
        }
        if secret.starts_with("PASTE-") {
            return Err(format!("this is the manual's placeholder; {MAKE_A_SECRET}"));
        }
        Ok(Self(Zeroizing::new(secret.to_owned())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterSecret(..)")
    }
}
