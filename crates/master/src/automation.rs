//! What the leader does by itself: it drives records, reacts to events, keeps the schedule, watches who
//! is connected, and passes events to the tier above.

mod action;
mod branch_keys;
mod ephemeral;
mod intake;
mod orchestration;
mod presence;
mod reactor;
mod schedule;
mod templates;
mod upward;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use brine_access::Throttle;
use brine_client::Connection;
use brine_config::AutomationConfig;
use brine_jobflow::jobs::{Kind, Publisher, Step};
use brine_jobflow::records::{self, Conductor};
use brine_jobflow::{Dispatch, Feeds, JobError, Jobs, Links};
use brine_jobs::{Job, Lineage};
use brine_protocol::access::{Identity, Login, Realm};
use brine_protocol::event::Cursor;
use brine_protocol::revision::Digest;
use brine_protocol::{
    Call, JobId, Map, MinionId, Target, TargetKind, Timestamp, TokenId, Value, codec,
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::action::Action;
#[cfg(fuzzing)]
pub use self::action::fuzz;
pub(crate) use self::orchestration::progress as orchestration_progress;
use crate::access::Access;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};
use crate::events::Events;
use crate::revisions::Revisions;

/// Before a duty that has failed, as for a lack of quorum, begins again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How many orchestrations are rendered at once.
const RENDERS: usize = 4;

/// For how long a step's own token holds. It is checked only when a request begins.
const TOKEN_LIFE: Duration = Duration::from_hours(1);

/// So many troubles are reported at once, and then one in each period.
const TROUBLES: (u32, Duration) = (100, Duration::from_secs(1));

pub(crate) struct Parts {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) access: Arc<Access>,
    pub(crate) events: Arc<Events>,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) revisions: Arc<Revisions>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) links: Arc<Links>,
    pub(crate) config_dir: PathBuf,
}

pub(crate) struct Automation {
    parts: Parts,
    config: watch::Sender<Arc<AutomationConfig>>,
    started: Timestamp,
    /// This host's, for templates.
    grains: OnceCell<Map<String, Value>>,
    renders: Semaphore,
    senders: intake::Senders,
    reports: Mutex<Throttle<()>>,
    /// What holds the reactor back, if anything does.
    backlog: Mutex<Option<String>>,
    /// Who was at which master when an operator last asked.
    attached: tokio::sync::Mutex<presence::Known>,
}

impl std::ops::Deref for Automation {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Automation {
    pub(crate) fn new(parts: Parts) -> Arc<Self> {
        Arc::new(Self {
            config: watch::Sender::new(parts.cluster.config.automation.clone().into()),
            parts,
            started: Timestamp::now(),
            grains: OnceCell::new(),
            renders: Semaphore::new(RENDERS),
            senders: intake::Senders::default(),
            reports: Mutex::new(Throttle::new(TROUBLES.0, TROUBLES.1)),
            backlog: Mutex::default(),
            attached: Default::default(),
        })
    }

    /// A config that cannot be read leaves the one before in force.
    pub(crate) fn reconfigure(&self, config: AutomationConfig) {
        self.config.send_modify(|held| match config.fault {
            Some(_) => Arc::make_mut(held).fault = config.fault,
            None => *held = config.into(),
        });
    }

    fn config(&self) -> Arc<AutomationConfig> {
        self.config.borrow().clone()
    }

    pub(crate) fn troubles(&self) -> Vec<String> {
        let config = self.config();
        let backlog = self.backlog.lock().clone().filter(|_| self.cluster.leads());
        let faults = schedule::read(&config).faults;
        config
            .fault
            .clone()
            .into_iter()
            .chain(faults)
            .chain(backlog)
            .collect()
    }

    /// Whichever master leads uses its own config, so all should have the same.
    pub(crate) fn summary(&self) -> Option<(&'static str, String)> {
        let config = self.config();
        let digest = Digest::of(&codec::encode(&(&config.reactor, &config.schedule)));
        (!self.cluster.level().is_one())
            .then(|| ("reactor or schedule", format!("digest {}", digest.short())))
    }

    /// `start` is where the events stood when this master began to serve.
    pub(crate) async fn run(self: Arc<Self>, mut start: Cursor) -> anyhow::Result<Infallible> {
        let mut ledger = self.cluster.ledger().watch();
        while self.cluster.level().is_one() {
            ledger.changed().await?;
            start = self.events.now();
        }
        let mut tasks = JoinSet::new();
        let conductor = self.clone();
        tasks.spawn(async move { Ok(records::drive_all(conductor).await?) });
        tasks.spawn(
            self.clone()
                .while_leading("the reactor", start.clone(), |this, start| {
                    Box::pin(this.react(start))
                }),
        );
        tasks.spawn(
            self.clone()
                .while_leading("the way up", start.clone(), |this, start| {
                    Box::pin(this.pass_up(start))
                }),
        );
        tasks.spawn(
            self.clone()
                .while_leading("the schedule", start.clone(), |this, _| {
                    Box::pin(this.keep_schedule())
                }),
        );
        tasks.spawn(
            self.clone()
                .while_leading("presence", start, |this, _| Box::pin(this.watch_presence())),
        );
        tasks.spawn(self.clone().while_leading(
            "the watch on ephemeral minions",
            Cursor::default(),
            |this, _| Box::pin(this.expire_ephemeral()),
        ));
        tasks.spawn(self.clone().while_leading(
            "the branch's keys",
            Cursor::default(),
            |this, _| Box::pin(this.tend_branch_keys()),
        ));
        tasks
            .join_next()
            .await
            .context("automation has no tasks")??
    }

