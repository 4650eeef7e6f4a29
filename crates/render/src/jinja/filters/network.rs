//! Salt's filters for IP addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, table};
use crate::{Data, items, list};

/// The most addresses that `network_hosts` lists.
const MAX_HOSTS: usize = 1 << 16;

table!(
    fn is_ip(ip, options) {
        Ok(select(&ip, &options, |_| true)?.is_true())
    }

    fn is_ipv4(ip, options) {
        Ok(select(&ip, &options, IpAddr::is_ipv4)?.is_true())
    }

    fn is_ipv6(ip, options) {
        Ok(select(&ip, &options, IpAddr::is_ipv6)?.is_true())
    }

    fn ipaddr(value, options) {
        select(&value, &options, |_| true)
    }

    fn ipv4(value, options) {
        select(&value, &options, IpAddr::is_ipv4)
    }

    fn ipv6(value, options) {
        select(&value, &options, IpAddr::is_ipv6)
    }

    fn ip_host(value) {
        Ok(each(&value, |one| Some(parse(one)?.to_string().into())))
    }

    /// Puts IPv6 addresses in brackets.
    fn ipwrap(data) {
        Ok(each(&data, |one| {
            let is_v6 = parse(one).is_some_and(|net| net.addr().is_ipv6());
            let text = one.to_string();
            let (address, prefix) = text.split_at(text.find('/').unwrap_or(text.len()));
            Some(if is_v6 { format!("[{address}]{prefix}").into() } else { one.clone() })
        }))
    }

    fn network_size(value) {
        Ok(each(&value, |one| {
            let net = parse(one)?;
            1_u128.checked_shl((net.max_prefix_len() - net.prefix_len()).into()).map(Data::from)
        }))
    }

    fn network_hosts(value) {
        let net = parse(&value).ok_or_else(|| refuse("expected a network"))?;
        let hosts = net.hosts().skip((net.addr().is_ipv6() && net.prefix_len() < 127).into());
        let hosts: Vec<_> = hosts.take(MAX_HOSTS + 1).map(|host| host.to_string()).collect();
        match hosts.len() {
            0..=MAX_HOSTS => Ok(list(hosts)),
            _ => Err(refuse(format_args!("the network has over {MAX_HOSTS} hosts"))),
        }
    }

    fn filter_by_networks(values, networks) {
        let Some(networks) = networks.given() else {
            return Ok(values);
        };
        let networks: Vec<_> = networks.each()?.iter().filter_map(parse).collect();
        let within = |addresses: &Data| each(addresses, |one| {
            let address = parse(one)?.addr();
            networks.iter().any(|net| net.contains(&address)).then(|| one.clone())
        });
        Ok(match values.mapping() {
            Ok(mapping) => crate::dict(mapping.entries().into_iter().map(|(name, some)| (name, within(&some)))),
            Err(_) => within(&values),
        })
    }
);

fn parse(value: &Data) -> Option<IpNet> {
    let text = value.as_str()?;
    let address = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(address)
}

/// Maps one value, or each of a list. What maps to nothing is `None`, or is left out of the list.
fn each(value: &Data, map: impl Fn(&Data) -> Option<Data>) -> Data {
    match items(value) {
        Some(items) => list(items.iter().filter_map(map)),
        None => map(value).into(),
    }
}

/// The addresses that are of the family and have all the `options`, each in its shortest form.
fn select(value: &Data, options: &Data, is_of_family: fn(&IpAddr) -> bool) -> Evaluated {
    let options = match items(options) {
        Some(options) => Vec::from_iter(options.iter().map(Data::to_string)).join(","),
        None => options.text_or(""),
    };
    let options: Vec<_> = options
        .split(',')
        .map(str::trim)
        .filter(|one| !one.is_empty())
        .collect();
    for option in &options {
        let unknown = || refuse(format_args!("unknown option `{option}`"));
        has(IpAddr::from([0; 4]), option).ok_or_else(unknown)?;
    }
    Ok(each(value.defined()?, |one| {
        let (net, has_prefix) = (parse(one)?, one.as_str()?.contains('/'));
        let is_wanted = is_of_family(&net.addr())
            && options
                .iter()
                .all(|option| has(net.addr(), option) == Some(true));
        let shown = if has_prefix {
            net.to_string()
        } else {
            net.addr().to_string()
        };
        is_wanted.then(|| shown.into())
    }))
}

fn has(address: IpAddr, option: &str) -> Option<bool> {
    let (is_link_local, is_set_aside) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.is_private() || v4.is_documentation()),
        IpAddr::V6(v6) => (
            v6.is_unicast_link_local(),
            v6.is_unique_local() || v6.segments()[..2] == [0x2001, 0xdb8],
        ),
    };
    let is_private =
        is_link_local || is_set_aside || address.is_loopback() || address.is_unspecified();
    Some(match option {
        "global" | "public" => !is_private,
        "private" => is_private,
        "link-local" | "link_local" | "ll" => is_link_local,
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        "unspecified" => address.is_unspecified(),
        _ => return None,
    })
}
