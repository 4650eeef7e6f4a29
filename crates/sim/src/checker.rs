//! Checks the promises of `docs/security.md` against what really happens.
//!
//! The simulated world reports each event in the step in which it happens, and the event is judged
//! at once against all that came before. The run stops after the first step that breaks a promise.
//! Every minion is named here by its path in the upper cluster.

mod accounted;
pub(crate) mod held;
mod kept;
mod once;
mod revoked;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Fact, Job};
use brine_protocol::operator::Publish;
use brine_protocol::{FleetPath, JobId, LogIndex, Outcome};

pub(crate) use self::accounted::{Answer, drafted};
pub(crate) use self::kept::{history_expired, kept_jobs, released};
pub(crate) use self::once::{clock_started, interrupted, started};
pub(crate) use self::revoked::{
    committed, delete_returned, granted, published_on_bus, received, relayed, stood_by,
};
use crate::executor;
use crate::master::Node;
use crate::tier::Tier;
use crate::trace::{self, Seen, note};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Once,
    Accounted,
    Kept,
    Revoked,
    Live,
    Cancelled,
    FiresOnce,
    /// No more minions of a rollout are at work than its gates allow.
    Window,
    /// No job reaches a minion or a branch whose level is too low for it.
    Upgradable,
    /// No task panics, and the run ends.
    Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub at: Duration,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.at.as_secs_f64();
        write!(
            f,
            "breaks {:?} at {seconds:.6} s: {}",
            self.promise, self.what
        )
    }
}

/// What is true, whatever any master believes.
struct Truth {
    upper: Arc<Tier>,
    /// Those that an operator has published. The cluster publishes the others.
    jobs: BTreeMap<JobId, JobTruth>,
    held: BTreeMap<u8, held::WorkTruth>,
    keys: revoked::Keys,
    clocks: once::Clocks,
    has_history_expired: bool,
}

struct JobTruth {
    publish: Publish,
    submitted: Duration,
    /// Whether it was published after all faults, when every roster was current.
    is_last: bool,
    /// The minions whose level and whose cluster's level were high enough when it was submitted.
    able: BTreeSet<FleetPath>,
    /// Whether an operator was told that the job is published.
    is_confirmed: bool,
    /// Whether an operator has tried to cancel it.
    is_called_off: bool,
    /// Each different publication in the upper cluster. Retries can make more than one.
    versions: Vec<Arc<Job>>,
    /// The upper masters that have stored it, whether or not a power cut has taken it since.
    stored_by: BTreeSet<String>,
    /// The version that each master has last answered for.
    answering: BTreeMap<String, Arc<Job>>,
    minions: BTreeMap<FleetPath, MinionTruth>,
}

/// What has come of one job on one minion.
#[derive(Default)]
struct MinionTruth {
    /// The acceptance of its key under which it got the job.
    received_under: Option<LogIndex>,
    starts: u32,
    was_interrupted: bool,
    /// Whether it has dropped its return, as the masters said that they hold it.
    is_released: bool,
    /// What an operator was told that rules out a start.
    ruled_out: Option<(Promise, String)>,
}

thread_local! {
    static TRUTH: RefCell<Option<Truth>> = const { RefCell::new(None) };
    static VIOLATION: RefCell<Option<Violation>> = const { RefCell::new(None) };
}

fn with<T>(work: impl FnOnce(&mut Truth) -> T) -> T {
    TRUTH.with_borrow_mut(|truth| work(truth.as_mut().expect("a run has started")))
}

impl Truth {
    fn job(&mut self, job: JobId) -> &mut JobTruth {
        self.jobs
            .get_mut(&job)
            .expect("an operator submitted every job")
    }
}

impl JobTruth {
    fn number(&self) -> u8 {
        self.publish.job.0[0]
    }

    fn has_effects(&self) -> bool {
        self.publish.call.function == "cmd.run"
    }

    fn on(&mut self, minion: &FleetPath) -> &mut MinionTruth {
        self.minions.entry(minion.clone()).or_default()
    }
}

pub(crate) fn start(upper: Arc<Tier>) {
    VIOLATION.take();
    TRUTH.set(Some(Truth {
        upper,
        jobs: BTreeMap::new(),
        held: BTreeMap::new(),
        keys: revoked::Keys::default(),
        clocks: once::Clocks::default(),
        has_history_expired: false,
    }));
}

