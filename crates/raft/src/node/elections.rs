//! Sends the heartbeats, calls the elections, and keeps the [`Lease`] in place of openraft.
//!
//! Every election begins with a pre-vote, so a node that alone has lost the leader deposes nobody.
//! No read or write rests on a lease: it only prevents needless elections.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::lease::{HEARTBEAT, Lease};
use crate::types::Raft;
use crate::{NodeId, View};

/// The pause after an election that had no winner, in milliseconds. It is multiplied by each of
/// [`RETRY_FACTORS`] in turn, so that a slow link gets its time and a quick one does not wait for long.
const RETRY_MS: std::ops::Range<u64> = 400..650;
const RETRY_FACTORS: [u64; 4] = [1, 1, 2, 3];

/// How long a node that is not eager leaves the election to others. If all are so, one must lead.
const RELUCTANCE: Duration = Duration::from_secs(8);

pub(super) struct Elections {
    raft: Raft,
    id: NodeId,
    views: watch::Receiver<View>,
    lease: Mutex<Lease>,
    is_eager: AtomicBool,
}

impl Elections {
    /// Its tasks end when Raft does.
    pub(super) fn start(raft: Raft, id: NodeId, views: watch::Receiver<View>) -> Arc<Self> {
        let elections = Arc::new(Self {
            raft,
            id,
            views,
            lease: Lease::new(Instant::now()).into(),
            is_eager: true.into(),
        });
        let own = elections.clone();
        tokio::spawn(async move {
            let mut views = own.views.clone();
            tokio::select! {
                () = own.send_heartbeats() => {}
                () = own.stand_when_due() => {}
                _ = views.wait_for(|_| false) => {}
            }
        });
        elections
    }

    pub(super) fn lease(&self) -> MutexGuard<'_, Lease> {
        self.lease.lock()
    }

    pub(super) fn set_eager(&self, is_eager: bool) {
        self.is_eager.store(is_eager, Ordering::Relaxed);
    }

    /// Ends openraft's own, longer lease for this term, as a leader that steps down would.
    pub(super) async fn release(&self) {
        if !self.raft.is_leader() {
            let vote = self.raft.metrics().borrow_watched().vote;
            let to_nobody = TransferLeaderRequest::new(vote, !self.id, None);
            // If Raft has stopped, it reports that itself.
            let _ = self.raft.handle_transfer_leader(to_nobody).await;
        }
    }

    async fn send_heartbeats(&self) {
        loop {
            sleep(HEARTBEAT).await;
            if self.raft.is_leader() {
                self.lease().wait_again(Instant::now());
                let _ = self.raft.trigger().heartbeat().await;
            }
        }
    }

    async fn stand_when_due(&self) {
        loop {
            let seen = *self.lease();
            let is_vacant = || *self.lease() == seen;
            let view = self.views.borrow().clone();
            let Some(turn) = seen.turn(&view, self.id) else {
                sleep(HEARTBEAT).await;
                continue;
            };
            let is_alone = view.is_majority(|id| id == self.id);
            if !is_alone || self.raft.is_leader() {
                sleep_until(turn.if_gone).await;
                if is_vacant() && !leader_is_gone(&view).await {
                    sleep_until(turn.if_silent).await;
                }
            }
            let vacant_since = Instant::now();
            for factor in RETRY_FACTORS.iter().cycle().take_while(|_| is_vacant()) {
                if self.is_eager.load(Ordering::Relaxed) || vacant_since.elapsed() > RELUCTANCE {
                    self.release().await;
                    let _ = self.raft.trigger().elect(true).await;
                }
                sleep(Duration::from_millis(rand::random_range(RETRY_MS) * factor)).await;
            }
        }
    }
}

/// Silence may be a slow disk or link. A port that refuses connections is no such case.
async fn leader_is_gone(view: &View) -> bool {
    let Some(leader) = view.leader.and_then(|id| view.member(id)) else {
        return false;
    };
    let address = &leader.contact.address;
    let connect = TcpStream::connect((address.host.as_str(), address.port));
    let is_gone = matches!(timeout(HEARTBEAT, connect).await, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused);
    if is_gone {
        tracing::info!("the leader at {address} is gone");
    }
    is_gone
}
