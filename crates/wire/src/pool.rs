use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use brine_protocol::{Address, Leveled};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::WireError;
use crate::tls::{PeerTls, TlsChannel};

/// How long an unused connection is kept.
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(60);

/// How many unused connections are kept to one address. A rollout of new keys uses 128 at once.
const MAX_KEPT: usize = 144;

/// Requests and answers over reused connections. Each call has a connection to itself, so a slow
/// one delays no other.
pub struct Pool {
    peer_tls: PeerTls,
    protocol: &'static str,
    idle: Mutex<HashMap<Address, Vec<(Instant, TlsChannel)>>>,
}

impl Pool {
    pub fn new(peer_tls: PeerTls, protocol: &'static str) -> Self {
        Self {
            peer_tls,
            protocol,
            idle: Mutex::default(),
        }
    }

    /// The call may take any time. It fails once its bytes have stood still for `limit`.
    pub async fn call<Q: Serialize + Leveled, A: DeserializeOwned>(
        &self,
        to: &Address,
        request: &Q,
        limit: Duration,
    ) -> Result<A, WireError> {
        let mut channel = match self.take(to) {
            Some(channel) => channel,
            None => WireError::within(limit, self.peer_tls.connect(to, self.protocol)).await?,
        };
        let exchange = async {
            channel.send_unless_stalled(request, limit).await?;
            channel.receive_unless_stalled(limit).await
        };
        let answer = exchange.await;
        match answer {
            Ok(_) => self.keep(to, channel),
            // A firewall that has forgotten this connection, or a peer that has hung up, has done so with the idle ones too.
            Err(WireError::Timeout(_) | WireError::Closed | WireError::Io(_)) => {
                drop(self.idle.lock().remove(to))
            }
            Err(_) => {}
        }
        answer
    }

    /// For a request that may arrive twice. A master hangs up on all its peers when a root key is retired.
    pub async fn call_again_if_cut<Q: Serialize + Leveled, A: DeserializeOwned>(
        &self,
        to: &Address,
        request: &Q,
        limit: Duration,
    ) -> Result<A, WireError> {
        match self.call(to, request, limit).await {
            Err(WireError::Closed) => {}
            Err(WireError::Io(error))
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                ) => {}
            answer => return answer,
        }
        self.call(to, request, limit).await
    }

    fn take(&self, to: &Address) -> Option<TlsChannel> {
        let mut idle = self.idle.lock();
        let kept = idle.get_mut(to)?;
        while let Some((since, mut channel)) = kept.pop() {
            if since.elapsed() < MAX_IDLE && channel.closed().now_or_never().is_none() {
                return Some(channel);
            }
        }
        None
    }

    fn keep(&self, to: &Address, channel: TlsChannel) {
        let mut idle = self.idle.lock();
        let kept = idle.entry(to.clone()).or_default();
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push((Instant::now(), channel));
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::session::Up;
    use brine_protocol::{Secret, SigningKey};
    use tokio::net::TcpListener;

    use super::*;
    use crate::tls::IncomingTls;

    #[tokio::test]
    async fn a_call_that_is_cut_is_made_once_more() {
        let tls = PeerTls::new(&SigningKey::from_seed(&Secret::random()));
        let (pool, listener) = (
            Pool::new(tls.clone(), "test"),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let address = listener.local_addr().unwrap().into();
        tokio::spawn(async move {
            for number in 1.. {
                let mut caller = IncomingTls::greet(listener.accept().await?.0).await?;
                caller.choose("test");
                let mut channel = tls.accept(caller).await?;
                channel.receive::<Up>().await?;
                if number >= 4 {
                    channel.send(&Up::WantsCredit(number)).await?;
                }
            }
            Ok::<_, WireError>(())
        });
        let call = || pool.call_again_if_cut::<_, Up>(&address, &Up::WantsCredit(0), MAX_IDLE);
        assert!(matches!(call().await, Err(WireError::Closed)));
        assert_eq!(call().await.unwrap(), Up::WantsCredit(4));
    }
}
