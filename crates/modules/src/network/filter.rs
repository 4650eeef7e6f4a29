//! Picks some of the host's addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use brine_protocol::Value;
use glob::Pattern;

use crate::arguments::{Parameter, parameters};
use crate::function::functions;
use crate::interfaces::Subnet;
use crate::reply::Answer;
use crate::signature::Reading;

parameters!(
    #[derive(Default)]
    pub(super) struct Filter {
        pub(super) interface: Option<Interfaces>,
        pub(super) include_loopback: bool,
        pub(super) cidr: Option<Subnet>,
    }
);

functions!(
    /// The same as `network.ip_addrs6`.
    fn ipaddrs6(filter: Filter) -> Answer<Vec<String>> {
        filter.ips(IpAddr::is_ipv6)
    }

    /// Returns the IPv6 subnets that the host is in, other than loopback.
    fn subnets6() -> Answer<Vec<String>> {
        Filter::default().networks(IpAddr::is_ipv6)
    }

    /// The same as `network.hw_addr`.
    fn hwaddr(iface: String) -> Answer<String> {
        super::hw_addr(iface)
    }
);

impl Filter {
    pub(super) fn subnets(&self) -> Answer<Vec<Subnet>> {
        let mut interfaces = crate::interfaces::all()?;
        if let Some(Interfaces(globs)) = &self.interface {
            interfaces.retain(|name, _| globs.iter().any(|glob| glob.matches(name)));
        }
        let addresses = interfaces
            .values()
            .flat_map(|interface| &interface.addresses);
        Ok(addresses
            .map(|address| address.subnet)
            .filter(|subnet| self.include_loopback || !subnet.ip.is_loopback())
            .filter(|subnet| self.cidr.is_none_or(|cidr| cidr.contains(subnet.ip)))
            .collect())
    }

    pub(super) fn ips(&self, wanted: impl Fn(&IpAddr) -> bool) -> Answer<Vec<String>> {
        let ips = self.subnets()?.into_iter().map(|subnet| subnet.ip);
        Ok(BTreeSet::from_iter(ips.filter(wanted))
            .iter()
            .map(IpAddr::to_string)
            .collect())
    }

    pub(super) fn networks(&self, wanted: fn(&IpAddr) -> bool) -> Answer<Vec<String>> {
        let subnets = self
            .subnets()?
            .into_iter()
            .filter(|subnet| wanted(&subnet.ip));
        Ok(Vec::from_iter(BTreeSet::from_iter(
            subnets.map(|subnet| subnet.to_string()),
        )))
    }
}

/// Globs for the names of interfaces.
pub(super) struct Interfaces(Vec<Pattern>);

impl Parameter for Interfaces {
    const EXPECTED: &'static str = "names or globs, as a list or with commas";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        let names = Vec::<String>::from_value(value)?.join(",");
        let globs = names.split(',').map(|name| Pattern::new(name.trim()).ok());
        globs.collect::<Option<_>>().map(Self)
    }
}
