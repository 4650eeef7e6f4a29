use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// A host's name or IP address, and a port. A name is resolved anew at every connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address; write HOST, HOST:PORT or [IPV6]:PORT")]
pub struct AddressError(String);

impl Address {
    /// Reads `host`, `host:port`, `::1`, `[::1]` or `[::1]:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, AddressError> {
        let bad = || AddressError(text.to_owned());
        let (host, port) = match text.rsplit_once(':') {
            Some(split) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = split.1.parse().ok().filter(|port| *port != 0);
                (split.0, port.ok_or_else(bad)?)
            }
            _ => (text, default_port),
        };
        let bare = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
        let host = match bare.unwrap_or(host).parse::<IpAddr>() {
            Ok(ip) => ip.to_string(),
            Err(_) if is_host_name(host) => host.to_owned(),
            Err(_) => return Err(bad()),
        };
        Ok(Self { host, port })
    }

    pub fn with_port(&self, port: u16) -> Self {
        let host = self.host.clone();
        Self { host, port }
    }
}

fn is_host_name(host: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    (1..=253).contains(&host.len()) && host.chars().all(allowed)
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let (host, port) = (socket.ip().to_string(), socket.port());
        Self { host, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read() {
        for (text, expected) in [
            ("salt", "salt:4506"),
            ("salt.example.com:1", "salt.example.com:1"),
            ("10.0.0.1", "10.0.0.1:4506"),
            ("::1", "[::1]:4506"),
            ("[::1]", "[::1]:4506"),
            ("[0:0::1]:99", "[::1]:99"),
        ] {
            assert_eq!(Address::parse(text, 4506).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "", ":1", "a:", "a:0", "a:70000", "a b", "[a]:1", "a,b", "tcp://a",
        ] {
            assert!(Address::parse(text, 4506).is_err(), "{text}");
        }
    }
}
