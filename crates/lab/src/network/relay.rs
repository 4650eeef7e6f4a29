//! A relay on another loopback address stands in front of each master, and carries its connections.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::callers::Callers;
use super::passage::Passage;
use super::{PORTS, Rules, SMALL_PACKET};

const CHUNK_BYTES: usize = 16 * 1024;

/// What one packet holds on Ethernet. A narrow or lossy line carries bytes in such pieces.
const PACKET_BYTES: usize = 1448;

/// A lost packet arrives this much later, and a round trip. It is Linux's shortest timeout.
const RESEND_AFTER: Duration = Duration::from_millis(200);

/// How many chunks are under way in one direction before the sender has to wait.
const WINDOW: usize = 64;

/// After a failed accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Relays {
    runtime: Runtime,
    rules: watch::Sender<Rules>,
    callers: Arc<Callers>,
    bottlenecks: Arc<Bottlenecks>,
}

impl Relays {
    pub(super) fn new() -> anyhow::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        Ok(Self {
            runtime: runtime.context("cannot start the relays")?,
            rules: watch::Sender::default(),
            callers: Arc::new(Callers::new()?),
            bottlenecks: Arc::default(),
        })
    }

    pub(super) fn stand_before(
        &self,
        host: &Path,
        front: Ipv4Addr,
        back: Ipv4Addr,
    ) -> anyhow::Result<()> {
        for port in PORTS {
            let listener = self.runtime.block_on(TcpListener::bind((front, port)));
            let listener = listener.with_context(|| format!("cannot listen on {front}:{port}"))?;
            let relay = Relay {
                host: host.to_owned(),
                target: SocketAddr::from((back, port)),
                rules: self.rules.subscribe(),
                callers: self.callers.clone(),
                bottlenecks: self.bottlenecks.clone(),
            };
            self.runtime.spawn(relay.serve(listener));
        }
        Ok(())
    }

    pub(super) fn apply(&self, rules: &Rules) {
        self.rules.send_replace(rules.clone());
    }
}

/// When the line from one host to another is free again. All their connections share it.
#[derive(Default)]
struct Bottlenecks(Mutex<HashMap<[PathBuf; 2], Instant>>);

impl Bottlenecks {
    /// Returns when the bytes have been sent.
    fn queue(&self, ends: [PathBuf; 2], bytes: usize, kbits_per_second: u32) -> Instant {
        let (now, mut lines) = (Instant::now(), self.0.lock());
        let free = lines.entry(ends).or_insert(now);
        *free = now.max(*free) + Duration::from_millis(8) * bytes as u32 / kbits_per_second;
        *free
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Answers,
}

#[derive(Clone)]
struct Relay {
    host: PathBuf,
    target: SocketAddr,
    rules: watch::Receiver<Rules>,
    callers: Arc<Callers>,
    bottlenecks: Arc<Bottlenecks>,
}

impl Relay {
    async fn serve(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().attend(client))),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn attend(self, mut client: TcpStream) -> io::Result<()> {
        let ends = (client.peer_addr()?, client.local_addr()?);
        let (decided, passage) = watch::channel(Passage::undecided());
        let mut server = None;
        let outcome = tokio::select! {
            reset = self.follow_rules(ends, decided) => reset,
            carried = self.carry(&mut client, &mut server, passage) => carried,
        };
        if outcome.is_err() {
            for stream in server.iter().chain([&client]) {
                stream.set_zero_linger()?;
            }
        }
        outcome
    }

    /// Ends only to reset the connection. Finding the caller takes a walk through `/proc`, so it
    /// is put off until a rule names this master.
    async fn follow_rules(
        &self,
        ends: (SocketAddr, SocketAddr),
        decided: watch::Sender<Passage>,
    ) -> io::Result<()> {
        let (mut changes, accepted) = (self.rules.clone(), std::time::Instant::now());
        let mut caller = None;
        loop {
            let rules = changes.borrow_and_update().clone();
            let is_named = (rules.values())
                .any(|rule| rule.near.contains(&self.host) || rule.far.contains(&self.host));
            if is_named && caller.is_none() {
                decided.send_replace(Passage::undecided());
                let callers = self.callers.clone();
                caller = spawn_blocking(move || callers.host_of(ends, accepted)).await??;
            }
            let passage = (caller.as_deref())
                .map(|caller| Passage::between(caller, &self.host, &rules))
                .unwrap_or_default();
            if passage.is_reset {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            decided.send_replace(passage);
            changes.changed().await.map_err(io::Error::other)?;
        }
    }

    async fn carry(
        &self,
        client: &mut TcpStream,
        server: &mut Option<TcpStream>,
        mut passage: watch::Receiver<Passage>,
    ) -> io::Result<()> {
        // TCP's handshake needs both directions, and one round trip.
        let open = passage.wait_for(|now| !now.holds_requests && !now.holds_answers);
        let delay = open.await.map_err(io::Error::other)?.line.delay;
        if !delay.is_zero() {
            sleep(2 * delay).await;
        }
        let server = server.insert(TcpStream::connect(self.target).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::join!(
            self.pump(from_client, to_server, &passage, Direction::Requests),
            self.pump(from_server, to_client, &passage, Direction::Answers),
        );
        Ok(())
    }

    /// The end of the stream travels as an empty chunk, so it is delayed and held like any other.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        passage: &watch::Receiver<Passage>,
        direction: Direction,
    ) {
        let (sender, mut under_way) = mpsc::channel(WINDOW);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                let mut rest = &buffer[..length];
                loop {
                    let now = passage.borrow().clone();
                    let (count, due) = self.send_off(rest.len(), now, direction).await;
                    let (chunk, later) = rest.split_at(count);
                    if sender.send((due, chunk.to_vec())).await.is_err() || length == 0 {
                        return;
                    }
                    rest = later;
                    if rest.is_empty() {
                        break;
                    }
                }
            }
        };
        let mut passage = passage.clone();
        let write = async move {
            while let Some((due, chunk)) = under_way.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let is_held = |now: &Passage| match direction {
                    _ if now.holds_large && chunk.len() > SMALL_PACKET => true,
                    Direction::Requests => now.holds_requests,
                    Direction::Answers => now.holds_answers,
                };
                let is_open = passage.wait_for(|now| !is_held(now)).await.is_ok();
                if !is_open || to.write_all(&chunk).await.is_err() {
                    break;
                }
            }
            // It fails only if the peer is gone, which the other direction reports.
            drop(to.shutdown().await);
        };
        tokio::join!(read, write);
    }

    /// Puts up to `waiting` bytes on the line. Returns how many, and when they arrive.
    async fn send_off(
        &self,
        waiting: usize,
        passage: Passage,
        direction: Direction,
    ) -> (usize, Instant) {
        let line = passage.line;
        let count = match (line.kbits_per_second, line.loss_percent) {
            (None, 0) => waiting,
            _ => waiting.min(PACKET_BYTES),
        };
        if let Some(rate) = line.kbits_per_second {
            let mut ends = [passage.caller, self.host.clone()];
            if direction == Direction::Answers {
                ends.reverse();
            }
            sleep_until(self.bottlenecks.queue(ends, count, rate)).await;
        }
        let mut due = Instant::now() + line.delay;
        if rand::random_range(0..100) < line.loss_percent {
            due += RESEND_AFTER + 2 * line.delay;
        }
        (count, due)
    }
}
