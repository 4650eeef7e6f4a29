//! Finds the host that opened a connection. All dial from 127.0.0.1, so it looks up the socket's process.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use nix::libc::{AF_INET, IPPROTO_TCP, NLM_F_REQUEST};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use parking_lot::Mutex;

use crate::process::children;

/// The caller's end, and the relay's.
type Ends = (SocketAddr, SocketAddr);

/// The host of each open file, by the target of its link in `/proc`.
type Owners = HashMap<PathBuf, PathBuf>;

/// The last look, and when it began. All connections share it.
pub(super) struct Callers(Mutex<(Instant, Owners)>);

impl Callers {
    /// Fails on a kernel that names no caller, as no cut would then hold.
    pub(super) fn new() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let trial = TcpStream::connect(listener.local_addr()?)?;
        ensure!(
            matches!(
                inode((trial.local_addr()?, trial.peer_addr()?)),
                Ok(Some(_))
            ),
            "the relays need a kernel with tcp_diag"
        );
        Ok(Self(Mutex::new((Instant::now(), Owners::new()))))
    }

    /// `None` for a caller that has hung up, or that the lab did not start.
    pub(super) fn host_of(&self, ends: Ends, accepted: Instant) -> io::Result<Option<PathBuf>> {
        let Some(inode) = inode(ends)? else {
            return Ok(None);
        };
        let mut last = self.0.lock();
        if last.0 <= accepted {
            *last = (Instant::now(), look());
        }
        Ok(last.1.get(Path::new(&format!("socket:[{inode}]"))).cloned())
    }
}

fn look() -> Owners {
    let mut owners = Owners::new();
    for pid in children(std::process::id()) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        if let Some(host) = config_folder(&process) {
            let files = fs::read_dir(process.join("fd")).into_iter().flatten();
            let targets = files.flatten().flat_map(|file| fs::read_link(file.path()));
            owners.extend(targets.map(|target| (target, host.clone())));
        }
    }
    owners
}

fn config_folder(process: &Path) -> Option<PathBuf> {
    let line = fs::read(process.join("cmdline")).ok()?;
    let mut words = line.split(|byte| *byte == 0);
    words.find(|word| *word == b"-c")?;
    Some(OsStr::from_bytes(words.next()?).into())
}

/// Asks for this one socket, as sock_diag(7) describes. To read all of `/proc/net/tcp` takes so long
/// on a busy machine that new connections would time out.
fn inode(ends: Ends) -> io::Result<Option<u32>> {
    const BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const INODE_AT: usize = 84;
    let (SocketAddr::V4(own), SocketAddr::V4(peer)) = ends else {
        return Ok(None);
    };
    let (any, padding) = ([u8::MAX; 4], [0; 12]);
    let request: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &BY_FAMILY.to_ne_bytes(),
        &(NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // Sequence number and sender
        &[AF_INET as u8, IPPROTO_TCP as u8, 0, 0],
        &any, // States
        &own.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &own.ip().octets(),
        &padding,
        &peer.ip().octets(),
        &padding,
        &[0; 4], // Interface
        &any,    // Cookie
        &any,
    ];
    let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag);
    let kernel = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol)?;
    let (mut kernel, mut answer) = (File::from(kernel), [0; INODE_AT + 4]);
    kernel.write_all(&request.concat())?;
    let is_found =
        kernel.read(&mut answer)? == answer.len() && answer[4..6] == BY_FAMILY.to_ne_bytes();
    let [.., a, b, c, d] = answer;
    Ok(Some(u32::from_ne_bytes([a, b, c, d])).filter(|inode| is_found && *inode != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_found_by_both_of_its_ends() -> anyhow::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let caller = TcpStream::connect(listener.local_addr()?)?;
        let ends = (caller.local_addr()?, caller.peer_addr()?);
        let real = nix::sys::stat::fstat(&caller)?.st_ino;
        assert_eq!(inode(ends)?.map(u64::from), Some(real));
        assert_eq!(inode((ends.0, ends.0))?, None);
        Ok(())
    }
}
