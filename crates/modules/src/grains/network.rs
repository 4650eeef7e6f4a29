//! The host's names and addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use brine_protocol::Value;
use serde_json::json;

use super::core::Facts;
use crate::interfaces::{self, Interface};
use crate::routes;
use crate::text::{read, rows};

pub(super) fn add(facts: &mut Facts, node: &str) {
    let (fqdn, addresses) = identify(node, &read("/etc/hosts").unwrap_or_default());
    let (context, domain) = fqdn.split_once('.').unwrap_or((&fqdn, ""));
    facts.set("host", context);
    facts.set("domain", domain);
    facts.set("fqdn", fqdn.as_str());
    facts.set("fqdn_ip4", list(addresses.iter().copied(), IpAddr::is_ipv4));
    facts.set("fqdn_ip6", list(addresses.iter().copied(), IpAddr::is_ipv6));
    facts.set("dns", read("/etc/resolv.conf").as_deref().map(resolver));

    let defaults: Vec<_> = routes::all()
        .into_iter()
        .filter(|route| route.prefix == 0)
        .collect();
    facts.set("ip_gw", !defaults.is_empty());
    for (grain, is_ipv4) in [("ip4_gw", true), ("ip6_gw", false)] {
        facts.set(
            grain,
            match defaults
                .iter()
                .find(|route| route.gateway.is_ipv4() == is_ipv4)
            {
                Some(route) if !route.gateway.is_unspecified() => route.gateway.to_string().into(),
                route => Value::from(route.is_some()),
            },
        );
    }

    let Ok(interfaces) = interfaces::all() else {
        return;
    };
    let all: BTreeSet<_> = interfaces.values().flat_map(Interface::ips).collect();
    facts.set("ipv4", list(all.iter().copied(), IpAddr::is_ipv4));
    facts.set("ipv6", list(all.iter().copied(), IpAddr::is_ipv6));
    let each = |show: fn(&Interface) -> Value| -> Value {
        interfaces
            .iter()
            .map(|(name, interface)| (name, show(interface)))
            .collect()
    };
    facts.set(
        "ip_interfaces",
        each(|interface| list(interface.ips(), |_| true)),
    );
    facts.set(
        "ip4_interfaces",
        each(|interface| list(interface.ips(), IpAddr::is_ipv4)),
    );
    facts.set(
        "ip6_interfaces",
        each(|interface| list(interface.ips(), IpAddr::is_ipv6)),
    );
    facts.set(
        "hwaddr_interfaces",
        each(|interface| interface.hwaddr.as_str().into()),
    );
}

fn list(addresses: impl Iterator<Item = IpAddr>, wanted: fn(&IpAddr) -> bool) -> Value {
    addresses
        .filter(wanted)
        .map(|address| address.to_string())
        .collect()
}

/// The node's full name and its addresses, by the text of `/etc/hosts`.
fn identify(node: &str, hosts: &str) -> (String, Vec<IpAddr>) {
    let mut fqdn = node;
    let mut addresses = Vec::new();
    let is_full_name = |name: &&str| {
        name.strip_prefix(node)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    for line in hosts.lines().filter_map(|line| line.split('#').next()) {
        let mut words = line.split_whitespace();
        let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
        if words.clone().any(|name| name == node) {
            addresses.extend(address);
            if !fqdn.contains('.') {
                fqdn = words.find(is_full_name).unwrap_or(node);
            }
        }
    }
    (fqdn.to_owned(), addresses)
}

fn resolver(conf: &str) -> Value {
    let values = |name: &str| -> Vec<&str> {
        let lines = rows(conf).filter(|row| row.first() == Some(&name));
        let words = |row: Vec<_>| {
            row.into_iter()
                .skip(1)
                .take_while(|word: &&str| !word.starts_with(['#', ';']))
        };
        lines.flat_map(words).collect()
    };
    let servers = values("nameserver");
    let (ip6, ip4): (Vec<&str>, Vec<&str>) =
        servers.iter().partition(|server| server.contains(':'));
    json!({
        "nameservers": servers, "ip4_nameservers": ip4, "ip6_nameservers": ip6,
        "domain": values("domain").pop().unwrap_or(""), "search": values("search"),
        "options": values("options"), "sortlist": values("sortlist"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_full_name_comes_from_the_hosts_file() {
        let hosts = "127.0.0.1 localhost.localdomain db\n#10.0.0.9 web.old web\n10.0.0.1 web.example.com web # db";
        let address = IpAddr::from([10, 0, 0, 1]);
        let loopback = IpAddr::from([127, 0, 0, 1]);
        assert_eq!(
            identify("web", hosts),
            ("web.example.com".to_owned(), vec![address])
        );
        assert_eq!(identify("db", hosts), ("db".to_owned(), vec![loopback]));
        assert_eq!(identify("a.b", hosts), ("a.b".to_owned(), vec![]));
    }
}
