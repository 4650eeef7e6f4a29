//! What the parts of a running master share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_config::MasterConfig;
use brine_protocol::session::patience;
use brine_protocol::{Address, Fingerprint};
use brine_raft::{Contact, Member, Node, View};

use crate::access::Access;
use crate::branches::Branches;
use crate::clock::Clock;
use crate::clones::Clones;
use crate::dispatch::Dispatch;
use crate::feeds::Feeds;
use crate::formation::{Formation, Intent};
use crate::keys::Keys;
use crate::metrics::Counters;
use crate::pace;
use crate::peers::Peers;
use crate::policy::Policy;
use crate::root_key::RootKey;
use crate::roster::Notes;

pub(crate) struct Master {
    pub(crate) config: MasterConfig,
    pub(crate) contact: Contact,
    pub(crate) root: RootKey,
    pub(crate) clock: Clock,
    pub(crate) node: Arc<Node>,
    pub(crate) keys: Keys,
    pub(crate) policy: Policy,
    pub(crate) access: Arc<Access>,
    pub(crate) ca: crate::ca::Cache,
    pub(crate) peers: Peers,
    pub(crate) feeds: Feeds,
    pub(crate) roster: Notes,
    pub(crate) dispatch: Dispatch,
    pub(crate) branches: Branches,
    /// `None` for a master without the cluster options.
    pub(crate) formation: Option<Arc<Formation>>,
    /// Whether a leader has confirmed a quorum to this master lately. Only ever a hint.
    pub(crate) has_quorum: AtomicBool,
    /// Whether it has been told to stop.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) clones: Clones,
    pub(crate) counters: Counters,
}

/// How far a master has come since it started.
#[derive(Clone)]
pub(crate) enum Stage {
    /// It is reading its disk.
    Opening,
    /// It is in no cluster yet.
    Forming(Intent),
    /// It runs Raft, and has yet to become a voter that knows the whole ledger.
    CatchingUp(Arc<Master>),
    Serving(Arc<Master>),
}

impl Stage {
    pub(crate) fn master(&self) -> Option<Arc<Master>> {
        match self {
            Self::Opening | Self::Forming(_) => None,
            Self::CatchingUp(master) | Self::Serving(master) => Some(master.clone()),
        }
    }

    /// The master, or why it cannot serve.
    pub(crate) fn serving(&self) -> Result<Arc<Master>, String> {
        Err(match self {
            Self::Serving(master) => return Ok(master.clone()),
            Self::Opening => "this master is still starting".into(),
            Self::Forming(intent) => {
                format!(
                    "this master has no cluster yet, and so no quorum: {}",
                    intent.waiting_for
                )
            }
            Self::CatchingUp(_) => {
                "this master has not caught up with its cluster yet, for which it needs a quorum"
                    .into()
            }
        })
    }
}

impl Master {
    pub(crate) fn view(&self) -> View {
        self.node.view().borrow().clone()
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.has_quorum.load(Ordering::Relaxed)
    }

    pub(crate) fn leads(&self) -> bool {
        self.node.view().borrow().leader == Some(self.node.id())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.keys.read().is_drained(self.node.id())
    }

    /// Whether minions and syndics should stay here, and come here, if they have a choice.
    pub(crate) fn is_fit(&self) -> bool {
        self.has_quorum() && !self.is_leaving.load(Ordering::Relaxed) && !self.is_drained()
    }

    /// How long a minion of this cluster stays with a master that has gone silent.
    pub(crate) fn minions_patience(&self) -> Duration {
        let interval = self.config.heartbeat_interval;
        patience(
            interval,
            pace::rest(interval, self.keys.read().count_accepted()),
        )
    }

    /// Every member but this one.
    pub(crate) fn others(&self) -> Vec<Member> {
        self.view()
            .members
            .into_iter()
            .filter(|member| member.id != self.node.id())
            .collect()
    }

    /// The login address of every voter.
    pub(crate) fn login_addresses(&self) -> Vec<Address> {
        let voters = self
            .view()
            .members
            .into_iter()
            .filter(|member| member.votes);
        voters
            .map(|member| member.contact.address.with_port(member.contact.client_port))
            .collect()
    }

    /// A master alone names none: those who reach it have an address that works.
    pub(crate) fn masters_to_announce(&self) -> Vec<Address> {
        Some(self.login_addresses())
            .filter(|all| all.len() > 1)
            .unwrap_or_default()
    }

    /// What people call this cluster.
    pub(crate) fn cluster_name(&self) -> String {
        self.config
            .cluster
            .as_ref()
            .map_or_else(|| self.name(), |cluster| cluster.id.clone())
    }

    pub(crate) fn identity(&self) -> Fingerprint {
        self.root.identity().public().fingerprint()
    }

    pub(crate) fn name(&self) -> String {
        name(&self.view(), &self.contact.address)
    }
}

/// A master's address as `cluster_peers` would give it: with the port only if ports differ.
pub(crate) fn name(view: &View, address: &Address) -> String {
    if view
        .members
        .iter()
        .all(|member| member.contact.address.port == address.port)
    {
        address.host.clone()
    } else {
        address.to_string()
    }
}
