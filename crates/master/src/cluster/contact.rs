//! The address at which this master tells others to reach it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use brine_config::MasterConfig;
use brine_os::log::Repeats;
use brine_protocol::Address;
use brine_protocol::membership::Contact;
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::sleep;

/// A master alone opens no such port, and is given the usual one to grow into.
const DEFAULT_POOL_PORT: u16 = 4520;

/// `None` while none of `cluster_peers` resolves, if it takes them to find the address.
pub(crate) async fn find(config: &MasterConfig) -> Option<Contact> {
    let cluster = config.cluster.as_ref();
    let host = match cluster {
        Some(brine_config::ClusterConfig {
            address: Some(host),
            ..
        }) => host.clone(),
        _ if !config.interface.is_unspecified() => config.interface.to_string(),
        Some(cluster) if !cluster.peers.is_empty() => {
            facing(&cluster.peers, config.interface).await?.to_string()
        }
        _ => nix::unistd::gethostname().map_or("localhost".into(), |name| {
            name.to_string_lossy().into_owned()
        }),
    };
    let port = cluster.map_or(DEFAULT_POOL_PORT, |cluster| cluster.pool_port);
    Some(Contact {
        address: Address { host, port },
        client_port: config.ret_port,
    })
}

pub(crate) async fn wait_for(config: &MasterConfig) -> Contact {
    let mut repeats = Repeats::default();
    loop {
        if let Some(contact) = find(config).await {
            return contact;
        }
        let trouble =
            "waiting for the names in cluster_peers to resolve, to learn this master's own address";
        if repeats.is_new(trouble) {
            tracing::warn!("{trouble}");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// The local address from which the peers are reached. A loopback address serves only if every
/// peer is on one: Debian resolves a host's own name to 127.0.1.1.
async fn facing(peers: &[Address], interface: IpAddr) -> Option<IpAddr> {
    let mut found = Vec::new();
    for peer in peers {
        let local = source_towards(peer, interface).await;
        if local.is_some_and(|ip| !ip.is_loopback()) {
            return local;
        }
        found.push(local);
    }
    found.into_iter().collect::<Option<Vec<_>>>()?.pop()
}

async fn source_towards(peer: &Address, interface: IpAddr) -> Option<IpAddr> {
    let mut addresses = lookup_host((peer.host.as_str(), peer.port)).await.ok()?;
    let remote = addresses.find(|address| interface.is_ipv6() || address.is_ipv4())?;
    let any: IpAddr = if remote.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    // Connecting a UDP socket only picks a route. Nothing is sent.
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(remote).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}
