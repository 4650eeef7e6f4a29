use std::net::IpAddr;
use std::time::Duration;

use brine_protocol::ca::{Certname, parse_ttl};

use crate::options::Options;
use crate::read::{self, Reading};
use crate::yaml::Node;
use crate::{ConfigError, acl};

const FIVE_YEARS: Duration = Duration::from_hours(24 * 365 * 5);
const SHORTEST_CRL_TTL: Duration = Duration::from_secs(4);

/// The certificate authority for Puppet agents.
#[derive(Clone, Debug)]
pub struct CaConfig {
    pub port: Option<u16>,
    /// Further names and addresses for this master's own certificate.
    pub dns_alt_names: Vec<String>,
    pub ttl: Duration,
    pub crl_ttl: Duration,
    /// Whether agents may renew their certificates.
    pub renews: bool,
    /// Whether the status routes sign alternative names without being told to.
    pub allows_alt_names: bool,
    /// Who may call the status routes.
    pub status_allow: Vec<Certname>,
}

impl CaConfig {
    pub(crate) fn read(options: &mut Options) -> Result<Self, ConfigError> {
        let ttl = |node: &Node| parse_ttl(read::text(node)?).map_err(str::to_owned);
        let crl_ttl = options.get("ca_crl_ttl", |node| match ttl(node)? {
            short if short < SHORTEST_CRL_TTL => Err("expected at least 4s".into()),
            long_enough => Ok(long_enough),
        })?;
        let certname = |word: &str| {
            word.parse()
                .map_err(|_| "expected certnames, in lower case".into())
        };
        Ok(Self {
            port: options.get("ca_port", read::port)?,
            dns_alt_names: options
                .get("dns_alt_names", |node| words(node, host))?
                .unwrap_or_default(),
            ttl: options.get("ca_ttl", ttl)?.unwrap_or(FIVE_YEARS),
            crl_ttl: crl_ttl.unwrap_or(FIVE_YEARS),
            renews: options
                .get("ca_allow_renewal", read::boolean)?
                .unwrap_or(true),
            allows_alt_names: options.flag("ca_allow_alt_names")?,
            status_allow: options
                .get("ca_status_allow", |node| words(node, certname))?
                .unwrap_or_default(),
        })
    }
}

/// A list, or as in puppet.conf one line with commas.
fn words<T>(node: &Node, read: impl Fn(&str) -> Reading<T>) -> Reading<Vec<T>> {
    let lines = acl::items(node).iter().map(read::text);
    let lines = lines.collect::<Reading<Vec<_>>>()?;
    let words = lines.iter().flat_map(|line| line.split(',')).map(str::trim);
    words.filter(|word| !word.is_empty()).map(read).collect()
}

fn host(word: &str) -> Reading<String> {
    let bare = word.trim_start_matches("DNS:").trim_start_matches("IP:");
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let is_name = (1..=255).contains(&bare.len()) && bare.chars().all(is_allowed);
    (is_name || bare.parse::<IpAddr>().is_ok())
        .then(|| bare.to_ascii_lowercase())
        .ok_or("expected hosts' names and IP addresses, without wildcards or ports".into())
}
