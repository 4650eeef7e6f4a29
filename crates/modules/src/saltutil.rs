//! The minion's running jobs.

mod cancel;
mod refresh;

use std::sync::Arc;

use brine_protocol::{Jid, Value};
use glob::Pattern;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::arguments::Parameter;
use crate::function::{Module, functions};
use crate::job::{Entry, Job};
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "saltutil",
    doc: "Lists and ends the jobs that a minion is running. `brine-call` is a process of its own, and\n\
          sees none of them. These functions do not count towards `process_count_max`.\n\n\
          An ended job returns `ERROR: the job was ended by SIGNAL`, with minus the signal's number as its\n\
          retcode. The signal goes to its command's whole process group, and whatever is left of that after\n\
          10 seconds is killed. Work inside the minion stops at its next step.",
    functions: &[FUNCTIONS],
    added: &[cancel::FUNCTIONS, refresh::FUNCTIONS],
};

functions!(
    /// Returns the other running jobs, each with `jid`, `fun`, `arg` and `pid`. The pid is that of
    /// the job's command, or the minion's while it runs none. Arguments past 4 KiB are left out.
    #[read_only]
    async fn running(job: Job) -> Answer<Vec<Value>> {
        Ok(job.context.jobs.others(&job).iter().map(describe).collect())
    }

    /// As `saltutil.running`, for the jobs whose function matches a glob.
    #[read_only]
    async fn is_running(job: Job, fun: Pattern) -> Answer<Vec<Value>> {
        let mut entries = job.context.jobs.others(&job);
        entries.retain(|entry| fun.matches(&entry.function));
        Ok(entries.iter().map(describe).collect())
    }

    /// Returns one job as `saltutil.running` does, or an empty mapping if it is not running.
    #[read_only]
    async fn find_job(job: Job, jid: Jid) -> Answer<Value> {
        Ok(find(&job, jid).as_ref().map_or_else(|| json!({}), describe))
    }

    /// Sends a signal, by number or name, to a job's command. `INT`, `QUIT`, `TERM` and `KILL` end
    /// the job. Returns an empty text if the job is not running.
    async fn signal_job(job: Job, jid: Jid, sig: Signal) -> Answer<String> {
        find(&job, jid).map_or(Ok(String::new()), |entry| send(&entry, sig))
    }

    /// Ends a job with `SIGTERM`.
    async fn term_job(job: Job, jid: Jid) -> Answer<String> {
        signal_job(job, jid, Signal::SIGTERM).await
    }

    /// Ends a job with `SIGKILL`.
    async fn kill_job(job: Job, jid: Jid) -> Answer<String> {
        signal_job(job, jid, Signal::SIGKILL).await
    }

    /// Ends every other job with `SIGTERM`.
    async fn term_all_jobs(job: Job) -> Answer<Vec<String>> {
        send_to_others(&job, Signal::SIGTERM)
    }

    /// Ends every other job with `SIGKILL`.
    async fn kill_all_jobs(job: Job) -> Answer<Vec<String>> {
        send_to_others(&job, Signal::SIGKILL)
    }

    /// Gathers the core grains again, rereads the static ones from the grains file and the config,
    /// and returns `True`. If a file is broken it fails, and the grains stay as they were.
    fn refresh_grains(job: Job, #[keyword] _refresh_pillar: bool) -> Answer<bool> {
        job.context.grains.refresh().map(|()| true)
    }
);

fn find(job: &Job, jid: Jid) -> Option<Arc<Entry>> {
    let mut entries = job.context.jobs.others(job).into_iter();
    entries.find(|entry| entry.jid == Some(jid))
}

fn label(entry: &Entry) -> String {
    entry.jid.map(|jid| jid.to_string()).unwrap_or_default()
}

fn describe(entry: &Arc<Entry>) -> Value {
    json!({"jid": label(entry), "fun": entry.function, "arg": entry.arguments, "pid": entry.pid()})
}

fn send(entry: &Entry, signal: Signal) -> Answer<String> {
    let number = signal as i32;
    let jid = label(entry);
    let pid = entry.pid();
    entry.signal(signal)?;
    Ok(format!("Signal {number} sent to job {jid} at pid {pid}"))
}

fn send_to_others(job: &Job, signal: Signal) -> Answer<Vec<String>> {
    let entries = job.context.jobs.others(job);
    entries.iter().map(|entry| send(entry, signal)).collect()
}

impl Parameter for Jid {
    const EXPECTED: &'static str = "a jid of 20 digits";

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl Parameter for Signal {
    const EXPECTED: &'static str = "a signal's number or name, such as 15 or TERM";

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?.to_ascii_uppercase();
        match text.parse::<i32>() {
            Ok(number) => number.try_into().ok(),
            Err(_) => format!("SIG{}", text.trim_start_matches("SIG"))
                .parse()
                .ok(),
        }
    }
}
