//! Puts keys that are not accepted to the ledger, at a rate that all addresses share.

use std::net::IpAddr;
use std::time::Duration;

use brine_access::{Shares, Throttle};
use brine_ledger::{Action, MAX_UNACCEPTED, PolicyDecision, Standing};
use brine_protocol::RequestId;
use brine_protocol::login::Applicant;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::serve::Master;

/// Requests enter the ledger at most this often on each master.
const SPACING: Duration = Duration::from_micros(500);

/// How many wait for their turn, which takes 4 s. Another is sent away, and comes again.
const QUEUE: usize = 8000;

/// The most requests on their way to the leader, each on a connection of its own, and how long one
/// waits to be among them.
const MAX_PROPOSALS: usize = 128;
const PROPOSAL_WAIT: Duration = Duration::from_secs(4);

/// Once the ledger's room for keys that await an operator is half full, one address can add this
/// many more, and then one a minute.
const LAST_OF_ONE: u32 = 1000;

const BUSY: &str = "this master is busy with other new keys";

pub(super) struct KeyRequests {
    queue: Shares<IpAddr>,
    next_turn: Mutex<Instant>,
    proposals: Semaphore,
    when_crowded: Mutex<Throttle<IpAddr>>,
}

impl KeyRequests {
    pub(super) fn new() -> Self {
        Self {
            queue: Shares::new(QUEUE),
            next_turn: Instant::now().into(),
            proposals: Semaphore::new(MAX_PROPOSALS),
            when_crowded: Throttle::new(LAST_OF_ONE, Duration::from_secs(60)).into(),
        }
    }

    /// Puts the key to the ledger with this master's policy. Returns false if that would change
    /// nothing.
    pub(super) async fn put(
        &self,
        master: &Master,
        applicant: &Applicant,
        from: IpAddr,
    ) -> Result<bool, String> {
        let (cluster, id, key) = (&master.cluster, applicant.id(), applicant.key());
        let fingerprint = key.fingerprint();
        let was_deleted = cluster.read().was_deleted(id, fingerprint);
        let judgement = master
            .policy
            .judge(id, cluster.replica.accepted_at(id), was_deleted);
        let verdict = judgement.verdict;
        if !cluster.read().would_record(id, key, verdict) {
            return Ok(false);
        }
        let unaccepted = cluster.read().count_unaccepted();
        if matches!(verdict, PolicyDecision::Hold | PolicyDecision::Reject)
            && unaccepted >= MAX_UNACCEPTED / 2
            && self
                .when_crowded
                .lock()
                .take(from, Instant::now().into_std())
                .is_err()
        {
            return Err(format!(
                "{unaccepted} keys await an operator, and many are from this address; delete some"
            ));
        }
        let _queued = self.queue.take(from).ok_or(BUSY)?;
        sleep_until(self.take_turn()).await;
        let _permit = timeout(PROPOSAL_WAIT, self.proposals.acquire())
            .await
            .map_err(|_| BUSY)?;
        let request = Action::Request {
            id: id.clone(),
            key: key.clone(),
            verdict,
        };
        let proposed = cluster
            .propose(RequestId::random(), judgement.who, request)
            .await;
        proposed.map_err(|error| error.to_string())?;

        let standing = cluster.read().standing(id, fingerprint);
        match standing {
            Standing::Accepted { .. } => master.policy.consume(id, judgement),
            Standing::Denied { held, .. } => {
                tracing::warn!("denied the key {fingerprint}, as the key {held} holds the id {id}");
            }
            Standing::Pending if id.is_branch() => tracing::warn!(
                "the branch {} asks to join. No policy accepts a branch; `{}` does",
                id.name(),
                id.accept_command()
            ),
            Standing::Pending if was_deleted => tracing::info!(
                "{id} is back with the key that was deleted. No policy accepts that; `{}` does",
                id.accept_command()
            ),
            Standing::Unknown | Standing::Pending | Standing::Rejected => {}
        }
        Ok(true)
    }

    fn take_turn(&self) -> Instant {
        let mut next = self.next_turn.lock();
        let turn = Instant::now().max(*next);
        *next = turn + SPACING;
        turn
    }
}
