//! One cluster of masters, with a model of Raft.
//!
//! The model is one log of real ledger commands. A command is committed, a barrier passes and a
//! master hears of new entries only while that master is connected to a running majority.

use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Cluster;
use brine_ledger::{Action, Command, Ledger, Origin};
use brine_protocol::membership::{Contact, Member};
use brine_protocol::{
    Address, Fingerprint, FleetPath, KdfSalt, Level, LogIndex, NodeId, RequestId, Secret, Timestamp,
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::machine::Machine;
use crate::master::{Master, Running};
use crate::{Plant, checker, dice, executor};

/// For how long a minion waits for one master, before it tries the next as well.
const HEAD_START: Duration = Duration::from_millis(600);

pub(crate) struct Tier {
    pub(crate) name: &'static str,
    /// What the upper cluster calls this one. `None` for the upper cluster itself.
    pub(crate) branch: Option<FleetPath>,
    /// A master's id is its index.
    pub(crate) masters: Vec<Master>,
    pub(crate) members: Vec<Member>,
    /// Who was elected last. It is `None` in a run in which the cluster holds no work.
    pub(crate) leader: Mutex<Option<NodeId>>,
    pub(crate) heartbeat: Duration,
    pub(crate) root_key: Secret,
    /// Whether the buses drop a deleted minion. Where they do not, Revoked rests on the keys alone.
    pub(crate) buses_revoke: bool,
    pub(crate) plant: Option<Plant>,
    /// The master that has last stored a fact. Some faults wait for such a moment.
    pub(crate) last_writer: watch::Sender<NodeId>,
    /// The committed commands. The first has the index 1.
    pub(crate) log: watch::Sender<Vec<Command>>,
    /// The state after all of them.
    pub(crate) ledger: Mutex<Ledger>,
}

impl Tier {
    pub(crate) fn new(
        name: &'static str,
        branch: Option<FleetPath>,
        size: u8,
        plant: Option<Plant>,
    ) -> Arc<Self> {
        let member = |slot: u8| Member {
            id: slot.into(),
            contact: Contact {
                address: Address {
                    host: format!("{name}{slot}"),
                    port: 4520,
                },
                client_port: 4506,
            },
            slot,
            votes: true,
        };
        let members: Vec<_> = (0..size).map(member).collect();
        let names = members
            .iter()
            .map(|member| member.contact.address.host.clone());
        Arc::new(Self {
            name,
            branch,
            masters: names.map(Master::new).collect(),
            members,
            leader: Mutex::default(),
            heartbeat: Duration::from_secs(*dice::pick(&[1, 1, 2, 5])),
            root_key: dice::bytes().into(),
            buses_revoke: dice::percent(50),
            plant,
            last_writer: watch::Sender::default(),
            log: watch::Sender::default(),
            ledger: Mutex::default(),
        })
    }

    pub(crate) fn found(&self, level: Level) {
        self.commit(Action::Found {
            identity: self.identity(),
            level,
            masters: Default::default(),
        });
    }

    pub(crate) fn identity(&self) -> Fingerprint {
        brine_protocol::MinionPublicKey::from_der(self.name.into()).fingerprint()
    }

    pub(crate) fn level(&self) -> Level {
        self.ledger.lock().level()
    }

    /// What the upper cluster calls a minion of this one.
    pub(crate) fn path_of(&self, id: &FleetPath) -> FleetPath {
        match &self.branch {
            Some(branch) => id.under(branch).expect("two tiers are within the limit"),
            None => id.clone(),
        }
    }

    pub(crate) fn master(&self, id: NodeId) -> &Master {
        &self.masters[id as usize]
    }

    pub(crate) fn any_id(&self) -> NodeId {
        dice::index(self.masters.len()) as NodeId
    }

    /// A master at random, if it is up.
    pub(crate) fn any_running(&self) -> Option<Arc<Running>> {
        self.master(self.any_id()).running()
    }

    /// Tries the masters in turn, as a minion or a syndic does, until one answers and is fit.
    pub(crate) async fn search(&self, from: &Machine) -> Option<NodeId> {
        let (size, first) = (self.masters.len() as u64, self.any_id());
        for id in (0..size).map(|offset| (first + offset) % size) {
            let master = self.master(id);
            if !master.is_awake() || !master.machine.is_connected_to(from) {
                executor::sleep(HEAD_START).await;
            } else if master.running()?.node.is_fit() {
                return Some(id);
            }
        }
        None
    }

    pub(crate) fn has_majority(&self, id: NodeId) -> bool {
        let own = &self.master(id).machine;
        let answers = |other: &&Master| other.is_awake() && own.is_connected_to(&other.machine);
        self.masters.len() == 1
            || 2 * self.masters.iter().filter(answers).count() > self.masters.len()
    }

    pub(crate) fn commit(&self, action: Action) -> LogIndex {
        let command = Command {
            origin: Origin {
                request: RequestId(dice::bytes()),
                at: Timestamp::from_micros(0),
                who: "root".into(),
                master: self.name.into(),
            },
            salt: KdfSalt(dice::bytes()),
            action,
        };
        let index = self.log.borrow().len() as LogIndex + 1;
        let mut ledger = self.ledger.lock();
        if let Some(record) = ledger.decide(&command) {
            ledger.apply(index, &record);
            checker::committed(self, index, &record, ledger.epoch());
        }
        self.log.send_modify(|log| log.push(command));
        index
    }
}
