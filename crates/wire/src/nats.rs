//! A client's connection to one master's bus.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectOptions, Event};
use brine_protocol::Address;
use brine_protocol::login::BusAccess;
use futures_util::future::BoxFuture;
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::tls::HANDSHAKE_LIMIT;

/// How many messages wait to be written before a publish has to.
const SEND_QUEUE: usize = 256;

/// To begin with. It grows to hold a large message, and the default of 64 KiB is all in use over time.
const READ_BUFFER: u16 = 2048;

/// Every owner has heartbeats of its own, so the client's would only be a cost.
const PING_EVERY: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum BusConnectError {
    #[error("cannot hold the bus's certificate")]
    Certificate(#[from] io::Error),
    #[error("cannot connect to the bus at {0}: {1}")]
    Connect(Address, ConnectError),
}

impl BusConnectError {
    /// Whether a bus answered with another certificate than the one that was expected.
    pub fn is_another_bus(&self) -> bool {
        let Self::Connect(_, error) = self else {
            return false;
        };
        let cause = std::error::Error::source(error)
            .and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
    }
}

/// Once it breaks it stays broken: what was missed meanwhile is unknown, so its owner starts anew.
pub struct BusConnection {
    pub client: Client,
    broken: watch::Receiver<bool>,
}

impl BusConnection {
    /// Each subscription will queue at most `queue` messages, and drop the rest.
    ///
    /// The future is boxed so that the NATS client is compiled once, with this crate, and not again
    /// with each caller.
    pub fn open(access: &BusAccess, queue: usize) -> BoxFuture<'_, Result<Self, BusConnectError>> {
        Box::pin(Self::connect(access, queue))
    }

    async fn connect(access: &BusAccess, queue: usize) -> Result<Self, BusConnectError> {
        crate::tls::set_default_provider();
        let path = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let certificate = certificate_file(&access.certificate)?;
        let mut options = ConnectOptions::with_jwt(access.token.clone(), async |_| Ok(Vec::new()))
            .add_root_certificates(path(&certificate));
        let mut own = None;
        if !access.client_certificate.is_empty() {
            let file = own.insert(certificate_file(&access.client_certificate)?);
            options = options.add_client_certificate(path(file), path(file));
        }

        let (breaker, broken) = watch::channel(false);
        // The client reads the paths for as long as it lives, so it owns the files.
        let owned = Arc::new((breaker, certificate, own));
        let client = options
            .require_tls(true)
            .tls_server_name(BusAccess::SERVER_NAME)
            .ignore_discovered_servers()
            .max_reconnects(1)
            .connection_timeout(HANDSHAKE_LIMIT)
            .ping_interval(PING_EVERY)
            .subscription_capacity(queue)
            .client_capacity(SEND_QUEUE)
            .read_buffer_capacity(READ_BUFFER)
            .event_callback(move |event| {
                if matches!(event, Event::Disconnected | Event::Closed) {
                    owned.0.send_replace(true);
                }
                async {}
            })
            .connect(format!("tls://{}", access.address))
            .await
            .map_err(|error| BusConnectError::Connect(access.address.clone(), error))?;
        Ok(Self { client, broken })
    }

    pub fn broken(&self) -> impl Future<Output = ()> + use<> {
        let mut broken = self.broken.clone();
        // An error means that the client has ended, which is a break as well.
        async move { drop(broken.wait_for(|broken| *broken).await) }
    }
}

/// async-nats takes certificates only from a file, and a full disk must not keep a minion away.
/// Connections to one bus share the file, so that each takes one descriptor.
fn certificate_file(pem: &str) -> io::Result<Arc<File>> {
    static OPEN: Mutex<Vec<(String, Weak<File>)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    open.retain(|(_, file)| file.strong_count() > 0);
    let same = open.iter().find(|(held, _)| held == pem);
    if let Some(file) = same.and_then(|(_, file)| file.upgrade()) {
        return Ok(file);
    }
    let mut file = File::from(memfd_create("bus certificate", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(pem.as_bytes())?;
    let file = Arc::new(file);
    open.push((pem.to_owned(), Arc::downgrade(&file)));
    Ok(file)
}
