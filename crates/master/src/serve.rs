//! The listeners: for minions and syndics, operators, other masters, and monitoring.

mod files;
pub(crate) mod listen;
pub(crate) mod login;
pub(crate) mod metrics;
mod mine;
pub(crate) mod operator;
pub(crate) mod peers;
mod pushed;
mod report;
mod uplink;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use brine_jobflow::{Feeds, Jobs};
use brine_protocol::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::access::Access;
use crate::access::policy::Policy;
use crate::automation::Automation;
use crate::branches::Branches;
use crate::ca::Ca;
use crate::cluster::Cluster;
use crate::cluster::formation::Intent;
use crate::events::Events;
use crate::minions::Minions;
use crate::revisions::Revisions;
use crate::revisions::turns::Turns;

/// Every part of a running master. A listener hands each request on to the part that it is for.
pub(crate) struct Master {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) access: Arc<Access>,
    pub(crate) audit: crate::audit::Audit,
    pub(crate) policy: Arc<Policy>,
    pub(crate) events: Arc<Events>,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) automation: Arc<Automation>,
    pub(crate) minions: Arc<Minions>,
    pub(crate) branches: Branches,
    pub(crate) ca: Arc<Ca>,
    pub(crate) revisions: Arc<Revisions>,
    /// The connections for files that each minion and branch has.
    pub(crate) file_turns: Turns,
    /// Each minion has one question to the mine at a time.
    pub(crate) mine_turns: Turns,
    /// The live links to the tier above, of the syndics beside this master.
    pub(crate) uplinks: AtomicUsize,
    /// Why the last reload of the config failed, if it did.
    pub(crate) reload_failure: Mutex<Option<String>>,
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
    pub(crate) fn serving(&self) -> Result<Arc<Master>, Failure> {
        let cause = match self {
            Self::Serving(master) => return Ok(master.clone()),
            Self::Opening => "this master is still starting".into(),
            Self::Forming(intent) => format!(
                "this master has no cluster yet, and so no quorum: {}",
                intent.waiting_for
            ),
            Self::CatchingUp(_) => {
                "this master has not caught up with its cluster yet, for which it needs a quorum"
                    .into()
            }
        };
        Err(FailureKind::NoQuorum.because(cause))
    }
}