    /// The duty is given where the events stood when it could first have been this master's.
    async fn while_leading(
        self: Arc<Self>,
        name: &'static str,
        mut start: Cursor,
        duty: fn(Arc<Self>, Cursor) -> BoxFuture<'static, anyhow::Result<Infallible>>,
    ) -> anyhow::Result<Infallible> {
        let (mut views, me) = (self.cluster.views(), self.cluster.id());
        let is_anothers = move |leader: Option<_>| leader.is_some_and(|leader| leader != me);
        loop {
            let leader = views.borrow_and_update().leader;
            if leader == Some(me) {
                tokio::select! {
                    _ = async { views.wait_for(|view| is_anothers(view.leader)).await.is_ok() } => {}
                    Err(cause) = duty(self.clone(), start.clone()) => tracing::info!("{name} waits: {cause:#}"),
                }
                sleep(RETRY_PAUSE).await;
            } else if views.changed().await.is_err() {
                // Raft has stopped, and reports why itself.
                return std::future::pending().await;
            }
            if leader != Some(me) && is_anothers(leader) {
                start = self.events.now();
            }
        }
    }

    /// What the masters go by in an orchestration's result, and in the top file of pillar.
    fn masters_id(&self) -> MinionId {
        let named = format!("{}_master", self.cluster.cluster_name()).parse();
        named.unwrap_or_else(|_| "master".parse().expect("this is a valid id"))
    }

    /// The step that starts an action.
    fn step(
        &self,
        id: JobId,
        starter: &Identity,
        action: Action,
        lineage: Lineage,
        is_reaction: bool,
    ) -> Step {
        let publisher = self.publisher(starter);
        let (kind, target, subset, call, ttl, metadata) = match action {
            Action::Job(job) => {
                let kind = job
                    .gates
                    .map_or(Kind::Job, |gates| Kind::Rollout(gates.into()));
                (
                    kind,
                    job.target,
                    job.subset,
                    job.call,
                    job.ttl,
                    job.metadata,
                )
            }
            Action::OnMaster(call) => {
                let masters = Target::new(TargetKind::Glob, self.masters_id().as_str());
                (
                    Kind::Orchestration { is_reaction },
                    masters,
                    None,
                    call,
                    Duration::ZERO,
                    None,
                )
            }
        };
        Step {
            id,
            publisher,
            kind,
            target,
            subset,
            call,
            ttl,
            revision: None,
            metadata,
            lineage,
        }
    }

    /// The step that starts an operator's orchestration. Its arguments are checked first.
    pub(crate) fn orchestration(
        &self,
        id: JobId,
        starter: &Identity,
        call: Call,
    ) -> anyhow::Result<Step> {
        let call = Call {
            function: "state.orchestrate".into(),
            ..call
        };
        self.runner(id, starter, call)
    }

    /// The same for any runner.
    pub(crate) fn runner(&self, id: JobId, starter: &Identity, call: Call) -> anyhow::Result<Step> {
        let call = Call {
            function: format!("runner.{}", call.function),
            ..call
        };
        orchestration::Arguments::read(&call).map_err(anyhow::Error::msg)?;
        Ok(self.step(
            id,
            starter,
            Action::OnMaster(call),
            Lineage::default(),
            false,
        ))
    }

    /// Its requests pass this master's gate with that operator's rights, and under their name.
    fn connection(&self, identity: &Identity) -> Connection {
        let start = Timestamp::now();
        let login = Login {
            id: TokenId::random(),
            identity: identity.clone(),
            start,
            expires: start.plus(TOKEN_LIFE),
            index: Some(self.cluster.read().index()),
        };
        Connection::new(&self.cluster.config, &self.config_dir, drop)
            .acting_for(login.seal(&self.cluster.root.key(Use::Token)))
    }

    /// Says in the log and in an event why something did not start. `names` make the event's identity.
    async fn report(
        &self,
        tag: &str,
        names: impl serde::Serialize,
        depth: u8,
        data: Value,
    ) -> Result<(), JobError> {
        if self.reports.lock().take((), Instant::now()).is_err() {
            return Ok(());
        }
        tracing::warn!("{tag}: {data}");
        let (id, mut event) = self.events.own(names, tag.to_owned(), data);
        event.depth = depth;
        self.events.store(vec![(id, event)]).await
    }
}

/// Root wrote the config, so what it starts has root's rights. It is recorded under this name.
fn from_config(option: &str) -> Identity {
    Identity::new(Realm::Owner, format!("{option} (config)"), Vec::new())
}

impl Conductor for Automation {
    fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    fn publisher(&self, starter: &Identity) -> Arc<dyn Publisher> {
        Arc::new(self.access.principal(starter.clone()))
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp::now()
    }

    fn orchestrate(self: Arc<Self>, record: Arc<Job>) -> BoxFuture<'static, Result<(), JobError>> {
        Box::pin(orchestration::drive(self, record))
    }
}
