//! The host's TCP and UDP sockets, from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::net::IpAddr;

use brine_protocol::Value;
use serde_json::json;

use crate::function::functions;
use crate::ps::pids;
use crate::reply::Answer;
use crate::text;

/// By the kernel's number for each.
const STATES: [&str; 12] = [
    "UNKNOWN",
    "ESTABLISHED",
    "SYN_SENT",
    "SYN_RECV",
    "FIN_WAIT1",
    "FIN_WAIT2",
    "TIME_WAIT",
    "CLOSE",
    "CLOSE_WAIT",
    "LAST_ACK",
    "LISTEN",
    "CLOSING",
];

functions!(
    /// Returns each TCP and UDP socket with `proto`, `recv-q`, `send-q`, `local-address`, `remote-address`,
    /// `user`, `inode` and `program`, and for TCP `state`. All are text, as `netstat` prints them.
    fn netstat() -> Answer<Vec<Value>> {
        let programs = programs();
        let mut sockets = Vec::new();
        for proto in ["tcp", "tcp6", "udp", "udp6"] {
            let table = text::read(format!("/proc/net/{proto}")).unwrap_or_default();
            sockets.extend(
                text::rows(&table)
                    .skip(1)
                    .filter_map(|row| describe(proto, &row, &programs)),
            );
        }
        Ok(sockets)
    }
);

/// A process that holds each socket, as `pid/name`, by the socket's inode.
fn programs() -> HashMap<String, String> {
    let mut programs = HashMap::new();
    for pid in pids() {
        let name = text::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        for file in fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let target = fs::read_link(file.path()).unwrap_or_default();
            if let Some(inode) = target
                .to_str()
                .and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'))
            {
                programs
                    .entry(inode.to_owned())
                    .or_insert_with(|| format!("{pid}/{name}"));
            }
        }
    }
    programs
}

fn describe(proto: &str, row: &[&str], programs: &HashMap<String, String>) -> Option<Value> {
    let [_, local, remote, state, queues, _, _, user, _, inode, ..] = *row else {
        return None;
    };
    let (sending, received) = queues.split_once(':')?;
    let mut socket = json!({
        "proto": proto,
        "recv-q": hex(received)?.to_string(),
        "send-q": hex(sending)?.to_string(),
        "local-address": address(local)?,
        "remote-address": address(remote)?,
        "user": user,
        "inode": inode,
        "program": programs.get(inode).map_or("-", String::as_str),
    });
    if proto.starts_with("tcp") {
        socket["state"] = (*STATES.get(hex(state)? as usize).unwrap_or(&STATES[0])).into();
    }
    Some(socket)
}

fn hex(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok()
}

/// The kernel prints an address as words of four bytes, each in the host's byte order.
fn address(text: &str) -> Option<String> {
    let (digits, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..digits.len()).step_by(8) {
        bytes.extend(hex(digits.get(start..start + 8)?)?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&*bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(match hex(port)? {
        0 => format!("{ip}:*"),
        port => format!("{ip}:{port}"),
    })
}
