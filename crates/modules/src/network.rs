//! The host's interfaces and routes, and what it can reach.

mod filter;
mod sockets;
mod subnets;

use std::net::IpAddr;
use std::time::Duration;

use brine_protocol::{Map, Value};
use serde_json::json;
use tokio::net::TcpStream;

use self::filter::{Filter, Interfaces};
use self::subnets::is_reserved;
use crate::function::{Module, functions};
use crate::interfaces::{Address, Interface, Subnet};
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "network",
    doc: "The host's interfaces and routes, and what it can reach.",
    functions: &[FUNCTIONS],
    added: &[filter::FUNCTIONS, sockets::FUNCTIONS, subnets::FUNCTIONS],
};

functions!(
    /// Returns each interface with `up`, `hwaddr`, and its addresses in `inet` and `inet6`.
    #[read_only]
    fn interfaces() -> Answer<Value> {
        let all = crate::interfaces::all()?;
        Ok(all
            .iter()
            .map(|(name, interface)| (name, describe(interface)))
            .collect())
    }

    /// Returns the IPv4 addresses of one interface, each with `address`, `netmask`, `broadcast`
    /// and `label`.
    #[read_only]
    fn interface(iface: String) -> Answer<Vec<Value>> {
        Ok(addresses(&named(&iface)?, true))
    }

    /// Returns the first IPv4 address of one interface, or an empty text.
    #[read_only]
    fn interface_ip(iface: String) -> Answer<String> {
        let first = named(&iface)?.ips().find(IpAddr::is_ipv4);
        Ok(first.map(|ip| ip.to_string()).unwrap_or_default())
    }

    /// Returns the hardware address of one interface.
    #[read_only]
    fn hw_addr(iface: String) -> Answer<String> {
        Ok(named(&iface)?.hwaddr)
    }

    /// Returns the IPv4 addresses, sorted. `interface` holds names or globs, as a list or with commas.
    /// `type` is `public` or `private`.
    #[read_only]
    fn ip_addrs(filter: Filter, r#type: Option<String>) -> Answer<Vec<String>> {
        match r#type.as_deref() {
            None => filter.ips(IpAddr::is_ipv4),
            Some("private") => filter.ips(|ip| ip.is_ipv4() && is_reserved(ip)),
            Some("public") => filter.ips(|ip| ip.is_ipv4() && !is_reserved(ip)),
            Some(_) => Err(invalid("type must be public or private")),
        }
    }

    /// The same as `network.ip_addrs`.
    #[read_only]
    fn ipaddrs(filter: Filter, r#type: Option<String>) -> Answer<Vec<String>> {
        ip_addrs(filter, r#type)
    }

    /// Returns the IPv6 addresses, sorted.
    #[read_only]
    fn ip_addrs6(filter: Filter) -> Answer<Vec<String>> {
        filter.ips(IpAddr::is_ipv6)
    }

    /// Returns the IPv4 subnets that the host is in, other than loopback.
    #[read_only]
    fn subnets(interfaces: Option<Interfaces>) -> Answer<Vec<String>> {
        let filter = Filter {
            interface: interfaces,
            ..Filter::default()
        };
        filter.networks(IpAddr::is_ipv4)
    }

    /// Returns whether the host has an address in a subnet, other than on loopback.
    #[read_only]
    fn in_subnet(cidr: Subnet) -> Answer<bool> {
        let filter = Filter {
            interface: None,
            include_loopback: false,
            cidr: Some(cidr),
        };
        Ok(!filter.subnets()?.is_empty())
    }

    /// Returns the routes, each with `addr_family`, `destination`, `netmask`, `gateway`, `flags` and
    /// `interface`. `family` is `inet` or `inet6`.
    fn routes(family: Option<String>) -> Answer<Vec<Value>> {
        list_routes(family.as_deref(), u32::MAX)
    }

    /// As `network.routes`, for the default routes.
    #[read_only]
    fn default_route(family: Option<String>) -> Answer<Vec<Value>> {
        list_routes(family.as_deref(), 0)
    }

    /// Returns the host's name.
    #[read_only]
    async fn get_hostname() -> Answer<String> {
        Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
    }

    /// Returns the `fqdn` grain.
    #[read_only]
    fn get_fqdn(job: Job) -> Answer<Option<Value>> {
        Ok(job.context.grains.current().get("fqdn").cloned())
    }

    /// Sends four pings, and returns what `ping` printed, or with `return_boolean` whether one was
    /// answered. `timeout` is the seconds to wait for each.
    async fn ping(
        job: Job,
        host: String,
        timeout: Option<u64>,
        return_boolean: bool,
    ) -> Answer<Reply> {
        let wait = timeout.map(|seconds| format!("-W{seconds}"));
        let ended = Tool::new(&job, "ping")?
            .args(wait)
            .args(["-c4", "--", &host])
            .run()
            .await?;
        Ok(if return_boolean {
            (ended.retcode == 0).into()
        } else {
            Reply::new(
                [ended.stdout, ended.stderr].join("\n").trim(),
                ended.retcode,
            )
        })
    }

    /// Opens a TCP connection and closes it again. Returns `result` and `comment`.
    async fn connect(
        host: String,
        port: u64,
        #[keyword]
        #[default("5")]
        timeout: Duration,
        #[keyword]
        #[default("tcp")]
        proto: String,
    ) -> Answer<Value> {
        if proto != "tcp" {
            return Err(invalid("proto must be tcp"));
        }
        let port = u16::try_from(port).map_err(|_| invalid("a port is at most 65535"))?;
        let connected =
            tokio::time::timeout(timeout, TcpStream::connect((host.as_str(), port))).await;
        let peer = connected
            .unwrap_or_else(|late| Err(late.into()))
            .and_then(|stream| stream.peer_addr());
        let comment = match &peer {
            Ok(peer) => format!(
                "Successfully connected to {host} ({}) on tcp port {port}",
                peer.ip()
            ),
            Err(error) => format!("Unable to connect to {host} on tcp port {port}: {error}"),
        };
        Ok(json!({"result": peer.is_ok(), "comment": comment}))
    }
);

