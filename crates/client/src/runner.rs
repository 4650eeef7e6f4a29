//! The functions of `brine-run` that give a value.

mod jobs;
mod manage;
mod revisions;

use std::time::Duration;

use brine_protocol::{Call, Value};

use crate::{Connection, Error};

/// One call of a function, and what it works with.
pub struct Runner<'a> {
    pub master: &'a Connection,
    pub call: &'a Call,
    /// How long the `manage` functions wait for a minion, unless the call says.
    pub timeout: Option<Duration>,
    pub allow_stale: bool,
}

pub struct RunnerOutput {
    pub value: Value,
    /// If the value holds the returns of a job, the function that the job ran.
    pub job_function: Option<String>,
}

impl Runner<'_> {
    /// `None` if there is no such function.
    pub async fn run(&self) -> Result<Option<RunnerOutput>, Error> {
        let value = match self.call.function.as_str() {
            "jobs.active" => jobs::active(self).await?,
            "jobs.list_job" => jobs::list_job(self).await?,
            "jobs.list_jobs" => jobs::list_jobs(self).await?,
            "jobs.lookup_jid" => return jobs::lookup_jid(self).await.map(Some),
            "jobs.print_job" => jobs::print_job(self).await?,
            "manage.down" => manage::down(self).await?,
            "manage.status" => manage::status(self).await?,
            "manage.up" => manage::up(self).await?,
            "manage.versions" => manage::versions(self).await?,
            _ => match revisions::run(self).await? {
                Some(value) => value,
                None => return Ok(None),
            },
        };
        Ok(Some(RunnerOutput {
            value,
            job_function: None,
        }))
    }
}
