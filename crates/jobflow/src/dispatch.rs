//! Serves the minions that are attached to this master.
//!
//! One task owns their sessions. In it [`DispatchState`] decides, and the [`Driver`] does the I/O.
//! [`Dispatch`] is how the rest of the master speaks to that task.

mod arrivals;
mod driver;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use brine_delivery::master::{DispatchState, Excess, Login, MAX_STARTABLE_JOBS, Series};
use brine_jobs::{Fact, Job};
use brine_protocol::login::{BusAccess, Grant};
use brine_protocol::standby::Wish;
use brine_protocol::{FleetPath, JobId, SessionId, Timestamp};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

pub use self::driver::Driver;
use crate::feeds::Subscriber;

/// How many inputs wait for the driver, before their senders do.
const QUEUE: usize = 1024;

/// What carries messages between this master and its minions. After an error it is of no more use.
pub trait Bus: Send {
    type Error: Send;

    /// Loses nothing when cancelled.
    fn next(&mut self) -> impl Future<Output = Result<BusEvent, Self::Error>> + Send;

    /// An event that has come already.
    fn waiting(&mut self) -> Option<BusEvent>;

    /// To one session, or with `None` to all. Messages arrive in order, or not at all.
    fn publish(
        &mut self,
        to: Option<SessionId>,
        payload: Vec<u8>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Comes back as [`BusEvent::Mark`] once the bus has passed on what was published before, or not at all.
    fn mark(&mut self, mark: u64) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// A credential that is good for this session's subjects.
    fn grant(&self, minion: &FleetPath, session: SessionId) -> BusAccess;

    /// Ends every credential of the minion.
    fn revoke(&self, minion: &FleetPath);
}

pub enum BusEvent {
    Message(SessionId, Bytes),
    Disconnected(SessionId),
    Mark(u64),
}

enum Input {
    Invite {
        login: Login,
        permit: OwnedSemaphorePermit,
        reply: oneshot::Sender<Option<Grant>>,
    },
    Standbys(Vec<Wish>, oneshot::Sender<Standbys>),
    Job(Arc<Job>, Timestamp),
    Cancel(JobId),
    Work(Box<dyn FnOnce(&mut DispatchState) + Send>),
}

/// What a master has made of some wishes.
#[derive(Serialize, Deserialize)]
pub struct Standbys {
    pub series: Series,
    /// In the order of the wishes, and `None` for a key that is not accepted there.
    pub grants: Vec<Option<Grant>>,
}

pub struct Dispatch {
    inputs: mpsc::Sender<Input>,
    arrivals: Arc<Semaphore>,
    attached: AtomicUsize,
    startable_jobs: AtomicUsize,
    returns: AtomicU64,
    failures: AtomicU64,
    standbys_used: AtomicU64,
}

/// The driver's end of a [`Dispatch`].
pub struct Inbox(mpsc::Receiver<Input>);

#[derive(Debug, thiserror::Error)]
#[error("this master's bus is down")]
pub struct BusDown;

impl Dispatch {
    pub fn new() -> (Arc<Self>, Inbox) {
        let (inputs, inbox) = mpsc::channel(QUEUE);
        let dispatch = Self {
            inputs,
            arrivals: Arc::new(Semaphore::new(arrivals::PERMITS)),
            attached: 0.into(),
            startable_jobs: 0.into(),
            returns: 0.into(),
            failures: 0.into(),
            standbys_used: 0.into(),
        };
        (Arc::new(dispatch), Inbox(inbox))
    }

    /// Waits until the bus can take one more handshake.
    pub async fn permit(&self) -> OwnedSemaphorePermit {
        let permit = self.arrivals.clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    /// Opens a session for a minion that has proved its key, unless that is not accepted.
    pub async fn invite(
        &self,
        login: Login,
        permit: OwnedSemaphorePermit,
    ) -> Result<Option<Grant>, BusDown> {
        let invite = |reply| Input::Invite {
            login,
            permit,
            reply,
        };
        self.ask(invite).await.ok_or(BusDown)
    }

    /// Keeps a session ready for each of these minions of another master.
    pub async fn keep_standbys(&self, wishes: Vec<Wish>) -> Result<Standbys, BusDown> {
        self.ask(|reply| Input::Standbys(wishes, reply))
            .await
            .ok_or(BusDown)
    }

    /// Why this user may not publish one more job now, if they may not.
    pub(crate) async fn excess_of(
        &self,
        who: &str,
        is_unlimited: bool,
        now: Timestamp,
    ) -> Option<Excess> {
        if is_unlimited && self.startable_jobs() < MAX_STARTABLE_JOBS {
            return None;
        }
        let who = who.to_owned();
        self.with_state(move |state| state.excess_of(&who, is_unlimited, now))
            .await?
    }

    pub async fn open_jobs(&self) -> HashSet<JobId> {
        self.with_state(DispatchState::open_jobs)
            .await
            .unwrap_or_default()
    }

    /// Runs `work` in the task that owns the sessions. `None` while the master stops.
    pub async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut DispatchState) -> T + Send + 'static,
    ) -> Option<T> {
        self.ask(|reply| Input::Work(Box::new(|state| drop(reply.send(work(state))))))
            .await
    }

    pub fn attached(&self) -> usize {
        self.attached.load(Ordering::Relaxed)
    }

    pub fn startable_jobs(&self) -> usize {
        self.startable_jobs.load(Ordering::Relaxed)
    }

    /// How many results the minions here have brought since this master started.
    pub fn returns(&self) -> u64 {
        self.returns.load(Ordering::Relaxed)
    }

    /// How many of those results were failures or interruptions.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    /// How many minions have come by a standby since this master started.
    pub fn standbys_used(&self) -> u64 {
        self.standbys_used.load(Ordering::Relaxed)
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(input(reply)).await.ok()?;
        answer.await.ok()
    }
}

impl Subscriber for Dispatch {
    fn stored(&self, id: JobId, fact: &Fact, appended_at: Timestamp) {
        match fact {
            // A job must not be dropped, so its writer waits for room. This fails only while the
            // master stops, and the next start reads the job from disk.
            Fact::Published(job) if job.plan.is_some() => {}
            Fact::Cancelled(_) => {
                let _ = self.inputs.blocking_send(Input::Cancel(id));
            }
            Fact::Published(job) => {
                let _ = self
                    .inputs
                    .blocking_send(Input::Job(job.clone(), appended_at));
            }
            // This only saves work and memory, so it is dropped when the driver is busy.
            Fact::Heard(heard) => {
                let finished = heard.iter().filter(|(_, outcome)| outcome.is_final());
                let minions = finished.map(|(minion, _)| minion.clone()).collect();
                let work = Box::new(move |state: &mut DispatchState| state.heard(id, minions));
                let _ = self.inputs.try_send(Input::Work(work));
            }
            _ => {}
        }
    }
}
