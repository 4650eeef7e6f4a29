//! Serves the minions that are attached to this master.
//!
//! One task owns their sessions. In it [`courier`] decides, and [`driver`] does the I/O. This file
//! is how the rest of the master speaks to that task.

mod arrivals;
mod courier;
mod delivery;
mod driver;
mod sessions;
mod window;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use brine_jobs::Job;
use brine_protocol::login::{Applicant, Grant, Instance};
use brine_protocol::{Fingerprint, FleetPath, JobId, Timestamp};
use tokio::sync::{Semaphore, mpsc, oneshot};

pub(crate) use self::arrivals::Place;
use self::courier::Courier;
pub(crate) use self::driver::run;

const QUEUE: usize = 1024;

enum Input {
    Invite(Invitee, Place, oneshot::Sender<Option<Grant>>),
    Job(Arc<Job>, Timestamp),
    Courier(Box<dyn FnOnce(&mut Courier) + Send>),
}

struct Invitee {
    minion: FleetPath,
    key: Fingerprint,
    instance: Instance,
}

pub(crate) struct Dispatch {
    inputs: mpsc::Sender<Input>,
    places: Arc<Semaphore>,
    has_bus: AtomicBool,
    attached: AtomicUsize,
    startable_jobs: AtomicUsize,
}

pub(crate) struct Inbox(mpsc::Receiver<Input>);

impl Dispatch {
    pub(crate) fn new() -> (Self, Inbox) {
        let (inputs, inbox) = mpsc::channel(QUEUE);
        (
            Self {
                inputs,
                places: Arc::new(Semaphore::new(arrivals::PLACES)),
                has_bus: true.into(),
                attached: 0.into(),
                startable_jobs: 0.into(),
            },
            Inbox(inbox),
        )
    }

    /// Waits until the bus has room for one more handshake.
    pub(crate) async fn place(&self) -> Place {
        let place = self.places.clone().acquire_owned().await;
        place.expect("the semaphore is never closed")
    }

    /// Opens a session, unless the applicant's key is not accepted.
    pub(crate) async fn invite(
        &self,
        applicant: &Applicant,
        place: Place,
    ) -> Result<Option<Grant>, String> {
        let invitee = Invitee {
            minion: applicant.id().clone(),
            key: applicant.key().fingerprint(),
            instance: applicant.instance,
        };
        let grant = self.ask(|reply| Input::Invite(invitee, place, reply)).await;
        grant.ok_or("this master's bus is down".into())
    }

    /// The minions here that are at work on the job, or whose return is on its way.
    pub(crate) async fn running(&self, job: JobId) -> Vec<FleetPath> {
        self.courier(move |courier| courier.running(job))
            .await
            .unwrap_or_default()
    }

    pub(crate) async fn open_jobs(&self) -> HashSet<JobId> {
        self.courier(Courier::open_jobs).await.unwrap_or_default()
    }

    /// Runs `work` in the task that owns the sessions. `None` while the master stops.
    pub(crate) async fn courier<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Courier) -> T + Send + 'static,
    ) -> Option<T> {
        self.ask(|reply| Input::Courier(Box::new(|courier| drop(reply.send(work(courier))))))
            .await
    }

    pub(crate) fn announce_blocking(&self, job: Arc<Job>, published_at: Timestamp) {
        // This fails only while the master stops, and the next start reads the job from disk.
        let _ = self.inputs.blocking_send(Input::Job(job, published_at));
    }

    pub(crate) fn has_bus(&self) -> bool {
        self.has_bus.load(Ordering::Relaxed)
    }

    /// Only saves work and memory, so it is dropped when the dispatcher is busy.
    pub(crate) fn heard(&self, job: JobId, minions: Vec<FleetPath>) {
        drop(
            self.inputs
                .try_send(Input::Courier(Box::new(move |courier| {
                    courier.heard(job, minions)
                }))),
        );
    }

    pub(crate) fn attached(&self) -> usize {
        self.attached.load(Ordering::Relaxed)
    }

    pub(crate) fn startable_jobs(&self) -> usize {
        self.startable_jobs.load(Ordering::Relaxed)
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(input(reply)).await.ok()?;
        answer.await.ok()
    }
}
