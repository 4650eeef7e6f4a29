//! A master: what is on its disk, and the real job code while its process runs.

mod bus;
mod calls;
mod node;

use std::sync::Arc;
use std::time::Duration;

use brine_history::History;
use brine_jobflow::clock::{Clock, MARK_EVERY, Mark, MarkSchedule};
use brine_jobflow::dispatch::{Driver, Inbox};
use brine_jobflow::feeds::Subscriber;
use brine_jobflow::jobs::{Publisher, Settings};
use brine_jobflow::records::{self, Conductor};
use brine_jobflow::{Dispatch, Feeds, JobError, Jobs, Links, Tasks};
use brine_jobs::Job;
use brine_protocol::access::Identity;
use brine_protocol::{NodeId, Timestamp};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::bus::{Frame, Server};
pub(crate) use self::calls::call;
pub(crate) use self::node::Node;
use crate::disk::MemoryDisk;
use crate::executor::Process;
use crate::machine::Machine;
use crate::operator::Operator;
use crate::tier::Tier;
use crate::trace::note;
use crate::{Plant, checker, dice};

/// Longer than any run, so that jobs expire only when the scenario says so.
pub(crate) const KEEP_JOBS: Duration = Duration::from_hours(24);

pub(crate) struct Master {
    pub(crate) machine: Arc<Machine>,
    pub(crate) disk: MemoryDisk,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many entries of the log the ledger on disk holds.
    applied: usize,
    mark: Option<Mark>,
    running: Option<Arc<Running>>,
}

pub(crate) struct Running {
    pub(crate) node: Arc<Node>,
    pub(crate) tasks: Tasks,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) links: Arc<Links>,
    pub(crate) jobs: Jobs,
    /// `None` while the bus is down.
    pub(crate) bus: Mutex<Option<Arc<Server>>>,
    /// Ends the link of the syndic beside this master.
    pub(crate) cut_link: Notify,
}

impl Master {
    pub(crate) fn new(name: String) -> Self {
        Self {
            machine: Machine::new(name),
            disk: MemoryDisk::default(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn running(&self) -> Option<Arc<Running>> {
        self.state.lock().running.clone()
    }

    /// Whether it is up, and not frozen.
    pub(crate) fn is_awake(&self) -> bool {
        let state = self.state.lock();
        (state.running.as_ref()).is_some_and(|running| running.node.process.is_running())
    }

    pub(crate) fn crash(&self) {
        let running = self.state.lock().running.take();
        if let Some(running) = running {
            running.node.process.kill();
            running.bus.lock().take().inspect(|bus| bus.stop());
        }
    }

    pub(crate) fn cut_power(&self) {
        self.machine.cut_power();
        self.crash();
        self.disk.cut_power();
    }

    fn mark(&self, clock: Clock) {
        let mark = clock.mark(self.machine.boot().to_string(), self.machine.uptime());
        self.state.lock().mark = Some(mark);
    }
}

/// Starts a master that is down, as `brine-master` does.
pub(crate) fn start(tier: &Arc<Tier>, id: NodeId) -> Arc<Running> {
    let master = tier.master(id);
    let machine = &master.machine;
    // Only the wall clock can tell a master for how long it was off, while the others went on.
    if tier.masters.len() > 1 && tier.plant != Some(Plant::ClockBehindAtReboot) {
        machine.undo_steps_back();
    }
    machine.restore_power();
    let wall = Clock {
        reading: machine.wall(),
        uptime: machine.uptime(),
    };
    let mark = master.state.lock().mark.clone();
    let last_job = master
        .disk
        .written()
        .last_published()
        .expect("the history reads what it wrote");
    let clock =
        Clock::resume(mark, &machine.boot().to_string(), wall).not_before(last_job, wall.uptime);
    master.mark(clock);
    let now = clock.at(machine.uptime());
    note!("{} starts", machine.name);
    checker::clock_started(machine, now);

    let node = Node::new(tier.clone(), id, Process::new(), clock);
    let tasks = Tasks::new(node.clone());
    let (dispatch, inbox) = Dispatch::new();
    let links = Arc::new(Links::default());
    let subscribers: Vec<Arc<dyn Subscriber>> = vec![node.clone(), links.clone(), dispatch.clone()];
    let feeds = History::on_disk(Box::new(master.disk.clone()), dice::number(1..=u64::MAX))
        .and_then(|history| {
            Feeds::open(
                tasks.clone(),
                node.clone(),
                node.clone(),
                history,
                subscribers,
            )
        })
        .expect("the history reads what it wrote");
    let settings = Settings {
        heartbeat: tier.heartbeat,
        keep_jobs: KEEP_JOBS,
    };
    let running = Arc::new(Running {
        jobs: Jobs::new(feeds.clone(), dispatch.clone(), links.clone(), settings),
        node: node.clone(),
        tasks,
        feeds: feeds.clone(),
        dispatch,
        links,
        bus: Mutex::default(),
        cut_link: Notify::new(),
    });
    master.state.lock().running = Some(running.clone());

    let process = node.process;
    if tier.leader.lock().is_some() {
        process.spawn(node.clone().follow_leader());
        let conductor = running.clone();
        process.spawn(async move {
            let Err(error) = records::drive_all(conductor).await;
            panic!("the records failed: {error}");
        });
    }
    process.spawn(node.follow_log());
    process.spawn(running.clone().serve_minions(inbox));
    process.spawn(running.clone().maintain());
    process.spawn(async move {
        let Err(error) = feeds.follow_all().await;
        panic!("the feeds failed: {error}");
    });
    running
}

impl Conductor for Running {
    fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    fn publisher(&self, starter: &Identity) -> Arc<dyn Publisher> {
        Arc::new(Operator::new(starter.realm, &starter.name))
    }

    fn wall_clock(&self) -> Timestamp {
        self.node.machine.wall()
    }

    fn orchestrate(self: Arc<Self>, _: Arc<Job>) -> BoxFuture<'static, Result<(), JobError>> {
        unreachable!("no simulated operator starts an orchestration")
    }
}

impl Running {
    async fn serve_minions(self: Arc<Self>, inbox: Inbox) {
        let heartbeat = self.node.tier.heartbeat;
        let driver = Driver::start(self.feeds.clone(), self.dispatch.clone(), inbox, heartbeat);
        let mut driver = driver.await.expect("the disk does not fail");
        loop {
            let (server, mut bus) = Server::start(self.node.clone());
            *self.bus.lock() = Some(server);
            driver
                .serve(&mut bus)
                .await
                .expect("the disk does not fail");
            *self.bus.lock() = None;
            driver
                .without_bus(self.tasks.sleep(dice::millis(50..=1_000)))
                .await;
        }
    }

    async fn maintain(self: Arc<Self>) {
        let mut marks = MarkSchedule::new(self.feeds.bytes());
        loop {
            self.tasks.sleep(MARK_EVERY).await;
            self.node.check_fitness(self.feeds.trouble().is_some());
            if marks.is_due(self.feeds.bytes(), self.dispatch.startable_jobs()) {
                self.node.master().mark(self.node.clock);
            }
        }
    }
}
