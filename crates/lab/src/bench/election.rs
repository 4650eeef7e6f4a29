//! From the death of a leader to the next committed write, in Brine and in etcd.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::crowd::{Crowd, PREFIX};
use super::{Bench, find_program, output, rest, time};
use crate::process::Group;
use crate::wait::poll;
use crate::{Fleet, swarm, wait_for, wait_until};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;

/// etcd holds a write that it has passed to a dead leader for seconds, so a new one is sent this
/// often, and the first to commit counts.
const WRITE_EVERY: Duration = Duration::from_millis(20);
const WRITE_LIMIT: Duration = Duration::from_secs(2);
const ELECTION_LIMIT: Duration = Duration::from_secs(60);

/// Lets a node that has just come back settle, and moves the kill about between heartbeats.
fn settle() -> anyhow::Result<()> {
    rest(Duration::from_millis(rand::random_range(1000..1500)))
}

/// A killed leader's port refuses connections. A frozen one's takes them and is silent, as if its host had gone.
const FAULTS: [Signal; 2] = [Signal::SIGKILL, Signal::SIGSTOP];

pub(super) fn brine(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    bench.sheet.say("Brine's elections");
    let mut crowd = Crowd::gather(bench, folder, 3, 1..2 * bench.sizes.repeats + 1)?;
    crowd.swarms.clear();
    let (fleet, mut accepted) = (&mut crowd.fleet, 0);
    for (series, fault) in ["election", "silence"].into_iter().zip(FAULTS) {
        bench.sheet.repeat(series, bench.sizes.repeats, || {
            settle()?;
            let leader = fleet.leader(0)?;
            accepted += 1;
            let survivor = &fleet.masters[(leader + 1) % fleet.masters.len()];
            let seconds = time(|| {
                fleet.masters[leader].signal(fault)?;
                output(survivor.command("brine-key", &["-y", "-a", &swarm::id(PREFIX, accepted)]))
                    .map(drop)
            })?;
            fleet.masters[leader].kill();
            fleet.masters[leader].start()?;
            fleet.wait_for_keys(leader, "minions", accepted as usize)?;
            Ok(seconds)
        })?;
    }
    Ok(())
}

pub(super) fn etcd(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let (program, subnet) = (
        find_program("etcd", None)?,
        Fleet::new(bench.programs, folder),
    );
    bench.sheet.say("etcd's elections");
    let hosts = [0, 1, 2].map(|node| subnet.address(node));
    let cluster = hosts
        .map(|host| format!("{host}=http://{host}:{PEER_PORT}"))
        .join(",");
    let start = |host: Ipv4Addr| {
        let mut command = Command::new(&program);
        command.current_dir(folder).args([
            format!("--name={host}"),
            format!("--initial-cluster={cluster}"),
            format!("--listen-peer-urls=http://{host}:{PEER_PORT}"),
            format!("--initial-advertise-peer-urls=http://{host}:{PEER_PORT}"),
            format!("--listen-client-urls=http://{host}:{CLIENT_PORT}"),
            format!("--advertise-client-urls=http://{host}:{CLIENT_PORT}"),
        ]);
        Group::start(command.stdout(Stdio::null()).stderr(Stdio::null())).map(Some)
    };
    let mut nodes = hosts
        .into_iter()
        .map(start)
        .collect::<anyhow::Result<Vec<_>>>()?;
    for (series, fault) in ["etcd election", "etcd silence"].into_iter().zip(FAULTS) {
        bench.sheet.repeat(series, bench.sizes.repeats, || {
            wait_until("etcd", || hosts.into_iter().all(write))?;
            settle()?;
            let leader = wait_for("etcd's leader", || hosts.into_iter().position(leads))?;
            let (survivor, (done, committed)) =
                (hosts[(leader + 1) % hosts.len()], mpsc::channel());
            let seconds = time(|| {
                let node = nodes[leader].as_ref().context("the leader does not run")?;
                kill(Pid::from_raw(node.pid().cast_signed()), fault)?;
                poll("a write to etcd", ELECTION_LIMIT, Duration::ZERO, || {
                    let done = done.clone();
                    thread::spawn(move || write(survivor) && done.send(()).is_ok());
                    committed.recv_timeout(WRITE_EVERY).ok()
                })
            })?;
            nodes[leader] = None;
            nodes[leader] = start(hosts[leader])?;
            Ok(seconds)
        })?;
    }
    Ok(())
}

fn write(host: Ipv4Addr) -> bool {
    post(host, "kv/put", r#"{"key": "aw==", "value": "dg=="}"#)
        .is_ok_and(|answer| answer["header"]["revision"].is_string())
}

fn leads(host: Ipv4Addr) -> bool {
    post(host, "maintenance/status", "{}").is_ok_and(|status| {
        status["leader"].is_string() && status["leader"] == status["header"]["member_id"]
    })
}

fn post(host: Ipv4Addr, path: &str, body: &str) -> anyhow::Result<Value> {
    let (mut stream, mut answer) = (TcpStream::connect((host, CLIENT_PORT))?, String::new());
    stream.set_read_timeout(Some(WRITE_LIMIT))?;
    let request = format!(
        "POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    Ok(serde_json::from_str(
        answer
            .split_once("\r\n\r\n")
            .context("the answer has no body")?
            .1,
    )?)
}
