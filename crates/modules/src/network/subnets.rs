//! Arithmetic on addresses.

use std::net::{IpAddr, Ipv4Addr};

use brine_protocol::Value;
use serde_json::json;

use crate::arguments::Parameter;
use crate::function::functions;
use crate::interfaces::Subnet;
use crate::reply::{Answer, invalid};

functions!(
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

/// Also reads a netmask after the slash, as in `10.0.0.0/255.0.0.0`.
fn parse(text: &str) -> Answer<Subnet> {
    let with_netmask = || {
        let (ip, mask) = text.split_once('/')?;
        let (ip, mask) = (
            ip.parse::<Ipv4Addr>().ok()?.into(),
            mask.parse::<Ipv4Addr>().ok()?.to_bits(),
        );
        (mask.leading_ones() == mask.count_ones()).then_some(Subnet {
            ip,
            prefix: mask.count_ones(),
        })
    };
    let subnet = Subnet::from_value(text.into()).or_else(with_netmask);
    subnet.ok_or_else(|| invalid(format!("{text:?} is not {}", Subnet::EXPECTED)))
}
