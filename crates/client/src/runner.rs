//! The functions of `brine-run` that give a value.

pub mod audit;
mod jobs;
mod manage;
pub mod manual;
mod revisions;
mod search;
mod work;

use std::time::Duration;

use brine_protocol::{Call, Value};

pub use self::jobs::read_jid;
pub use self::work::read_event;
use crate::arguments::text;
use crate::{Connection, Error};

/// The functions that a branch answers if they are given `branch=PATH`.
const IN_BRANCHES: [&str; 11] = [
    "audit.export",
    "audit.verify",
    "jobs.active",
    "jobs.exit_success",
    "jobs.last_run",
    "jobs.list_job",
    "jobs.list_jobs",
    "jobs.lookup_jid",
    "jobs.print_job",
    "reactor.list",
    "schedule.list",
];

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
    /// Whether the value is incomplete, or tells of a fault. A command then exits 1.
    pub has_failed: bool,
}

impl Runner<'_> {
    /// `None` if there is no such function.
    pub async fn run(&self) -> Result<Option<RunnerOutput>, Error> {
        let mut call = self.call.clone();
        let branch = IN_BRANCHES
            .contains(&call.function.as_str())
            .then(|| call.kwargs.shift_remove("branch"))
            .flatten();
        let Some(branch) = branch else {
            return self.run_here().await;
        };
        let path = format!("{}/", text(&branch).trim_matches('/'))
            .parse()
            .map_err(|cause| Error::Invalid(format!("branch: {cause}")))?;
        Runner {
            master: &self.master.in_branch(path),
            call: &call,
            ..*self
        }
        .run_here()
        .await
    }

    async fn run_here(&self) -> Result<Option<RunnerOutput>, Error> {
        let value = match self.call.function.as_str() {
            "jobs.active" => jobs::active(self).await?,
            "jobs.list_job" => jobs::list_job(self).await?,
            "jobs.list_jobs" => search::list_jobs(self).await?,
            "jobs.last_run" => search::last_run(self).await?,
            "audit.search" | "audit.export" | "audit.verify" => {
                return audit::run(self).await.map(Some);
            }
            "jobs.exit_success" => jobs::exit_success(self).await?,
            "jobs.lookup_jid" => return jobs::lookup_jid(self).await.map(Some),
            "jobs.print_job" => jobs::print_job(self).await?,
            "doc.runner" => manual::RUNNERS.iter().copied().collect(),
            "doc.wheel" => manual::WHEELS.iter().copied().collect(),
            "manage.down" => manage::down(self).await?,
            "manage.status" => manage::status(self).await?,
            "manage.up" => manage::up(self).await?,
            "manage.versions" => manage::versions(self).await?,
            _ => match revisions::run(self).await? {
                Some(value) => value,
                None if let Some(value) = work::run(self).await? => value,
                None => return Ok(None),
            },
        };
        // A reactor file that cannot be used has a sentence in place of its actions.
        let has_failed = self.call.function == "reactor.test"
            && value
                .as_object()
                .is_some_and(|files| files.values().any(Value::is_string));
        Ok(Some(RunnerOutput {
            value,
            job_function: None,
            has_failed,
        }))
    }
}
