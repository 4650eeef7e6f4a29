//! The world as one run of a master sees it: its clock and tasks, its ledger and its peers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_jobflow::clock::Clock;
use brine_jobflow::feeds::{Pull, Pulled, Subscriber};
use brine_jobflow::jobs::Work;
use brine_jobflow::{Cluster, Peers, Runtime, SharedLedger};
use brine_jobs::{Body, Fact};
use brine_ledger::{Action, Ledger};
use brine_protocol::membership::{Member, View};
use brine_protocol::session::AesKey;
use brine_protocol::{JobId, LogIndex, NodeId, Timestamp};
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::{Master, Running, call};
use crate::executor::{self, Process};
use crate::machine::Machine;
use crate::tier::Tier;
use crate::trace::{self, Seen, note};
use crate::{Plant, checker, dice, network};

/// How long a barrier or a proposal waits for a quorum.
const QUORUM_LIMIT: Duration = Duration::from_secs(5);

/// How often a master that is cut off tries the others again.
const RETRY_PAUSE: Duration = Duration::from_millis(300);

pub(crate) struct Node {
    pub(crate) tier: Arc<Tier>,
    pub(crate) process: Process,
    pub(crate) machine: Arc<Machine>,
    pub(super) clock: Clock,
    id: NodeId,
    ledger: SharedLedger,
    applied: watch::Sender<usize>,
    is_fit: AtomicBool,
    view: watch::Sender<View>,
}

impl Node {
    pub(super) fn new(tier: Arc<Tier>, id: NodeId, process: Process, clock: Clock) -> Arc<Self> {
        let node = Self {
            machine: tier.master(id).machine.clone(),
            view: watch::Sender::new(View {
                leader: None,
                members: tier.members.clone(),
            }),
            tier,
            process,
            clock,
            id,
            ledger: SharedLedger::default(),
            applied: watch::Sender::new(0),
            is_fit: true.into(),
        };
        // A master serves nothing before it has applied the founding of its cluster.
        let on_disk = node.master().state.lock().applied.max(1);
        (0..on_disk).for_each(|_| node.apply_next(false));
        Arc::new(node)
    }

    pub(crate) fn master(&self) -> &Master {
        self.tier.master(self.id)
    }

    pub(super) fn check_fitness(&self, has_trouble: bool) {
        let is_fit = self.tier.has_majority(self.id) && !has_trouble
            || self.tier.plant == Some(Plant::NoMasterGivesWay);
        self.is_fit.store(is_fit, Ordering::Relaxed);
    }

    fn apply_next(&self, is_fresh: bool) {
        let applied = *self.applied.borrow() + 1;
        let record = self
            .ledger
            .read()
            .decide(&self.tier.log.borrow()[applied - 1]);
        match record {
            Some(record) if is_fresh => {
                self.ledger
                    .apply_fresh(applied as LogIndex, &record, self.now())
            }
            Some(record) => self.ledger.apply(applied as LogIndex, &record),
            None => {}
        }
        self.master().state.lock().applied = applied;
        self.applied.send_replace(applied);
    }

    /// Applies each committed entry, some time after it was committed.
    pub(super) async fn follow_log(self: Arc<Self>) {
        let mut log = self.tier.log.subscribe();
        while (log.wait_for(|log| log.len() > *self.applied.borrow()).await).is_ok() {
            self.reach_majority().await;
            executor::sleep(network::latency() + network::disk_latency()).await;
            self.apply_next(true);
        }
    }

    /// A master hears of an election late, and not at all while it is cut off. So two can both believe that they lead.
    pub(super) async fn follow_leader(self: Arc<Self>) {
        loop {
            if self.tier.has_majority(self.id) {
                let mut leader = self.tier.leader.lock();
                let has_lost = |id| !self.tier.master(id).is_awake() || !self.tier.has_majority(id);
                if leader.is_some_and(|id| id != self.id && (has_lost(id) || dice::percent(1))) {
                    note!("{} is elected", self.machine.name);
                    trace::count(Seen::LeaderChanged);
                    *leader = Some(self.id);
                }
                self.view.send_if_modified(|view| {
                    std::mem::replace(&mut view.leader, *leader) != *leader
                });
            }
            executor::sleep(dice::millis(100..=1_500)).await;
        }
    }