fn named(name: &str) -> Answer<Interface> {
    let mut all = crate::interfaces::all()?;
    let names = Vec::from_iter(all.keys().cloned()).join(", ");
    Ok(all
        .remove(name)
        .ok_or_else(|| format!("there is no interface '{name}', only {names}"))?)
}

fn describe(interface: &Interface) -> Value {
    let mut described = Map::new();
    described.insert("up".into(), interface.is_up.into());
    described.insert("hwaddr".into(), interface.hwaddr.as_str().into());
    for (family, is_ipv4) in [("inet", true), ("inet6", false)] {
        let addresses = addresses(interface, is_ipv4);
        if !addresses.is_empty() {
            described.insert(family.into(), addresses.into());
        }
    }
    described.into()
}

fn addresses(interface: &Interface, is_ipv4: bool) -> Vec<Value> {
    let describe = |Address {
                        subnet,
                        broadcast,
                        label,
                    }: &Address| match subnet.ip {
        IpAddr::V4(ip) => {
            json!({"address": ip, "netmask": subnet.netmask(), "broadcast": broadcast, "label": label})
        }
        IpAddr::V6(ip) => {
            let scope = match ip {
                _ if ip.is_loopback() => "host",
                _ if ip.is_unicast_link_local() => "link",
                _ => "global",
            };
            json!({"address": ip, "prefixlen": subnet.prefix.to_string(), "scope": scope})
        }
    };
    let addresses = interface.addresses.iter();
    addresses
        .filter(|address| address.subnet.ip.is_ipv4() == is_ipv4)
        .map(describe)
        .collect()
}

fn list_routes(wanted: Option<&str>, longest_prefix: u32) -> Answer<Vec<Value>> {
    if !matches!(wanted, None | Some("inet" | "inet6")) {
        return Err(invalid("family must be inet or inet6"));
    }
    let mut listed = Vec::new();
    for route in crate::routes::all() {
        let subnet = Subnet {
            ip: route.destination,
            prefix: route.prefix,
        };
        let (family, destination, netmask) = match subnet.ip {
            IpAddr::V4(ip) => ("inet", ip.to_string(), subnet.netmask().to_string()),
            IpAddr::V6(_) => ("inet6", subnet.to_string(), String::new()),
        };
        if route.prefix <= longest_prefix && wanted.is_none_or(|wanted| wanted == family) {
            listed.push(json!({
                "addr_family": family, "destination": destination, "netmask": netmask,
                "gateway": route.gateway, "interface": route.interface,
                "flags": if route.gateway.is_unspecified() { "U" } else { "UG" },
            }));
        }
    }
    Ok(listed)
}
