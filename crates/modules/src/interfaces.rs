//! The host's network interfaces, from the kernel.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use brine_protocol::Value;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::arguments::Parameter;

#[derive(Default)]
pub(crate) struct Interface {
    pub(crate) is_up: bool,
    pub(crate) hwaddr: String,
    pub(crate) addresses: Vec<Address>,
}

pub(crate) struct Address {
    pub(crate) subnet: Subnet,
    pub(crate) broadcast: Option<IpAddr>,
    pub(crate) label: String,
}

impl Interface {
    pub(crate) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(|address| address.subnet.ip)
    }
}

pub(crate) fn all() -> nix::Result<BTreeMap<String, Interface>> {
    let mut interfaces = BTreeMap::<String, Interface>::new();
    for entry in getifaddrs()? {
        let label = entry.interface_name;
        // `eth0:1` labels a further address of `eth0`.
        let name = label.split(':').next().unwrap_or(&label);
        let interface = interfaces.entry(name.to_owned()).or_default();
        interface.is_up = entry.flags.contains(InterfaceFlags::IFF_UP);
        if let Some(link) = entry
            .address
            .as_ref()
            .and_then(SockaddrStorage::as_link_addr)
        {
            interface.hwaddr = link.to_string();
        } else if let Some((ip, mask)) = entry.address.and_then(ip).zip(entry.netmask.and_then(ip))
        {
            let prefix = bits(mask).count_ones();
            interface.addresses.push(Address {
                subnet: Subnet { ip, prefix },
                broadcast: entry.broadcast.and_then(self::ip),
                label,
            });
        }
    }
    Ok(interfaces)
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

/// The address as a number, aligned to the left so that one mask serves IPv4 and IPv6.
fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// An address, and the length of its network's prefix.
#[derive(Clone, Copy)]
pub(crate) struct Subnet {
    pub(crate) ip: IpAddr,
    pub(crate) prefix: u32,
}

impl Subnet {
    pub(crate) fn contains(self, ip: IpAddr) -> bool {
        ip.is_ipv4() == self.ip.is_ipv4() && (bits(ip) ^ bits(self.ip)) & self.mask() == 0
    }

    pub(crate) fn netmask(self) -> IpAddr {
        self.in_family(self.mask())
    }

    fn mask(self) -> u128 {
        !u128::MAX.unbounded_shr(self.prefix)
    }

    fn in_family(self, bits: u128) -> IpAddr {
        match self.ip {
            IpAddr::V4(_) => Ipv4Addr::from_bits((bits >> 96) as u32).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            self.in_family(bits(self.ip) & self.mask()),
            self.prefix
        )
    }
}

impl Parameter for Subnet {
    const EXPECTED: &'static str = "an address or a subnet, such as 10.0.0.0/8";

    /// Also reads a netmask after the slash, as in `10.0.0.0/255.0.0.0`.
    fn from_value(value: Value) -> Option<Self> {
        let mut parts = value.as_str()?.splitn(2, '/');
        let ip: IpAddr = parts.next()?.parse().ok()?;
        let most = if ip.is_ipv4() { 32 } else { 128 };
        let of_netmask = |text: &str| {
            let mask = text.parse::<Ipv4Addr>().ok()?.to_bits();
            (ip.is_ipv4() && mask.leading_ones() == mask.count_ones()).then_some(mask.count_ones())
        };
        let prefix = match parts.next() {
            Some(text) => text.parse().ok().or_else(|| of_netmask(text))?,
            None => most,
        };
        (prefix <= most).then_some(Self { ip, prefix })
    }
}
