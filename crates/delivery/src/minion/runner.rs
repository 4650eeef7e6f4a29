//! Starts each job with side effects at most once, and remembers it until no master can send it.

mod worker;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::session::MAX_OPEN_JOBS;
use brine_protocol::{Completion, JobId};
use tokio::sync::Semaphore;

use self::worker::Worker;
use super::{Assignment, Event, Host, JournalEntry, Outbox, Stage};

/// How long a job is remembered past its deadline, after which no master sends it. The margin
/// covers a master whose clock stepped back while it restarted.
const MARGIN: Duration = Duration::from_secs(10 * 60);

pub struct Runner<H> {
    worker: Arc<Worker<H>>,
    /// The jobs with side effects that have come.
    known: BTreeMap<JobId, Known>,
    /// Read-only jobs have their own limit, so that a busy minion still answers a ping.
    readers: Arc<Semaphore>,
}

struct Known {
    deadline: Duration,
    is_delivered: bool,
}

impl<H: Host> Runner<H> {
    /// Takes up the entries that earlier processes left in the journal.
    pub fn resume(host: H, outbox: Arc<Outbox>, entries: Vec<(JobId, JournalEntry)>) -> Self {
        let mut known = BTreeMap::new();
        for (job, JournalEntry { live_for, stage }) in entries {
            known.insert(
                job,
                Known {
                    deadline: host.now().saturating_add(live_for),
                    is_delivered: stage == Stage::Delivered,
                },
            );
            match stage {
                Stage::Started => outbox.complete(job, Completion::Interrupted, None),
                Stage::Completed(completion) => {
                    outbox.complete(job, completion, host.open_chunks(job))
                }
                Stage::Delivered => {}
            }
        }
        Self {
            worker: Arc::new(Worker { host, outbox }),
            known,
            readers: Arc::new(Semaphore::new(MAX_OPEN_JOBS)),
        }
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Job(assignment) if assignment.is_read_only => self.read(assignment),
            Event::Job(assignment) => self.start(assignment),
            Event::Stored(job) => self.delivered(job),
        }
    }

    /// Forgets the jobs that are delivered, and that no master can send again.
    pub fn sweep(&mut self) {
        let host = &self.worker.host;
        let long_ago = host.now().saturating_sub(MARGIN);
        let is_over =
            |_: &JobId, known: &mut Known| known.is_delivered && known.deadline < long_ago;
        for (job, _) in self.known.extract_if(.., is_over) {
            if let Err(error) = host.forget(job) {
                tracing::warn!("{error:#}");
            }
        }
    }

    /// A job past the limit is left unanswered, and the master sends it again.
    fn read(&self, assignment: Assignment) {
        let Ok(permit) = self.readers.clone().try_acquire_owned() else {
            return;
        };
        let worker = self.worker.clone();
        self.worker.host.spawn(async move {
            worker.read(&assignment).await;
            drop(permit);
        });
    }

    fn start(&mut self, assignment: Assignment) {
        let (worker, job) = (self.worker.clone(), assignment.job);
        match self.known.entry(job) {
            Entry::Occupied(_) => worker.outbox.acknowledge(job),
            Entry::Vacant(unknown) if worker.outbox.start(job) => {
                unknown.insert(Known {
                    deadline: assignment.start_by,
                    is_delivered: false,
                });
                (self.worker.host).spawn(async move { worker.work(assignment).await });
            }
            // Too many jobs are open. The master sends this one again.
            Entry::Vacant(_) => {}
        }
    }

    fn delivered(&mut self, job: JobId) {
        if let Some(known) = self.known.get_mut(&job) {
            known.is_delivered = true;
            let (worker, deadline) = (self.worker.clone(), known.deadline);
            (self.worker.host).spawn(async move { worker.release(job, deadline).await });
        }
    }
}
