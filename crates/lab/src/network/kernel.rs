//! Each host in a network namespace, and all joined by a router in one more.
//!
//! The namespaces have no names. Each lasts while a process of the lab holds it, so none outlives
//! the lab, and the machine's own network is never changed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};

use super::Rules;
use super::filter::{Filter, Port};
use crate::Daemon;

/// No fleet has an address in 10.0.0.0/16.
const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 255, 254);

pub(super) struct Kernel {
    router: Namespace,
    namespaces: Vec<Namespace>,
    ports: BTreeMap<PathBuf, Port>,
}

impl Kernel {
    pub(super) fn new() -> anyhow::Result<Self> {
        let router = Namespace::new()?;
        router.run(&["tee", "/proc/sys/net/ipv4/ip_forward"], "1")?;
        let kernel = Self {
            router,
            namespaces: Vec::new(),
            ports: BTreeMap::new(),
        };
        // Fail now if nft is missing, and not at the first fault.
        kernel.apply(&Rules::new())?;
        Ok(kernel)
    }

    pub(super) fn plug_in(
        &mut self,
        daemon: &mut Daemon,
        address: Option<Ipv4Addr>,
    ) -> anyhow::Result<()> {
        let (host, number) = (Namespace::new()?, u8::try_from(self.ports.len() + 1)?);
        let address = address.unwrap_or(Ipv4Addr::new(10, 0, 0, number));
        let port = Port { number, address };
        let (device, pid) = (port.device(), host.holder.id());
        let outside = format!(
            "link add {device} type veth peer name eth0 netns {pid}
             address add {ROUTER}/32 dev {device}
             link set {device} up
             route add {address}/32 dev {device}\n"
        );
        self.router.run(&["ip", "-batch", "-"], &outside)?;
        let queue = format!("qdisc add dev {device} root handle 1: htb\n");
        self.router.run(&["tc", "-batch", "-"], &queue)?;
        // Without segmentation offload, the router sees packets of the size that a wire carries.
        let inside = format!(
            "link set lo up
             link set eth0 gso_max_segs 1 up
             address add {address}/32 dev eth0
             route add default via {ROUTER} dev eth0 onlink\n"
        );
        host.run(&["ip", "-batch", "-"], &inside)?;
        daemon.namespace = Some(host.file());
        self.ports.insert(daemon.dir.clone(), port);
        self.namespaces.push(host);
        Ok(())
    }

    pub(super) fn apply(&self, rules: &Rules) -> anyhow::Result<()> {
        let filter = Filter::new(rules, &self.ports)?;
        if !filter.queues.is_empty() {
            self.router.run(&["tc", "-batch", "-"], &filter.queues)?;
        }
        self.router.run(&["nft", "-f", "-"], &filter.ruleset())
    }
}

struct Namespace {
    /// A `cat`, which ends with its input even if the lab is killed.
    holder: Child,
}

impl Namespace {
    fn new() -> anyhow::Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--net", "cat"]);
        let mut this = Self {
            holder: spawn(&mut command, "\n")?,
        };
        // The echo shows that the process has left the machine's own namespace.
        let echo = this.holder.stdout.as_mut().context("no pipe from cat")?;
        (echo.read_exact(&mut [0]).ok())
            .context("cannot make a network namespace; the kernel's network needs root")?;
        Ok(this)
    }

    fn file(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.holder.id()).into()
    }

    fn run(&self, words: &[&str], input: &str) -> anyhow::Result<()> {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={}", self.file().display()))
            .args(words);
        let output = spawn(&mut command, input)?.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{} failed; the kernel's network needs iproute2 and nftables: {}",
            words[0],
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its input.
        drop(self.holder.wait());
    }
}

fn spawn(command: &mut Command, input: &str) -> anyhow::Result<Child> {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let child = piped.process_group(0).spawn();
    let mut child =
        child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    // A program that has ended without reading tells why by its status.
    drop(
        child
            .stdin
            .as_mut()
            .map(|pipe| pipe.write_all(input.as_bytes())),
    );
    Ok(child)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use super::*;

    /// A command dials other masters when it loses its own. From outside, that would leave the machine.
    #[test]
    fn as_root_commands_run_in_their_hosts_namespace() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        // `stat` takes the config folder for its format, in which %i is the inode.
        let dir = folder.path().join("%i");
        let mut daemon = Daemon::new(Path::new("/usr/bin"), "master", dir, "master", "")?;
        let mut kernel = Kernel::new()?;
        kernel.plug_in(&mut daemon, None)?;
        let inside = kernel.namespaces[0].file().metadata()?.ino();
        let ran = daemon.shell().run("stat", &["-L", "/proc/self/ns/net"])?;
        assert_eq!(
            Path::new(ran.stdout.trim()),
            folder.path().join(inside.to_string())
        );
        Ok(())
    }
}
