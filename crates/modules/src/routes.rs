//! The host's routes, from `/proc`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::libc::{RTF_REJECT, RTF_UP};

use crate::text::{read, rows};

#[derive(Debug, PartialEq)]
pub(crate) struct Route {
    pub(crate) destination: IpAddr,
    pub(crate) prefix: u32,
    /// Unspecified if the destination is on the link.
    pub(crate) gateway: IpAddr,
    pub(crate) interface: String,
}

pub(crate) fn all() -> Vec<Route> {
    let [v4, v6] =
        ["/proc/net/route", "/proc/net/ipv6_route"].map(|path| read(path).unwrap_or_default());
    let v4 = rows(&v4).filter_map(|row| ipv4(&row));
    v4.chain(rows(&v6).filter_map(|row| ipv6(&row))).collect()
}

fn is_usable(flags: &str) -> bool {
    let up = u32::from(RTF_UP);
    let reject = u32::from(RTF_REJECT);
    u32::from_str_radix(flags, 16).is_ok_and(|flags| flags & (up | reject) == up)
}

fn ipv4(row: &[&str]) -> Option<Route> {
    let &[interface, destination, gateway, flags, _, _, _, mask, ..] = row else {
        return None;
    };
    let ip = |hex| {
        Some(Ipv4Addr::from(
            u32::from_str_radix(hex, 16).ok()?.to_ne_bytes(),
        ))
    };
    is_usable(flags).then_some(Route {
        destination: ip(destination)?.into(),
        prefix: ip(mask)?.to_bits().count_ones(),
        gateway: ip(gateway)?.into(),
        interface: interface.to_owned(),
    })
}

fn ipv6(row: &[&str]) -> Option<Route> {
    let &[
        destination,
        prefix,
        _,
        _,
        gateway,
        _,
        _,
        _,
        flags,
        interface,
    ] = row
    else {
        return None;
    };
    let ip = |hex| u128::from_str_radix(hex, 16).ok().map(Ipv6Addr::from_bits);
    is_usable(flags).then_some(Route {
        destination: ip(destination)?.into(),
        prefix: u32::from_str_radix(prefix, 16).ok()?,
        gateway: ip(gateway)?.into(),
        interface: interface.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_route_is_read_and_a_rejecting_one_is_not() {
        let gateway = format!("{:08X}", u32::from_ne_bytes([10, 0, 0, 1]));
        let row = |flags| {
            ipv4(&[
                "eth0", "00000000", &gateway, flags, "0", "0", "0", "00000000",
            ])
        };
        let expected = Route {
            destination: [0; 4].into(),
            prefix: 0,
            gateway: [10, 0, 0, 1].into(),
            interface: "eth0".to_owned(),
        };
        assert_eq!(row("0003"), Some(expected));
        assert_eq!(row("0201"), None);
    }
}
