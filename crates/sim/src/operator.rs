//! Operators, who publish jobs and look them up at the upper cluster, and change keys in both.

use std::sync::Arc;
use std::time::Duration;

use brine_access::Rights;
use brine_jobflow::JobError;
use brine_jobflow::feeds::Scope;
use brine_jobflow::jobs::{Label, Publisher, Responder, SURVEY_LIMIT, heading};
use brine_ledger::Action;
use brine_protocol::access::{Denial, Identity, Realm};
use brine_protocol::keys::{KeyAction, KeyState};
use brine_protocol::operator::{Publish, Response};
use brine_protocol::{FleetPath, Jid, JobId, LogIndex, NodeId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::checker::{self, Answer};
use crate::master::Running;
use crate::tier::Tier;
use crate::trace::{self, Seen, note};
use crate::{dice, executor, network, world};

/// How long an operator waits for a master that is frozen.
const HANG_LIMIT: Duration = Duration::from_secs(3);

/// For how long an operator whose master has died looks for another.
const RESUME_LIMIT: Duration = Duration::from_secs(15);

pub(crate) struct Operator(Identity, Rights);

impl Operator {
    pub(crate) fn new(realm: Realm, name: &str) -> Self {
        let identity = Identity::new(realm, name.into(), Vec::new());
        Self(identity, Rights::unlimited())
    }
}

impl Publisher for Operator {
    fn identity(&self) -> &Identity {
        &self.0
    }

    fn rights(&self) -> &Rights {
        &self.1
    }

    fn deny(&self, why: &str) -> Denial {
        Denial(why.into())
    }
}

pub(crate) fn last_response(outcome: Result<(), JobError>) -> Response {
    match outcome {
        Ok(()) => Response::Done,
        Err(error) => Response::Error(error.kind().because(error.to_string())),
    }
}

#[derive(Clone, Copy)]
struct Ticket {
    jid: Jid,
    /// On the wall clock of the master that gave it out.
    issued: Timestamp,
    received: Duration,
}

/// One command's attempts to have a job published and reported.
pub(crate) struct Command {
    tier: Arc<Tier>,
    publish: Publish,
    ticket: Arc<Mutex<Option<Ticket>>>,
}

impl Command {
    pub(crate) fn new(tier: &Arc<Tier>, publish: Publish) -> Self {
        Self {
            tier: tier.clone(),
            publish,
            ticket: Arc::default(),
        }
    }

    /// Publishes the job, and carries it on at other masters as `brine` does. An impatient operator
    /// leaves the first master at once, as if it hung.
    pub(crate) async fn run(&self, is_impatient: bool) -> Option<Response> {
        let patience = if is_impatient {
            dice::millis(1..=40)
        } else {
            Duration::MAX
        };
        let mut last = executor::within(patience, self.attempt()).await.flatten();
        let give_up = executor::now() + RESUME_LIMIT;
        while last.is_none() && executor::now() < give_up {
            executor::sleep(dice::millis(1..=300)).await;
            last = self.attempt().await;
        }
        last
    }

    pub(crate) fn has_ticket(&self) -> bool {
        self.ticket.lock().is_some()
    }

    pub(crate) async fn attempt(&self) -> Option<Response> {
        self.attempt_at(self.tier.any_id()).await
    }

    /// Returns the master's last response, or `None` if it is lost.
    pub(crate) async fn attempt_at(&self, id: NodeId) -> Option<Response> {
        let master = self.tier.master(id).running()?;
        let waited = (self.ticket.lock()).map(|ticket| executor::now() - ticket.received);
        let publish = Publish {
            ttl: self.publish.ttl.saturating_sub(waited.unwrap_or_default()),
            ..self.publish.clone()
        };
        let mut answer = Answer::to_publish(&publish);
        let ticket = self.ticket.clone();
        let responses = ask(&master, async move |master, responder| {
            let (machine, name) = (&master.node.machine, publish.job.0[0]);
            let held = *ticket.lock();
            let label = match held {
                None => Label::New(machine.wall()),
                Some(Ticket { jid, issued, .. }) => {
                    trace::count(Seen::JobResumed);
                    executor::sleep(network::latency()).await;
                    let age = machine.wall().since(issued).unwrap_or_default();
                    let issued = master.tasks.now().minus(age);
                    Label::Ticket { jid, issued }
                }
            };
            note!(
                "{} is asked to publish job {name}, with a ticket: {}",
                machine.name,
                held.is_some()
            );
            let operator = Arc::new(Operator::new(Realm::Owner, "root"));
            let draft = master
                .jobs
                .draft(operator, &publish, label, responder)
                .await?;
            ticket.lock().get_or_insert(Ticket {
                jid: draft.job.jid,
                issued: machine.wall(),
                received: executor::now(),
            });
            checker::drafted(&master.node, &draft.job);
            master.jobs.publish(draft, publish.timeout, responder).await
        });
        read(&master, responses, |response| {
            answer.take(&master.node, response)
        })
        .await
    }
}

/// As `brine-run jobs.lookup_jid`. Returns whether the master answered in full.
pub(crate) async fn look_up(master: Arc<Running>, job: JobId, mut answer: Answer) -> bool {
    let responses = ask(&master, async move |master, responder| {
        master
            .jobs
            .require_majority(Scope::Job(job), SURVEY_LIMIT, false)
            .await?;
        let (job, published_at) = master.feeds.job(job).await?.ok_or(JobError::NoMatch)?;
        checker::drafted(&master.node, &job);
        responder.tell(heading(&job)).await?;
        master
            .jobs
            .report_as_it_stands(&job, published_at, responder)
            .await
    });
    matches!(
        read(&master, responses, |response| answer
            .take(&master.node, response))
        .await,
        Some(Response::Done)
    )
}

/// As `brine-run jobs.cancel`, without its word to the minions that have the job. Returns whether it has returned.
pub(crate) async fn cancel(master: &Arc<Running>, job: JobId) -> bool {
    note!(
        "{} is asked to cancel job {}",
        master.node.machine.name,
        job.0[0]
    );
    let cancel = async move |master: &Running, _: &Responder| {
        master
            .jobs
            .require_majority(Scope::Job(job), SURVEY_LIMIT, false)
            .await?;
        let (job, _) = master.feeds.job(job).await?.ok_or(JobError::NoMatch)?;
        master.jobs.cancel(&job, "root".into()).await.map(drop)
    };
    let has_returned = request(master, cancel, drop).await;
    if has_returned {
        note!("the cancel of job {} returns", job.0[0]);
        trace::count(Seen::CancelReturned);
    }
    has_returned
}

/// Gives each response of `work` to `take`. Returns whether the work was done.
pub(crate) async fn request(
    master: &Arc<Running>,
    work: impl AsyncFnOnce(&Running, &Responder) -> Result<(), JobError> + 'static,
    take: impl FnMut(Response),
) -> bool {
    matches!(
        read(master, ask(master, work), take).await,
        Some(Response::Done)
    )
}

/// Runs `work` in the master's process, until it is done or the operator hangs up.
fn ask(
    master: &Arc<Running>,
    work: impl AsyncFnOnce(&Running, &Responder) -> Result<(), JobError> + 'static,
) -> (mpsc::Receiver<Response>, oneshot::Sender<()>) {
    let (responder, responses) = Responder::new();
    let (connection, hung_up) = oneshot::channel();
    let running = master.clone();
    master.node.process.spawn(async move {
        tokio::select! {
            biased;
            _ = hung_up => {}
            outcome = work(&running, &responder) => drop(responder.tell(last_response(outcome)).await),
        }
    });
    (responses, connection)
}

async fn read(
    master: &Running,
    (mut responses, _connection): (mpsc::Receiver<Response>, oneshot::Sender<()>),
    mut take: impl FnMut(Response),
) -> Option<Response> {
    loop {
        match executor::within(HANG_LIMIT, responses.recv()).await {
            None if master.node.process.is_running() => {}
            None | Some(None) => return None,
            Some(Some(response)) => {
                let last = response.is_last().then(|| response.clone());
                take(response);
                if last.is_some() {
                    return last;
                }
            }
        }
    }
}

/// Proposes the action at some master. `None` if the outcome is unknown.
pub(crate) async fn propose(tier: &Tier, action: Action) -> Option<LogIndex> {
    let node = tier.any_running()?.node.clone();
    let (reply, outcome) = oneshot::channel();
    node.process.spawn(async move {
        let _ = reply.send(node.propose(action).await);
    });
    outcome.await.ok()?
}

pub(crate) async fn delete_key(tier: &Tier, id: &FleetPath) {
    let delete = world::change(KeyAction::Delete, id, KeyState::Accepted);
    if let Some(index) = propose(tier, delete).await {
        checker::delete_returned(&tier.path_of(id), index);
    }
}

pub(crate) async fn accept_key(tier: &Tier, id: &FleetPath) {
    for action in world::acceptance(id) {
        propose(tier, action).await;
    }
}
