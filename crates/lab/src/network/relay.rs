//! Carries the connections to one port of one master.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::callers::Callers;
use super::{Passage, Rules};

const CHUNK_BYTES: usize = 16 * 1024;

/// How many chunks are under way in one direction before the sender has to wait.
const WINDOW: usize = 64;

/// After a failed accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Holds all bytes until the caller is known, so that none slips through a new cut.
const UNDECIDED: Passage = Passage {
    delay: Duration::ZERO,
    holds_requests: true,
    holds_answers: true,
    is_reset: false,
};

#[derive(Clone)]
pub(super) struct Relay {
    pub(super) host: PathBuf,
    pub(super) target: SocketAddr,
    pub(super) rules: watch::Receiver<Rules>,
    pub(super) callers: Arc<Callers>,
}

impl Relay {
    pub(super) async fn serve(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().attend(client))),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn attend(self, mut client: TcpStream) -> io::Result<()> {
        let ends = (client.peer_addr()?, client.local_addr()?);
        let (decided, passage) = watch::channel(UNDECIDED);
        let mut server = None;
        let outcome = tokio::select! {
            reset = self.follow_rules(ends, decided) => reset,
            carried = carry(&mut client, self.target, &mut server, passage) => carried,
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
                decided.send_replace(UNDECIDED);
                let callers = self.callers.clone();
                caller = spawn_blocking(move || callers.host_of(ends, accepted)).await?;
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
}

async fn carry(
    client: &mut TcpStream,
    target: SocketAddr,
    server: &mut Option<TcpStream>,
    mut passage: watch::Receiver<Passage>,
) -> io::Result<()> {
    // TCP's handshake needs both directions, and one round trip.
    let open = passage.wait_for(|now| !now.holds_requests && !now.holds_answers);
    let delay = open.await.map_err(io::Error::other)?.delay;
    if !delay.is_zero() {
        sleep(2 * delay).await;
    }
    let server = server.insert(TcpStream::connect(target).await?);
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::join!(
        pump(from_client, to_server, &passage, |now| now.holds_requests),
        pump(from_server, to_client, &passage, |now| now.holds_answers),
    );
    Ok(())
}

/// The end of the stream travels as an empty chunk, so it is delayed and held like any other.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    passage: &watch::Receiver<Passage>,
    is_held: fn(&Passage) -> bool,
) {
    let (sender, mut under_way) = mpsc::channel(WINDOW);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let due = Instant::now() + passage.borrow().delay;
            if sender.send((due, buffer[..length].to_vec())).await.is_err() || length == 0 {
                return;
            }
        }
    };
    let mut passage = passage.clone();
    let write = async move {
        while let Some((due, chunk)) = under_way.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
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
