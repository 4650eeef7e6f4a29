//! Serves the minions that are attached to this master.
//!
//! One task owns their sessions. In it [`courier`] decides, and [`driver`] does the I/O. This file
//! is how the rest of the master speaks to that task.

mod courier;
mod delivery;
mod driver;
mod sessions;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use brine_history::Job;
use brine_protocol::login::{Applicant, Grant};
use brine_protocol::{Fingerprint, FleetPath, JobId, Secret, Timestamp};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::driver::run;

const QUEUE: usize = 1024;

enum Input {
    Invite {
        minion: FleetPath,
        key: Fingerprint,
        session_key: Secret,
        reply: oneshot::Sender<Option<Grant>>,
    },
    Job(Arc<Job>, Timestamp),
    Running(JobId, oneshot::Sender<Vec<FleetPath>>),
    OpenJobs(oneshot::Sender<HashSet<JobId>>),
}

pub(crate) struct Dispatch {
    inputs: mpsc::Sender<Input>,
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
                attached: 0.into(),
                startable_jobs: 0.into(),
            },
            Inbox(inbox),
        )
    }

    /// Opens a session, unless the applicant's key is not accepted.
    pub(crate) async fn invite(
        &self,
        applicant: &Applicant,
        session_key: Secret,
    ) -> Result<Option<Grant>, String> {
        let (minion, key) = (applicant.id().clone(), applicant.key().fingerprint());
        let grant = self
            .ask(|reply| Input::Invite {
                minion,
                key,
                session_key,
                reply,
            })
            .await;
        grant.ok_or("this master's bus is down".into())
    }

    /// The minions here that are at work on the job, or whose return is on its way.
    pub(crate) async fn running(&self, job: JobId) -> Vec<FleetPath> {
        self.ask(|reply| Input::Running(job, reply))
            .await
            .unwrap_or_default()
    }

    pub(crate) async fn open_jobs(&self) -> HashSet<JobId> {
        self.ask(Input::OpenJobs).await.unwrap_or_default()
    }

    pub(crate) fn announce_blocking(&self, job: Arc<Job>, born: Timestamp) {
        // This fails only while the master stops, and the next start reads the job from disk.
        let _ = self.inputs.blocking_send(Input::Job(job, born));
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
