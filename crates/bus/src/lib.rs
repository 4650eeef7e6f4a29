//! A master's own nats-server: its process, credentials and revocations.
//!
//! A bus serves one master and that master's minions. It has no routes to other buses and keeps
//! no state: its certificate and signing keys are made at each start, so nothing issued by an
//! earlier bus opens a later one.

mod access;
mod claims;
mod gate;
mod server;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subscriber};
use brine_os::files::FileError;
use brine_protocol::SessionId;
use brine_protocol::login::BusAccess;
use brine_protocol::session::subject;
use brine_wire::nats::{BusConnectError, BusConnection};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::access::Access;
pub use self::gate::Gate;
use self::server::Server;
pub use self::server::find_program;

/// How many messages wait for the master before the bus client drops some. Minions send again.
const QUEUE: usize = 1 << 18;

/// How long the server may take to start, or to answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// It comes back with the minions' messages. No minion may publish to it.
const MARK: &str = "brine.up.mark";

const PROBE_EVERY: Duration = Duration::from_secs(1);
const HUNG_AFTER_PROBES: u32 = 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub program: PathBuf,
    /// A private folder for the server's config and key.
    pub folder: PathBuf,
    pub listen: SocketAddr,
}

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    #[error(
        "cannot find {} in PATH or /usr/sbin; install it (Debian: `apt-get install \
         nats-server`), or name it with the option `nats_server`", .0.display()
    )]
    NotInstalled(PathBuf),
    #[error("cannot run {} as nats-server", .0.display())]
    Spawn(PathBuf, #[source] std::io::Error),
    #[error("cannot listen on {0} (publish_port)")]
    Port(SocketAddr, #[source] std::io::Error),
    #[error("nats-server ended: {0}")]
    Ended(String),
    #[error("the connection to nats-server broke")]
    Broken,
    #[error("nats-server has stopped answering")]
    Hung,
    #[error("nats-server did not take a revocation: {0}")]
    Revocation(String),
    #[error("cannot make the bus's certificate")]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Connect(#[from] BusConnectError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("refused to run nats-server, as others could replace it")]
    Untrusted(#[from] brine_os::trust::Untrusted),
}

pub enum Event {
    Message(SessionId, Bytes),
    Disconnected(SessionId),
    Mark(u64),
}

/// A running server. It ends when this is dropped.
pub struct Bus {
    server: Server,
    access: Arc<Access>,
    jobs: BusConnection,
    system: BusConnection,
    messages: Subscriber,
    notices: Subscriber,
    watchers: JoinSet<BusError>,
    /// What the server was last told.
    is_open: bool,
}

impl Bus {
    pub async fn start(settings: &Settings) -> Result<Self, BusError> {
        let certified = brine_wire::tls::self_signed(BusAccess::SERVER_NAME)?;
        let client = brine_wire::tls::self_signed("minion.brine.invalid")?;
        let client_pem = client.cert.pem() + &client.signing_key.serialize_pem();
        let access = Arc::new(Access::new(certified.cert.pem(), client_pem));
        let mut server = Server::start(settings, &access.claims, &certified, &client)?;

        let address = reachable(settings.listen).into();
        let [jobs, system] = access.for_master(&address);
        let connect = async {
            let jobs = connect_when_ready(&jobs).await?;
            Ok::<_, BusError>((jobs, BusConnection::open(&system, QUEUE).await?))
        };
        let (jobs, system) = tokio::select! {
            connected = connect => connected?,
            ended = server.ended() => return Err(ended),
        };
        let notices = format!("$SYS.ACCOUNT.{}.*", access.claims.account());
        let notices = system
            .client
            .subscribe(notices)
            .await
            .map_err(|_| BusError::Broken)?;
        let messages = jobs
            .client
            .subscribe(subject::EVERY_UP)
            .await
            .map_err(|_| BusError::Broken)?;
        for connection in [&jobs, &system] {
            round_trip(connection).await.ok_or(BusError::Broken)?;
        }
        let mut watchers = JoinSet::new();
        watchers.spawn(access.clone().push_revocations(system.client.clone()));
        // The probes use the connection for jobs. The system connection stands still while the
        // server checks a revocation against every minion's token, and would look hung.
        watchers.spawn(watch_for_hang(jobs.client.clone()));
        Ok(Self {
            server,
            access,
            jobs,
            system,
            messages,
            notices,
            watchers,
            is_open: false,
        })
    }

    /// The server's release, if a client can crash it before it has logged in.
    pub fn vulnerable_version(&self) -> Option<String> {
        Some(self.jobs.client.server_info().version).filter(|version| gate::is_vulnerable(version))
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    /// After an error the bus is of no more use. Loses nothing when cancelled.
    pub async fn next(&mut self) -> Result<Event, BusError> {
        loop {
            let mut reloads = self.server.reloads.clone();
            let event = tokio::select! {
                // A minion's last messages come before the news that it has gone.
                biased;
                ended = self.server.ended() => return Err(ended),
                () = self.jobs.broken() => return Err(BusError::Broken),
                () = self.system.broken() => return Err(BusError::Broken),
                Some(failed) = self.watchers.join_next() => return Err(failed.unwrap_or(BusError::Broken)),
                () = self.access.gate.change_due(self.is_open) => {
                    self.is_open = !self.is_open;
                    self.access.gate.set(false);
                    self.server.set_open(self.is_open)?;
                    None
                }
                Ok(()) = reloads.changed() => {
                    self.server.reloads.mark_unchanged();
                    self.access.gate.set(self.is_open);
                    self.access.reloaded();
                    None
                }
                message = self.messages.next() => read_message(message.ok_or(BusError::Broken)?),
                notice = self.notices.next() => self.read_notice(&notice.ok_or(BusError::Broken)?),
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// A message that has come already. It is cheaper than [`Bus::next`], and tells of no failure.
    pub fn waiting(&mut self) -> Option<Event> {
        read_message(self.messages.next().now_or_never()??)
    }

    fn read_notice(&self, notice: &Message) -> Option<Event> {
        let (user, session) = claims::read_tags(&notice.payload)?;
        if notice.subject.ends_with(".CONNECT") {
            self.access.connected(&user);
        }
        notice.subject.ends_with(".DISCONNECT").then(|| {
            self.access.disconnected(&user);
            Event::Disconnected(session)
        })
    }

    /// Messages reach a minion in the order in which they were published, or not at all.
    pub async fn publish(&mut self, subject: String, payload: Vec<u8>) -> Result<(), BusError> {
        tokio::select! {
            biased;
            sent = self.jobs.client.publish(subject, payload.into()) => sent.map_err(|_| BusError::Broken),
            () = self.jobs.broken() => Err(BusError::Broken),
            // A server that hangs fills the queue, and would keep this waiting for ever.
            Some(failed) = self.watchers.join_next() => Err(failed.unwrap_or(BusError::Broken)),
        }
    }

    /// Comes back as [`Event::Mark`], behind what the minions have sent so far.
    pub async fn mark(&mut self, mark: u64) -> Result<(), BusError> {
        self.publish(MARK.into(), mark.to_be_bytes().into()).await
    }

    /// Waits until the server has ended, and its port is free.
    pub async fn stop(self) {
        self.server.stop().await;
    }
}

fn read_message(message: Message) -> Option<Event> {
    if message.subject.as_str() == MARK {
        let mark = message.payload[..].try_into().ok()?;
        return Some(Event::Mark(u64::from_be_bytes(mark)));
    }
    subject::sender(&message.subject).map(|session| Event::Message(session, message.payload))
}

async fn connect_when_ready(access: &BusAccess) -> Result<BusConnection, BusConnectError> {
    let give_up = Instant::now() + ANSWER_LIMIT;
    loop {
        match BusConnection::open(access, QUEUE).await {
            Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(10)).await,
            outcome => return outcome,
        }
    }
}

/// Shows that the server has seen the subscriptions made so far, which `flush` does not.
async fn round_trip(connection: &BusConnection) -> Option<()> {
    let inbox = connection.client.new_inbox();
    let mut echo = connection.client.subscribe(inbox.clone()).await.ok()?;
    connection.client.publish(inbox, Bytes::new()).await.ok()?;
    tokio::time::timeout(ANSWER_LIMIT, echo.next())
        .await
        .ok()?
        .map(drop)
}

/// Counts probes and not time, so that a pause of this process is not blamed on the server.
async fn watch_for_hang(client: async_nats::Client) -> BusError {
    let inbox = client.new_inbox();
    let Ok(mut echoes) = client.subscribe(inbox.clone()).await else {
        return BusError::Broken;
    };
    let mut unanswered = 0;
    while unanswered < HUNG_AFTER_PROBES {
        drop(tokio::time::timeout(PROBE_EVERY, client.publish(inbox.clone(), Bytes::new())).await);
        sleep(PROBE_EVERY).await;
        unanswered += 1;
        while let Some(Some(_)) = echoes.next().now_or_never() {
            unanswered = 0;
        }
    }
    BusError::Hung
}

fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    claims::read_tags(bytes);
    str::from_utf8(bytes).ok().and_then(subject::sender);
}
