//! This master as a member of its cluster.

pub(crate) mod clock;
pub(crate) mod contact;
pub(crate) mod formation;
mod level;
pub(crate) mod membership;
pub(crate) mod peers;
mod replay;
pub(crate) mod replica;
pub(crate) mod root;
pub(crate) mod root_key;
pub(crate) mod storage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_config::MasterConfig;
/// The methods that a [`Cluster`] shares with its simulated double.
pub(crate) use brine_jobflow::Cluster as ClusterView;
use brine_jobflow::SharedLedger;
use brine_ledger::{Action, Command, Ledger, Origin, Receipt};
use brine_protocol::JobId;
use brine_protocol::ca::CaRefusal;
use brine_protocol::membership::{Contact, View};
use brine_protocol::session::AesKey;
use brine_protocol::{
    Address, Failure, FailureKind, Fingerprint, KdfSalt, NodeId, RequestId, Timestamp, codec,
};
use brine_raft::{Node, ProposeError};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RecursiveRwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use self::clock::SteadyClock;
use self::formation::Formation;
use self::peers::PeerPool;
use self::replica::Replica;
use self::root::Root;

/// How long a read waits for a quorum. It outlasts an election, and a second one.
const READ_LIMIT: Duration = Duration::from_secs(4);

/// How long a change may take. With the read before it, a command ends within ten seconds.
const CHANGE_LIMIT: Duration = Duration::from_millis(5500);

pub(crate) struct Cluster {
    pub(crate) config: MasterConfig,
    /// It follows the host's address, unless the config names one.
    pub(crate) contact: Mutex<Contact>,
    pub(crate) root: Arc<Root>,
    pub(crate) clock: SteadyClock,
    pub(crate) node: Node,
    pub(crate) replica: Arc<Replica>,
    pub(crate) peers: PeerPool,
    /// `None` for a master without the cluster options.
    pub(crate) formation: Option<Arc<Formation>>,
    /// Whether a leader has confirmed a quorum to this master lately. It is only a hint.
    pub(crate) has_quorum: AtomicBool,
    pub(crate) condition: Mutex<Condition>,
    /// Whether this master has been told to stop.
    pub(crate) is_leaving: AtomicBool,
}

/// What this master has last found of its ways to the others.
#[derive(Clone, Default)]
pub(crate) struct Condition {
    /// Why jobs cannot pass between it and a majority, if they cannot.
    pub(crate) trouble: Option<String>,
    pub(crate) quorum_latency: Option<Duration>,
}

/// Why a command was not committed, or may not have been.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommitError {
    #[error(transparent)]
    Raft(#[from] ProposeError),
    #[error(transparent)]
    AboveLevel(Failure),
}

impl CommitError {
    pub(crate) fn kind(&self) -> FailureKind {
        match self {
            Self::Raft(ProposeError::NoQuorum) => FailureKind::NoQuorum,
            Self::Raft(ProposeError::Unknown) => FailureKind::OutcomeUnknown,
            Self::AboveLevel(failure) => failure.kind,
        }
    }
}

impl ClusterView for Cluster {
    fn id(&self) -> NodeId {
        self.node.id()
    }

    fn cluster_name(&self) -> String {
        let options = self.config.cluster.as_ref();
        options.map_or_else(|| self.name(), |cluster| cluster.id.clone())
    }

    fn views(&self) -> watch::Receiver<View> {
        self.node.view()
    }

    fn ledger(&self) -> &SharedLedger {
        &self.replica.ledger
    }

    fn confirm_current(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { self.node.barrier(Instant::now() + READ_LIMIT).await.is_ok() })
    }

    fn is_fit(&self) -> bool {
        self.has_quorum()
            && !self.has_trouble()
            && !self.is_leaving.load(Ordering::Relaxed)
            && !self.is_drained()
    }

    fn derive_id(&self, name: &[u8]) -> JobId {
        self.root.derive_id(name)
    }

    fn aes_key(&self, ledger: &Ledger) -> AesKey {
        self.root.aes_key(ledger)
    }
}

impl Cluster {
    /// The ledger as applied here, which may lag; see [`ClusterView::confirm_current`].
    pub(crate) fn read(&self) -> RecursiveRwLockReadGuard<'_, Ledger> {
        self.ledger().read()
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.has_quorum.load(Ordering::Relaxed)
    }

    pub(crate) fn has_trouble(&self) -> bool {
        self.condition.lock().trouble.is_some()
    }

    pub(crate) fn contact(&self) -> Contact {
        self.contact.lock().clone()
    }

    pub(crate) fn leads(&self) -> bool {
        self.node.view().borrow().leader == Some(self.id())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.read().is_drained(self.id())
    }

    /// It stays the same when the root key changes.
    pub(crate) fn identity(&self) -> Fingerprint {
        self.root.founding_identity()
    }

    /// Whether a removed master may know this master's `cluster_secret`.
    pub(crate) fn is_secret_retired(&self) -> bool {
        self.retires_secret(&self.root.whole())
    }

    fn retires_secret(&self, key: &root_key::RootKey) -> bool {
        self.formation
            .as_ref()
            .is_some_and(|formation| key.generations.has_retired(formation.secret_fingerprint))
    }

    /// What a master that shows `cluster_secret` is given.
    pub(crate) fn key_for_joining(&self) -> root_key::RootKey {
        let key = self.root.whole();
        if self.retires_secret(&key) {
            key.withheld()
        } else {
            key
        }
    }

    /// What people call this master.
    pub(crate) fn name(&self) -> String {
        master_name(&self.view(), &self.contact().address)
    }

    pub(crate) async fn propose(
        &self,
        request: RequestId,
        who: &str,
        action: Action,
    ) -> Result<Receipt, CommitError> {
        Ok(self.submit(request, who, action).await?.0)
    }

    /// As [`Self::propose`], with the CA's refusal if there is one.
    pub(crate) async fn submit(
        &self,
        request: RequestId,
        who: &str,
        action: Action,
    ) -> Result<(Receipt, Option<CaRefusal>), CommitError> {
        if action.cluster_needs() > self.level() && !self.confirm_current().await {
            return Err(ProposeError::NoQuorum.into());
        }
        let command = self
            .command(request, who, action)
            .map_err(CommitError::AboveLevel)?;
        // Boxed, as it is large and a part of many other futures.
        let reply = Box::pin(self.node.propose(command, Instant::now() + CHANGE_LIMIT)).await?;
        Ok(codec::decode(&reply).map_err(|_| ProposeError::Unknown)?)
    }

    /// Every command for Raft is made here. One above the cluster's level is refused, since a
    /// master that cannot apply a committed command has to stop for good.
    fn command(&self, request: RequestId, who: &str, action: Action) -> Result<Vec<u8>, Failure> {
        Failure::unless_cluster_has(action.cluster_needs(), self.level())?;
        let origin = Origin {
            request,
            at: Timestamp::now(),
            who: who.to_owned(),
            master: self.name(),
        };
        Ok(codec::encode_leveled(&Command {
            origin,
            salt: KdfSalt::random(),
            action,
        }))
    }
}

/// A master's address as `cluster_peers` would give it: with the port only if ports differ.
pub(crate) fn master_name(view: &View, address: &Address) -> String {
    let mut members = view.members.iter();
    if members.all(|member| member.contact.address.port == address.port) {
        address.host.clone()
    } else {
        address.to_string()
    }
}
