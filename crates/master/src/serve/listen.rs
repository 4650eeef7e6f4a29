//! Accepts connections, a bounded number at a time.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_os::log::{Chain, Repeats};
use brine_wire::WireError;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

const ERROR_PAUSE: Duration = Duration::from_millis(100);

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

/// Gives each connection a task. Past `most` at once, the next waits in the kernel's queue.
pub(crate) async fn serve<S, A, F>(
    most: usize,
    accept: impl Fn() -> A,
    handle: impl Fn(S) -> F,
) -> Infallible
where
    A: Future<Output = io::Result<S>>,
    F: Future<Output = Result<(), WireError>> + Send + 'static,
{
    let (room, mut repeats) = (Arc::new(Semaphore::new(most)), Repeats::default());
    loop {
        let permit = room.clone().acquire_owned().await;
        match accept().await {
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
