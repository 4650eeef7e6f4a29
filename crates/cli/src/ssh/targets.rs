//! Which hosts of the roster a target means.

use std::net::IpAddr;

use brine_client::Error;
use brine_config::{SshLogin, SshRoster};
use brine_jobs::Matcher;
use brine_protocol::Matched;
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{Map, Target, Value};
use serde_json::json;

pub(super) fn resolve(roster: &SshRoster, target: &Target) -> Result<Matched, Error> {
    let matcher =
        Matcher::new(target, &roster.nodegroups).map_err(|error| Error::BadTarget(error.into()))?;
    let listings = roster.hosts.iter().map(|(id, login)| {
        let grains = matcher
            .needs_grains()
            .then(|| Grains::new(&known_grains(login)));
        (
            id.clone().into(),
            Listing::Minion {
                notes: Default::default(),
                since: 0,
                grains,
            },
        )
    });
    Ok(matcher.resolve(&listings.collect::<Vec<_>>()))
}

/// The minion's config that the roster gives.
pub(super) fn minion_options(login: &SshLogin) -> Map<String, Value> {
    let mut options = login.minion_opts.clone().unwrap_or_default();
    if let Some(more) = login.grains.clone() {
        match options.get_mut("grains") {
            Some(Value::Object(grains)) => grains.extend(more),
            _ => drop(options.insert("grains".into(), more.into())),
        }
    }
    options
}

/// The grains that the roster gives. A target is matched against only these, as no host is asked.
fn known_grains(login: &SshLogin) -> Map<String, Value> {
    let mut grains = match minion_options(login).shift_remove("grains") {
        Some(Value::Object(grains)) => grains,
        _ => Map::new(),
    };
    let host = login
        .host
        .as_deref()
        .and_then(|host| host.rsplit('@').next());
    if let Some(address) = host.and_then(|host| host.parse::<IpAddr>().ok()) {
        let name = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        grains.entry(name).or_insert(json!([address]));
    }
    grains
}
