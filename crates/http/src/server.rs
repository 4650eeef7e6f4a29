//! Accepts connections, and hands each request on.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::share::{has_share, network_of};
use brine_wire::open_files::Reserve;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{setsockopt, sockopt};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{Body, Head, Response};

const MAX_CONNECTIONS: usize = 1024;
const MAX_CONNECTIONS_OF_ONE: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;

/// How long a peer has for the handshake, for a request's head, and between requests.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a peer may take nothing of an answer, before it is dropped.
const STALL_LIMIT_MILLIS: u32 = 60_000;

const ERROR_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Security {
    Tls(Arc<ServerConfig>),
    Plain,
}

#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// The client's certificate, in DER. The handshake has proved its key, its issuer and its dates.
    pub certificate: Option<Arc<[u8]>>,
}

impl Peer {
    /// The address under which this peer's limits are counted.
    pub fn network(&self) -> IpAddr {
        network_of(self.address)
    }
}

/// `security` is asked for each connection, which is closed if there is none yet.
pub async fn serve<H, F>(
    listener: TcpListener,
    security: impl Fn() -> Option<Security>,
    handle: H,
) -> Infallible
where
    H: Fn(Peer, Head, Body) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let (mut connections, mut networks) = (JoinSet::new(), HashMap::new());
    loop {
        let accepted = tokio::select! {
            biased;
            Some(ended) = connections.join_next_with_id() => {
                networks.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                continue;
            }
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        let Ok((stream, from)) = accepted else {
            sleep(ERROR_PAUSE).await;
            continue;
        };
        let peer = Peer {
            address: from.ip().to_canonical(),
            certificate: None,
        };
        let network = peer.network();
        let held = networks.values().filter(|other| **other == network).count();
        let has_room = held < MAX_CONNECTIONS_OF_ONE
            && has_share(held, networks.len(), MAX_CONNECTIONS)
            && Reserve::FROM_STRANGERS.is_left_by(&stream);
        if let Some(security) = security().filter(|_| has_room) {
            let handle = handle.clone();
            let task = connections.spawn(async move {
                if let Err(error) = connect(stream, security, peer, handle).await {
                    tracing::debug!("the connection of {from} ended: {error}");
                }
            });
            networks.insert(task.id(), network);
        }
    }
}

async fn connect<F>(
    stream: TcpStream,
    security: Security,
    mut peer: Peer,
    handle: impl Fn(Peer, Head, Body) -> F,
) -> io::Result<()>
where
    F: Future<Output = Response>,
{
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::TcpUserTimeout, &STALL_LIMIT_MILLIS)?;
    // A listener for events may vanish while there is nothing to send it.
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &(STALL_LIMIT_MILLIS / 1000))?;
    let Security::Tls(config) = security else {
        return converse(stream, peer, handle).await;
    };
    let stream = timeout(PATIENCE, TlsAcceptor::from(config).accept(stream)).await??;
    let chain = stream.get_ref().1.peer_certificates();
    peer.certificate = chain.and_then(<[_]>::first).map(|own| own[..].into());
    converse(stream, peer, handle).await
}

async fn converse<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    handle: impl Fn(Peer, Head, Body) -> F,
) -> io::Result<()>
where
    F: Future<Output = Response>,
{
    let service = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let (head, body) = request.into_parts();
        let answer = handle(peer.clone(), head, Body(axum::body::Body::new(body)));
        async move { Ok::<_, Infallible>(answer.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}