pub(crate) fn fail(promise: Promise, what: String) {
    let violation = Violation {
        promise,
        at: executor::now(),
        what,
    };
    note!("VIOLATION: this {violation}");
    VIOLATION.with_borrow_mut(|first| *first = first.take().or(Some(violation)));
}

pub(crate) fn has_failed() -> bool {
    VIOLATION.with_borrow(Option::is_some)
}

pub(crate) fn violation() -> Option<Violation> {
    VIOLATION.take()
}

/// What a promise still calls for, once the faults have ended.
pub(crate) fn debt() -> Option<(Promise, String)> {
    with(|truth| {
        let unstarted = truth.owed_start().map(|debt| (Promise::Once, debt));
        unstarted.or_else(|| Some((Promise::Kept, truth.owed_return()?)))
    })
}

pub(crate) fn submitted(publish: &Publish, world: &World, is_last: bool) {
    let Publish {
        job,
        call,
        target,
        ttl,
        timeout,
        allow_stale,
        needs,
        ..
    } = publish;
    note!(
        "job {} is {} {:?} on {}: ttl {ttl:?}, timeout {timeout:?}, stale {allow_stale}, level {needs}",
        job.0[0],
        call.function,
        [1, 2].map(|index| call.args[index].as_u64()),
        target.expression
    );
    let minions = world.minions.iter();
    let able = minions.filter(|minion| minion.level().min(minion.tier.level()) >= *needs);
    let submitted = JobTruth {
        publish: publish.clone(),
        submitted: executor::now(),
        is_last,
        able: able.map(|minion| minion.path.clone()).collect(),
        is_confirmed: false,
        is_called_off: false,
        versions: Vec::new(),
        stored_by: BTreeSet::new(),
        answering: BTreeMap::new(),
        minions: BTreeMap::new(),
    };
    with(|truth| truth.jobs.insert(*job, submitted));
}

/// From here on the job need not start.
pub(crate) fn called_off(job: JobId) {
    with(|truth| truth.job(job).is_called_off = true);
}

/// Whether an operator has published it.
fn is_submitted(job: JobId) -> bool {
    with(|truth| truth.jobs.contains_key(&job))
}

/// A master's history has gained a fact, which it takes to be `age` microseconds old.
pub(crate) fn stored(node: &Node, job: JobId, fact: &Fact, age: i64) {
    let (master, number) = (&node.machine.name, job.0[0]);
    match fact {
        Fact::Published(new) => {
            note!(
                "{master} stores job {number}, aged {age} microseconds, with ttl {:?}",
                new.ttl
            );
            if node.tier.branch.is_none() && !held::published(new) {
                with(|truth| {
                    truth.job(job).stored_by.insert(master.clone());
                    let versions = &mut truth.job(job).versions;
                    if !versions.contains(new) {
                        versions.push(new.clone());
                        if versions.len() == 2 {
                            trace::count(Seen::JobPublishedTwice);
                        }
                    }
                });
            }
        }
        Fact::Sent(to) => {
            note!("{master} stores that job {number} is sent to {to:?}");
            if node.tier.branch.is_none() {
                held::sent(job, to);
            }
        }
        Fact::Log(entry) => note!(
            "{master} stores place {} of job {number}, by {:?}",
            entry.place,
            entry.ballot
        ),
        Fact::Cancelled(_) | Fact::Paused(..) | Fact::Ended | Fact::Event(_) => {
            note!("{master} stores of job {number}: {fact:?}")
        }
        Fact::Chunk(minion, chunk) => note!(
            "{master} stores chunk {} of job {number} on {minion}",
            chunk.index
        ),
        Fact::Heard(heard) => {
            for (minion, outcome) in heard {
                note!(
                    "{master} stores of job {number} on {minion}: {}",
                    describe(outcome)
                );
            }
        }
        Fact::Settled(branch) => {
            note!("{master} stores that job {number} is settled with {branch}")
        }
        Fact::Outdated(who) => note!("{master} stores that job {number} is withheld from {who:?}"),
    }
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Returned(returned) => format!("Returned({})", returned.retcode),
        other => format!("{other:?}"),
    }
}
