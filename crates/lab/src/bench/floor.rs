//! The bare bus: one nats-server and its TLS clients, with no Brine code.
//!
//! The certificate and the key exchange are a master's. There are no accounts or permissions.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::{Client, ConnectOptions};
use brine_os::process::raise_open_file_limit;
use brine_wire::tls;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::large::{BREATHER, time_pings};
use super::usage;
use super::{Bench, find_program, rest};
use crate::process::Group;
use crate::{Fleet, swarm, wait_until};

const PORT: u16 = 4222;
const LIMIT: Duration = Duration::from_secs(30);

/// How many clients connect at once: enough to keep the cores busy, with none timing out.
const CONNECTING: usize = 128;

pub(super) fn play(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let (program, all) = (find_program("nats-server", None)?, bench.sizes.minions);
    ensure!(
        u64::from(all) + swarm::SPARE_FILES <= raise_open_file_limit()?,
        "the limit on open files is too low for {all} clients"
    );
    bench.sheet.say("The bare bus");
    let host = Fleet::new(bench.programs, folder).address(0);
    tls::set_default_provider();
    let certified = tls::self_signed(&host.to_string())?;
    let config = format!(
        "listen: \"{host}:{PORT}\"\nmax_connections: 1000000\ntls: {{ cert_file: bus.crt, key_file: bus.key, timeout: 30 }}\n"
    );
    for (name, content) in [
        ("bus.conf", config),
        ("bus.crt", certified.cert.pem()),
        ("bus.key", certified.signing_key.serialize_pem()),
    ] {
        fs::write(folder.join(name), content)?;
    }
    let door = Door {
        url: format!("tls://{host}:{PORT}"),
        certificate: folder.join("bus.crt"),
    };

    for round in 0..bench.sizes.slow_repeats() {
        let (runtime, clients) = (Runtime::new()?, swarm::runtimes()?);
        let server = Group::start(
            Command::new(&program)
                .args(["--config", "bus.conf"])
                .current_dir(folder)
                .stderr(Stdio::null()),
        )?;
        wait_until("nats-server", || TcpStream::connect((host, PORT)).is_ok())?;
        let join = |number| {
            let joining = clients[number as usize % clients.len()].spawn(door.clone().join());
            async { joining.await? }
        };
        let joined = stream::iter(0..all).map(join).buffer_unordered(CONNECTING);
        let (seconds, cpu) =
            usage::time_and_cpu(&[server.pid()], || runtime.block_on(joined.try_collect()))?;
        bench.sheet.record("floor connect", seconds);
        bench.sheet.record("floor login-cpu", cpu / f64::from(all));
        if round > 0 {
            continue;
        }
        let asker = runtime.block_on(door.connect())?;
        let ask = || runtime.block_on(runtime.spawn(ask(asker.clone(), all)))?;
        rest(BREATHER)?;
        ask()?;
        time_pings(
            bench,
            ["floor ping", "floor ping-cpu"],
            &[server.pid()],
            ask,
        )?;
        bench.sheet.record(
            "floor memory",
            usage::memory(&[server.pid()])? / f64::from(all),
        );
        if !bench.sheet.wants_any(&["floor connect", "floor login-cpu"]) {
            break;
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Door {
    url: String,
    certificate: PathBuf,
}

impl Door {
    async fn connect(&self) -> anyhow::Result<Client> {
        let options = ConnectOptions::new()
            .require_tls(true)
            .add_root_certificates(self.certificate.clone())
            .subscription_capacity(1 << 20)
            .connection_timeout(LIMIT);
        Ok(options.connect(&self.url).await?)
    }

    /// Leaves a client that answers each broadcast.
    async fn join(self) -> anyhow::Result<()> {
        let client = self.connect().await?;
        let mut broadcasts = client.subscribe("all").await?;
        tokio::spawn(async move {
            while broadcasts.next().await.is_some()
                && client.publish("up", "true".into()).await.is_ok()
            {}
        });
        Ok(())
    }
}

async fn ask(client: Client, all: u32) -> anyhow::Result<()> {
    let replies = client.subscribe("up").await?;
    client.publish("all", "ping".into()).await?;
    let count = timeout(LIMIT, replies.take(all as usize).count()).await;
    ensure!(
        count.context("not every client replied")? == all as usize,
        "the bus ended"
    );
    Ok(())
}
