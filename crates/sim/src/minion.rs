//! A minion: its journal, and the real session and runner while its process runs.

mod host;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_delivery::minion::{JournalEntry, Outbox, Runner, Stage};
use brine_protocol::roster::Grains;
use brine_protocol::{FleetPath, JobId, Level, Map, MinionPublicKey};
use parking_lot::Mutex;

use self::host::SimulatedHost;
use self::upstream::Upstream;
use crate::executor::Process;
use crate::machine::Machine;
use crate::tier::Tier;
use crate::trace::note;
use crate::{Plant, checker, dice};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Minion {
    /// Its name in its own cluster.
    pub(crate) id: FleetPath,
    /// Its name in the upper cluster.
    pub(crate) path: FleetPath,
    pub(crate) machine: Arc<Machine>,
    pub(crate) tier: Arc<Tier>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    level: Level,
    process: Option<Process>,
    journal: BTreeMap<JobId, JournalEntry>,
    chunks: BTreeMap<JobId, Arc<Vec<u8>>>,
}

/// The key of a minion or a branch. The ledger does not look inside one.
pub(crate) fn key_of(id: &FleetPath) -> MinionPublicKey {
    MinionPublicKey::from_der(id.as_str().into())
}

impl Minion {
    pub(crate) fn new(name: String, tier: &Arc<Tier>) -> Arc<Self> {
        let id = name.parse().expect("the name is a valid id");
        let state = State {
            level: if dice::percent(20) {
                Level::ONE
            } else {
                Level::HIGHEST
            },
            ..State::default()
        };
        Arc::new(Self {
            path: tier.path_of(&id),
            id,
            machine: Machine::new(name),
            tier: tier.clone(),
            state: Mutex::new(state),
        })
    }

    pub(crate) fn level(&self) -> Level {
        self.state.lock().level
    }

    /// Takes effect for a minion that is down.
    pub(crate) fn upgrade(&self) {
        self.state.lock().level = Level::HIGHEST;
    }

    pub(crate) fn process(&self) -> Option<Process> {
        self.state.lock().process
    }

    /// A job whose return the masters have not confirmed.
    pub(crate) fn undelivered_job(&self) -> Option<JobId> {
        let state = self.state.lock();
        let mut entries = state.journal.iter();
        entries.find_map(|(job, entry)| (entry.stage != Stage::Delivered).then_some(*job))
    }

    pub(crate) fn crash(&self) {
        let process = self.state.lock().process.take();
        process.into_iter().for_each(Process::kill);
    }

    pub(crate) fn cut_power(&self) {
        self.machine.cut_power();
        self.crash();
        if self.tier.plant == Some(Plant::JournalDoesNotSync) {
            self.state.lock().journal.clear();
        }
    }

    /// Starts a minion that is down, as `brine-minion` does.
    pub(crate) fn start(self: &Arc<Self>) {
        self.machine.restore_power();
        note!("{} starts at level {}", self.path, self.level());
        let process = Process::new();
        let entries: Vec<_> = {
            let mut state = self.state.lock();
            state.process = Some(process);
            state.journal.clone().into_iter().collect()
        };
        for (job, _) in entries
            .iter()
            .filter(|(_, entry)| entry.stage == Stage::Started)
        {
            checker::interrupted(*job, &self.path);
        }
        let outbox = Arc::new(Outbox::default());
        let grains = Map::from_iter([("boot".to_owned(), self.machine.boot().into())]);
        outbox.set_grains(Grains::new(&grains));
        let host = SimulatedHost::new(self.clone(), process);
        let runner = Arc::new(Mutex::new(Runner::resume(host, outbox.clone(), entries)));
        let upstream = Upstream {
            minion: self.clone(),
            instance: dice::number(0..=u64::MAX),
            outbox,
            runner: runner.clone(),
        };
        process.spawn(upstream.run());
        let machine = self.machine.clone();
        process.spawn(async move {
            loop {
                runner.lock().sweep();
                machine.sleep(SWEEP_EVERY).await;
            }
        });
    }
}
