//! Finds the host that opened a connection. All dial from 127.0.0.1, so it looks up the socket's process.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::Mutex;

use crate::process::children;

/// How often to read the kernel's table of sockets, which can skip a line while it changes.
const LOOKS: usize = 3;

/// The caller's end, and the relay's.
type Ends = (SocketAddr, SocketAddr);

/// The last looks, newest first, and when each began. All connections share them: if each that had
/// hung up took its own, a slow machine would never catch up.
#[derive(Default)]
pub(super) struct Callers(Mutex<VecDeque<(Instant, Hosts)>>);

type Hosts = HashMap<Ends, PathBuf>;

impl Callers {
    /// `None` for a caller that has hung up, or that the lab did not start.
    pub(super) fn host_of(&self, ends: Ends, accepted: Instant) -> Option<PathBuf> {
        let mut looks = self.0.lock();
        loop {
            let fresh = || looks.iter().filter(|(at, _)| *at > accepted);
            let found = fresh().find_map(|(_, hosts)| hosts.get(&ends));
            if found.is_some() || fresh().count() == LOOKS {
                return found.cloned();
            }
            looks.truncate(LOOKS - 1);
            looks.push_front((Instant::now(), look()));
        }
    }
}

fn look() -> Hosts {
    let mut owners = HashMap::new();
    for pid in children(std::process::id()) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        if let Some(host) = config_folder(&process) {
            let files = fs::read_dir(process.join("fd")).into_iter().flatten();
            let targets = files.flatten().flat_map(|file| fs::read_link(file.path()));
            owners.extend(targets.map(|target| (target, host.clone())));
        }
    }
    let table = fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    let owned = table.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (local, remote, inode) = (fields.next()?, fields.next()?, fields.nth(6)?);
        let host = owners.get(Path::new(&format!("socket:[{inode}]")))?;
        Some(((address(local)?, address(remote)?), host.clone()))
    });
    owned.collect()
}

fn config_folder(process: &Path) -> Option<PathBuf> {
    let line = fs::read(process.join("cmdline")).ok()?;
    let mut words = line.split(|byte| *byte == 0);
    words.find(|word| *word == b"-c")?;
    Some(OsStr::from_bytes(words.next()?).into())
}

fn address(field: &str) -> Option<SocketAddr> {
    let (ip, port) = field.split_once(':')?;
    let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).ok()?.to_ne_bytes());
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}
