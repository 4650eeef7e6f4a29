//! Accepts connections, a bounded number at a time.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_os::log::{Chain, Repeats};
use brine_wire::WireError;
use brine_wire::open_files::Reserve;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

const ERROR_PAUSE: Duration = Duration::from_millis(100);

const REFUSAL_LIMIT: Duration = Duration::from_millis(500);

pub(crate) const SHORT_OF_FILES: &str = "this master is short of open files, and turns connections away; raise its hard limit (systemd: LimitNOFILE)";

/// `option` names the port in the config.
pub(crate) fn bind(interface: IpAddr, port: u16, option: &str) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(interface, port);
    let bound = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bound().with_context(|| format!("cannot listen on {address} ({option})"))
}

/// Gives each connection a task. Past `most` at once, the next waits in the kernel's queue. One that
/// does not leave the `reserve` of open files is closed at once.
pub(crate) async fn serve<S: AsRawFd, P, A, F>(
    most: usize,
    reserve: Reserve,
    accept: impl Fn() -> A,
    handle: impl Fn((S, P)) -> F,
) -> Infallible
where
    A: Future<Output = io::Result<(S, P)>>,
    F: Future<Output = Result<(), WireError>> + Send + 'static,
{
    serve_or_refuse(most, reserve, accept, handle, |_| std::future::ready(())).await
}

/// As [`serve`], but `refuse` has a moment to say why, for one connection at a time.
pub(crate) async fn serve_or_refuse<S: AsRawFd, P, A, F, R: Future>(
    most: usize,
    reserve: Reserve,
    accept: impl Fn() -> A,
    handle: impl Fn((S, P)) -> F,
    refuse: impl Fn(S) -> R,
) -> Infallible
where
    A: Future<Output = io::Result<(S, P)>>,
    F: Future<Output = Result<(), WireError>> + Send + 'static,
{
    let (room, mut repeats) = (Arc::new(Semaphore::new(most)), Repeats::default());
    loop {
        let permit = room.clone().acquire_owned().await;
        match accept().await {
            Ok((stream, _)) if !reserve.is_left_by(&stream) => {
                if repeats.is_new(SHORT_OF_FILES) {
                    tracing::error!("{SHORT_OF_FILES}");
                }
                let _ = tokio::time::timeout(REFUSAL_LIMIT, refuse(stream)).await;
            }
            Ok(stream) => {
                // Unboxed, the task would hold room for it twice.
                let work = Box::pin(handle(stream));
                tokio::spawn(async move {
                    if let Err(error) = work.await {
                        tracing::debug!(
                            "a connection ended: {}",
                            Chain(&error).to_string().escape_debug()
                        );
                    }
                    drop(permit);
                });
            }
            Err(error) => {
                if repeats.is_new(&error.to_string()) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                tokio::time::sleep(ERROR_PAUSE).await;
            }
        }
    }
}
