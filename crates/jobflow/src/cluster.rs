//! What the work on jobs needs of the cluster: its members, its ledger, and the other masters.

use std::time::Duration;

use brine_ledger::{Event, Ledger, Record};
use brine_protocol::membership::{Member, View};
use brine_protocol::session::AesKey;
use brine_protocol::{Address, Failure, FleetPath, JobId, Level, LogIndex, NodeId, Timestamp};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RecursiveRwLock, RecursiveRwLockReadGuard};
use tokio::sync::watch;

use crate::feeds::{Pull, Pulled};
use crate::jobs::Work;
use crate::waiters::{Waiter, Waiters};

/// One master's view of its cluster.
pub trait Cluster: Send + Sync + 'static {
    fn id(&self) -> NodeId;

    /// What people call the cluster.
    fn cluster_name(&self) -> String;

    fn views(&self) -> watch::Receiver<View>;

    fn ledger(&self) -> &SharedLedger;

    /// Waits until the ledger here holds every change that was made before the call. Returns false
    /// if there is no quorum.
    fn confirm_current(&self) -> BoxFuture<'_, bool>;

    /// Whether minions and syndics should stay here, and come here, if they have a choice.
    fn is_fit(&self) -> bool;

    /// The AES key of the epoch that `ledger` is in.
    fn aes_key(&self, ledger: &Ledger) -> AesKey;

    /// The identity that every master gives to what `name` names, and that nobody else can guess.
    fn derive_id(&self, name: &[u8]) -> JobId;

    fn view(&self) -> View {
        self.views().borrow().clone()
    }

    /// The cluster's level, as applied here. It never falls.
    fn level(&self) -> Level {
        self.ledger().read().level()
    }

    /// Every member but this one.
    fn others(&self) -> Vec<Member> {
        let mut members = self.view().members;
        members.retain(|member| member.id != self.id());
        members
    }

    /// The login address of every voter.
    fn login_addresses(&self) -> Vec<Address> {
        let voters = self
            .view()
            .members
            .into_iter()
            .filter(|member| member.votes);
        voters
            .map(|member| member.contact.login_address())
            .collect()
    }

    /// The masters that minions and syndics are told of. A master alone names none, since those who
    /// reach it already have an address that works.
    fn masters_to_announce(&self) -> Vec<Address> {
        Some(self.login_addresses())
            .filter(|all| all.len() > 1)
            .unwrap_or_default()
    }

    /// Makes sure that the ledger here is current, unless the operator can do without.
    fn require_current(&self, allow_stale: bool) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let is_usable = allow_stale || self.confirm_current().await;
            is_usable.then_some(()).ok_or_else(Failure::no_quorum)
        })
    }
}

/// Calls to another master. Each gives `None` once that master has been silent for `limit`.
pub trait Peers: Send + Sync + 'static {
    /// Answered by [`crate::Feeds::answer_pull`].
    fn pull<'a>(
        &'a self,
        from: &'a Member,
        pull: Pull,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Pulled>>;

    /// Answered by [`crate::Jobs::work_on`].
    fn work_on<'a>(
        &'a self,
        at: &'a Member,
        job: JobId,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Work>>;
}

/// The ledger as one master has applied it, which may lag; see [`Cluster::confirm_current`].
#[derive(Default)]
pub struct SharedLedger {
    ledger: RecursiveRwLock<Ledger>,
    by_minion: Waiters<FleetPath>,
    changes: watch::Sender<()>,
    last_accept: Mutex<Option<Timestamp>>,
}

impl SharedLedger {
    /// A reader does not queue behind a waiting writer. If it did, a second read while a guard is
    /// alive would hang the whole master.
    pub fn read(&self) -> RecursiveRwLockReadGuard<'_, Ledger> {
        self.ledger.read()
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn watch_minion(&self, id: &FleetPath) -> Waiter<'_, FleetPath> {
        self.by_minion.subscribe(id.clone())
    }

    /// Waits until the record at `index` is applied.
    pub async fn reached(&self, index: LogIndex) {
        let mut changes = self.watch();
        while self.read().index() < index && changes.changed().await.is_ok() {}
    }

    pub fn apply(&self, index: LogIndex, record: &Record) {
        self.ledger.write().apply(index, record);
        self.by_minion
            .wake(record.events.iter().filter_map(Event::minion));
        self.changes.send_replace(());
    }

    /// As [`Self::apply`], for a record that has just been decided. If it accepts a key, jobs wait
    /// a moment for the newcomer's grains.
    pub fn apply_fresh(&self, index: LogIndex, record: &Record, now: Timestamp) {
        let is_accept = |event: &Event| matches!(event, Event::KeyAccepted { .. });
        if record.events.iter().any(is_accept) {
            *self.last_accept.lock() = Some(now);
        }
        self.apply(index, record);
    }

    pub(crate) fn last_accept(&self) -> Option<Timestamp> {
        *self.last_accept.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_read_passes_a_writer_that_waits_for_the_first() {
        let shared = SharedLedger::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..200).for_each(|_| drop(shared.ledger.write())));
            while !writer.is_finished() {
                let first = shared.read();
                std::thread::yield_now();
                assert_eq!(shared.read().index(), first.index());
                drop(first);
                std::thread::yield_now();
            }
        });
    }
}
