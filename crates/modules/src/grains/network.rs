//! The addresses of the host's interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use brine_protocol::Value;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;

use super::Grains;

pub(super) fn add(grains: &mut Grains) {
    let Ok(entries) = getifaddrs() else { return };
    let mut interfaces = BTreeMap::<String, Vec<IpAddr>>::new();
    for entry in entries {
        interfaces
            .entry(entry.interface_name)
            .or_default()
            .extend(entry.address.and_then(ip));
    }

    let all: BTreeSet<_> = interfaces.values().flatten().collect();
    grains.set("ipv4", list(all.iter().copied(), IpAddr::is_ipv4));
    grains.set("ipv6", list(all.iter().copied(), IpAddr::is_ipv6));

    let by_interface = |wanted: fn(&IpAddr) -> bool| -> Value {
        interfaces
            .iter()
            .map(|(name, addresses)| (name, list(addresses.iter(), wanted)))
            .collect()
    };
    grains.set("ip_interfaces", by_interface(|_| true));
    grains.set("ip4_interfaces", by_interface(IpAddr::is_ipv4));
    grains.set("ip6_interfaces", by_interface(IpAddr::is_ipv6));
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

fn list<'a>(addresses: impl Iterator<Item = &'a IpAddr>, wanted: fn(&IpAddr) -> bool) -> Value {
    addresses
        .filter(|address| wanted(address))
        .map(IpAddr::to_string)
        .collect()
}
