//! Takes one job through the journal, its function and the outbox, in the order that survives a
//! crash between any two steps.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::{Completion, JobId, MAX_WHOLE_RETURN_BYTES, Return};

use crate::minion::{Assignment, Host, JournalEntry, Outbox, Stage};

pub(super) struct Worker<H> {
    pub(super) host: H,
    pub(super) outbox: Arc<Outbox>,
}

impl<H: Host> Worker<H> {
    /// Runs a read-only job.
    pub(super) async fn read(&self, assignment: &Assignment) {
        let returned = self.host.call(assignment, MAX_WHOLE_RETURN_BYTES).await;
        self.outbox
            .complete_once(assignment.job, Completion::Returned(returned));
    }

    /// Runs a job with side effects.
    pub(super) async fn work(&self, assignment: Assignment) {
        let Assignment { job, start_by, .. } = assignment;
        let mut returned = self.attempt(&assignment).await.unwrap_or_else(|cause| {
            tracing::warn!("job {} did not start: {cause}", assignment.jid);
            Return::failure(&format!("the job did not start: {cause}"), 1)
        });
        let (chunks, mut file) = (returned.split_off_chunks(), None);
        if !chunks.is_empty() {
            match self.host.write_chunks(job, chunks).await {
                Ok(written) => file = Some(written),
                Err(cause) => {
                    let retcode = returned.retcode;
                    let cause = format!(
                        "the job ran, with retcode {retcode}, and its result cannot be kept: {cause:#}"
                    );
                    returned = Return::failure(&cause, 1);
                }
            }
        }
        let completion = Completion::Returned(returned);
        self.record_or_warn(job, start_by, Stage::Completed(completion.clone()))
            .await;
        self.outbox.complete(job, completion, file);
    }

    /// Drops the result of a job, which the masters have stored.
    pub(super) async fn release(&self, job: JobId, deadline: Duration) {
        self.record_or_warn(job, deadline, Stage::Delivered).await;
        if let Err(error) = self.host.forget_chunks(job) {
            tracing::warn!("{error:#}");
        }
    }

    /// An error says why the job did not start.
    async fn attempt(&self, assignment: &Assignment) -> Result<Return, String> {
        let Assignment {
            job,
            jid,
            ref call,
            start_by,
            ..
        } = *assignment;
        let patience = start_by.saturating_sub(self.host.now());
        let Some(_slot) = self.host.slot(call, patience).await else {
            return Err("`process_count_max` jobs were running until its deadline".into());
        };
        // The entry is written first, so that after a crash a job without one has surely not run.
        self.record(job, start_by, Stage::Started)
            .await
            .map_err(|error| format!("{error:#}"))?;
        if self.host.now() > start_by {
            return Err("its deadline passed".into());
        }
        tracing::info!("running {} as job {jid}", call.function.escape_debug());
        Ok(self.host.call(assignment, usize::MAX).await)
    }

    async fn record(&self, job: JobId, deadline: Duration, stage: Stage) -> Result<(), H::Error> {
        let live_for = deadline.saturating_sub(self.host.now());
        let entry = JournalEntry { live_for, stage };
        self.host.write_entry(job, &entry).await
    }

    /// For the stages after the start. If one is not recorded, a restarted minion reports the job
    /// again, or as interrupted. It does not run it again.
    async fn record_or_warn(&self, job: JobId, deadline: Duration, stage: Stage) {
        if let Err(error) = self.record(job, deadline, stage).await {
            tracing::warn!("{error:#}");
        }
    }
}
