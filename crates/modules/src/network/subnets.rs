//! Arithmetic on addresses.

use std::net::IpAddr;

use brine_protocol::Value;
use serde_json::json;

use crate::arguments::Parameter;
use crate::function::functions;
use crate::interfaces::Subnet;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;

/// The blocks that IANA lists as not reachable from the internet.
const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 64:ff9b:1::/48 100::/64 \
    2001::/23 2001:db8::/32 2002::/16 fc00::/7 fe80::/10";

functions!(
    /// Returns the name of an address's PTR record, such as `4.3.2.1.in-addr.arpa`.
    fn reverse_ip(ip_addr: IpAddr) -> Answer<String> {
        Ok(match ip_addr {
            IpAddr::V4(ip) => {
                let [a, b, c, d] = ip.octets();
                format!("{d}.{c}.{b}.{a}.in-addr.arpa")
            }
            IpAddr::V6(ip) => {
                let digits = format!("{:032x}", ip.to_bits());
                String::from_iter(digits.chars().rev().flat_map(|digit| [digit, '.'])) + "ip6.arpa"
            }
        })
    }

    /// Returns whether an address is private, or otherwise reserved and not reachable from the internet.
    fn is_private(ip_addr: IpAddr) -> Answer<bool> {
        Ok(is_reserved(&ip_addr))
    }

    /// Returns whether an address is a loopback address.
    fn is_loopback(ip_addr: IpAddr) -> Answer<bool> {
        Ok(ip_addr.is_loopback())
    }

    /// Returns whether an address, or one of a list, is in a subnet.
    fn ip_in_subnet(ip_addr: Vec<String>, cidr: String) -> Answer<bool> {
        let subnet = parse(&cidr)?;
        let ips = ip_addr
            .iter()
            .map(|ip| parse(ip))
            .collect::<Answer<Vec<_>>>()?;
        Ok(ips.iter().any(|one| subnet.contains(one.ip)))
    }

    /// Returns the subnet of an address, such as `10.1.0.0/16`. The netmask, or the length of the
    /// prefix, is `netmask` or follows a slash.
    fn calc_net(ip_addr: String, netmask: Option<String>) -> Answer<String> {
        let suffix = netmask.map(|mask| format!("/{mask}")).unwrap_or_default();
        Ok(parse(&(ip_addr + &suffix))?.to_string())
    }

    /// Returns the `network`, `netmask` and `broadcast` addresses of a subnet.
    fn convert_cidr(cidr: String) -> Answer<Value> {
        let subnet = parse(&cidr)?;
        let (network, broadcast) = match (subnet.ip, subnet.netmask()) {
            (IpAddr::V4(ip), IpAddr::V4(mask)) => {
                ((ip & mask).to_string(), (ip | !mask).to_string())
            }
            (IpAddr::V6(ip), IpAddr::V6(mask)) => {
                ((ip & mask).to_string(), (ip | !mask).to_string())
            }
            _ => unreachable!("a netmask is of its address's family"),
        };
        Ok(
            json!({"network": network, "netmask": subnet.netmask().to_string(), "broadcast": broadcast}),
        )
    }
);

pub(super) fn is_reserved(ip: &IpAddr) -> bool {
    let mut blocks = PRIVATE.split_whitespace().flat_map(parse);
    blocks.any(|block| block.contains(ip.to_canonical()))
}

fn parse(text: &str) -> Answer<Subnet> {
    let subnet = Subnet::from_value(text.into());
    subnet.ok_or_else(|| invalid(format!("{text:?} is not {}", Subnet::EXPECTED)))
}

impl Parameter for IpAddr {
    const EXPECTED: &'static str = "an IP address";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        value.as_str()?.parse().ok()
    }
}
