//! The minion's part in `jobs.cancel`.

use brine_protocol::Jid;

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;

functions!(
    /// Keeps a job from starting, if it waits for `process_count_max` or has yet to arrive. Returns `True`.
    /// `brine-run jobs.cancel` calls this on each minion that may have got the job.
    async fn cancel_job(job: Job, jid: Jid) -> Answer<bool> {
        job.context.jobs.bar(jid);
        Ok(true)
    }
);