    async fn reach_majority(&self) {
        while !self.tier.has_majority(self.id) {
            executor::sleep(RETRY_PAUSE).await;
        }
    }

    async fn applied(&self, index: usize) {
        let _ = self
            .applied
            .subscribe()
            .wait_for(|applied| *applied >= index)
            .await;
    }

    /// Returns the command's index once it is applied here. After `None` it may still take effect.
    pub(crate) async fn propose(&self, action: Action) -> Option<LogIndex> {
        let commit = async {
            executor::sleep(network::latency()).await;
            self.reach_majority().await;
            let index = self.tier.commit(action);
            self.applied(index as usize).await;
            index
        };
        executor::within(QUORUM_LIMIT, commit).await
    }
}

impl Runtime for Node {
    fn now(&self) -> Timestamp {
        self.clock.at(self.machine.uptime())
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        let machine = self.machine.clone();
        let until = machine.uptime().saturating_add(span);
        Box::pin(async move { machine.sleep_until(until).await })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.process.spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let wait = executor::sleep(network::disk_latency());
        self.process.spawn(async move {
            wait.await;
            work();
        });
    }
}

impl Cluster for Node {
    fn id(&self) -> NodeId {
        self.id
    }

    fn cluster_name(&self) -> String {
        self.tier.name.into()
    }

    fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    fn ledger(&self) -> &SharedLedger {
        &self.ledger
    }

    fn confirm_current(&self) -> BoxFuture<'_, bool> {
        let barrier = async {
            self.reach_majority().await;
            let committed = self.tier.log.borrow().len();
            executor::sleep(network::latency()).await;
            self.applied(committed).await;
        };
        Box::pin(async { executor::within(QUORUM_LIMIT, barrier).await.is_some() })
    }

    fn is_fit(&self) -> bool {
        self.is_fit.load(Ordering::Relaxed)
    }

    fn derive_id(&self, name: &[u8]) -> JobId {
        let own = [self.id as u8 * u8::from(self.tier.plant == Some(Plant::IdsAreNotShared))];
        let key = self.tier.root_key.derive("ids", &[name, &own].concat());
        JobId(key.expose().first_chunk().copied().unwrap_or_default())
    }

    fn aes_key(&self, ledger: &Ledger) -> AesKey {
        AesKey {
            identities: Vec::new(),
            epoch: ledger.epoch(),
            key: self.tier.root_key.derive("aes", &ledger.salt().0),
        }
    }
}

impl Peers for Node {
    fn pull<'a>(
        &'a self,
        from: &'a Member,
        pull: Pull,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Pulled>> {
        let answer = move |peer: Arc<Running>| async move {
            let mut pulled = peer.feeds.answer_pull(pull).await.ok()?;
            if peer.node.tier.plant == Some(Plant::PeersHideDeliveries) {
                hide_deliveries(&mut pulled);
            }
            Some(pulled)
        };
        Box::pin(call(&self.machine, &self.tier, from.id, limit, answer))
    }

    fn work_on<'a>(
        &'a self,
        at: &'a Member,
        job: JobId,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Work>> {
        let answer = move |peer: Arc<Running>| async move { Some(peer.jobs.work_on(job).await) };
        Box::pin(call(&self.machine, &self.tier, at.id, limit, answer))
    }
}

fn hide_deliveries(pulled: &mut Pulled) {
    for entry in &mut pulled.entries {
        if let Body::Fact(_, Fact::Sent(recipients)) = &mut entry.body {
            recipients.clear();
        }
    }
}

impl Subscriber for Node {
    fn stored(&self, job: JobId, fact: &Fact, appended_at: Timestamp) {
        self.tier.last_writer.send_replace(self.id);
        checker::stored(self, job, fact, self.now().micros() - appended_at.micros());
    }
}
