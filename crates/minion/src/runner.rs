//! Starts each job at most once, and sees its completion to the outbox.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_modules::Context;
use brine_os::log::Chain;
use brine_os::process::uptime;
use brine_protocol::session::MAX_OPEN_JOBS;
use brine_protocol::{Call, Completion, Jid, JobId, MAX_WHOLE_RETURN_BYTES, Return};
use brine_upstream::{Assignment, Event, Outbox};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{interval, timeout};

use crate::journal::{Journal, JournalEntry, JournalError, Stage};

/// How long a job is remembered past its deadline, after which no master sends it. The margin
/// covers a master whose clock stepped back while it restarted.
const MARGIN: Duration = Duration::from_secs(10 * 60);

const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Runner {
    worker: Arc<Worker>,
    /// The jobs with side effects that have come.
    known: HashMap<JobId, Known>,
    /// Read-only jobs have their own limit, so that a busy minion still answers a ping.
    readers: Arc<Semaphore>,
}

struct Known {
    deadline: Duration,
    is_delivered: bool,
}

struct Worker {
    context: Arc<Context>,
    max_return_bytes: usize,
    journal: Journal,
    outbox: Arc<Outbox>,
    slots: Arc<Semaphore>,
}

impl Runner {
    /// Takes up what an earlier process left in the journal. A job with side effects takes one of
    /// the `slots` while it runs.
    pub(crate) fn resume(
        context: Arc<Context>,
        journal: Journal,
        outbox: Arc<Outbox>,
        slots: Arc<Semaphore>,
        config: &MinionConfig,
    ) -> Result<Self, JournalError> {
        let mut known = HashMap::new();
        for (job, JournalEntry { live_for, stage }) in journal.read_all()? {
            let is_delivered = stage == Stage::Delivered;
            known.insert(
                job,
                Known {
                    deadline: uptime().saturating_add(live_for),
                    is_delivered,
                },
            );
            match stage {
                Stage::Started => outbox.complete(job, Completion::Interrupted, None),
                Stage::Completed(completion) => {
                    outbox.complete(job, completion, journal.open_chunks(job))
                }
                Stage::Delivered => {}
            }
        }
        let worker = Arc::new(Worker {
            context,
            journal,
            outbox,
            slots,
            max_return_bytes: config.max_return_bytes,
        });
        Ok(Self {
            worker,
            known,
            readers: Arc::new(Semaphore::new(MAX_OPEN_JOBS)),
        })
    }

    pub(crate) async fn run(mut self, mut events: mpsc::Receiver<Event>) {
        let mut sweep = interval(SWEEP_EVERY);
        loop {
            tokio::select! {
                event = events.recv() => match event {
                    Some(Event::Job(job)) if job.call.is_read_only() => self.read(job),
                    Some(Event::Job(job)) => self.start(job),
                    Some(Event::Stored(job)) => self.delivered(job),
                    None => return,
                },
                _ = sweep.tick() => self.sweep(),
            }
        }
    }

    /// A job for which there is no room is left unanswered, and the master sends it again.
    fn read(&self, Assignment { job, jid, call, .. }: Assignment) {
        let (worker, Ok(permit)) = (
            self.worker.clone(),
            self.readers.clone().try_acquire_owned(),
        ) else {
            return;
        };
        tokio::spawn(async move {
            let returned = worker.call(&call, jid, MAX_WHOLE_RETURN_BYTES).await;
            worker
                .outbox
                .complete_once(job, Completion::Returned(returned));
            drop(permit);
        });
    }

    fn start(&mut self, assignment: Assignment) {
        let (worker, job) = (self.worker.clone(), assignment.job);
        match self.known.entry(job) {
            Entry::Occupied(_) => worker.outbox.acknowledge(job),
            Entry::Vacant(place) if worker.outbox.start(job) => {
                place.insert(Known {
                    deadline: assignment.start_by,
                    is_delivered: false,
                });
                tokio::spawn(async move { worker.work(assignment).await });
            }
            Entry::Vacant(_) => {}
        }
    }

    fn delivered(&mut self, job: JobId) {
        if let Some(known) = self.known.get_mut(&job) {
            known.is_delivered = true;
            let (worker, deadline) = (self.worker.clone(), known.deadline);
            tokio::spawn(async move {
                worker.note_or_warn(job, deadline, Stage::Delivered).await;
                if let Err(error) = worker.journal.forget_chunks(job) {
                    tracing::warn!("{}", Chain(&error));
                }
            });
        }
    }

    fn sweep(&mut self) {
        let long_ago = uptime().saturating_sub(MARGIN);
        for (job, _) in self
            .known
            .extract_if(|_, known| known.is_delivered && known.deadline < long_ago)
        {
            if let Err(error) = self.worker.journal.forget(job) {
                tracing::warn!("{}", Chain(&error));
            }
        }
    }
}

impl Worker {
    async fn work(&self, assignment: Assignment) {
        let mut returned = self.attempt(&assignment).await.unwrap_or_else(|cause| {
            tracing::warn!("job {} did not start: {cause:#}", assignment.jid);
            Return::failure(&format!("the job did not start: {cause:#}"), 1)
        });
        let (chunks, mut file) = (returned.split_off_chunks(), None);
        if !chunks.is_empty() {
            match self.journal.write_chunks(assignment.job, chunks).await {
                Ok(written) => file = Some(written),
                Err(cause) => {
                    returned = Return::failure(
                        &format!(
                            "the job ran, with retcode {}, and its result cannot be kept: {cause:#}",
                            returned.retcode
                        ),
                        1,
                    )
                }
            }
        }
        let completion = Completion::Returned(returned);
        self.note_or_warn(
            assignment.job,
            assignment.start_by,
            Stage::Completed(completion.clone()),
        )
        .await;
        self.outbox.complete(assignment.job, completion, file);
    }

    async fn attempt(
        &self,
        Assignment {
            job,
            jid,
            call,
            start_by,
        }: &Assignment,
    ) -> anyhow::Result<Return> {
        let slots = self
            .slots
            .acquire_many((!brine_modules::controls_jobs(call)).into());
        let Ok(_slot) = timeout(start_by.saturating_sub(uptime()), slots).await else {
            anyhow::bail!("`process_count_max` jobs were running until its deadline");
        };
        // The note comes first: after a crash, a job without one has surely not run.
        self.note(*job, *start_by, Stage::Started).await?;
        anyhow::ensure!(uptime() <= *start_by, "its deadline passed");
        tracing::info!("running {} as job {jid}", call.function.escape_debug());
        Ok(self.call(call, *jid, usize::MAX).await)
    }

    async fn call(&self, call: &Call, jid: Jid, limit: usize) -> Return {
        let reply = brine_modules::run(&self.context, call, Some(jid)).await;
        Return::new(
            &reply.value,
            reply.retcode,
            limit.min(self.max_return_bytes),
        )
    }

    async fn note(&self, job: JobId, deadline: Duration, stage: Stage) -> anyhow::Result<()> {
        self.journal
            .write(
                job,
                &JournalEntry {
                    live_for: deadline.saturating_sub(uptime()),
                    stage,
                },
            )
            .await
    }

    /// Without the later notes a restart reports the job again, or as interrupted. It never
    /// runs it again.
    async fn note_or_warn(&self, job: JobId, deadline: Duration, stage: Stage) {
        if let Err(error) = self.note(job, deadline, stage).await {
            tracing::warn!("{error:#}");
        }
    }
}
