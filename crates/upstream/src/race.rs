//! Connects to the first of several addresses that answers.

use std::net::SocketAddr;
use std::time::Duration;

use brine_wire::WireError;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::sleep;

/// The head start of each address over the next. It is longer than any round trip on Earth, so the
/// order counts wherever the addresses work.
const HEAD_START: Duration = Duration::from_millis(600);

/// It allows for two lost packets.
const CONNECT_LIMIT: Duration = Duration::from_secs(4);

/// Takes the address that answered out of `addresses`, and so those that failed, each with a cause.
pub(crate) async fn connect(
    addresses: &mut Vec<SocketAddr>,
    causes: &mut Vec<String>,
) -> Option<(SocketAddr, TcpStream)> {
    let mut untried = addresses.clone().into_iter();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.extend(untried.next().map(async |address| {
            let connect = async { Ok(TcpStream::connect(address).await?) };
            (address, WireError::within(CONNECT_LIMIT, connect).await)
        }));
        let (address, outcome) = tokio::select! {
            ended = attempts.next() => ended?,
            () = sleep(HEAD_START) => continue,
        };
        addresses.retain(|other| *other != address);
        match outcome {
            Ok(stream) => return Some((address, stream)),
            Err(error) => causes.push(format!("{address}: {error}")),
        }
    }
}
