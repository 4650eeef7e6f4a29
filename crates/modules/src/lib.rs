//! The functions that a job can call.
//!
//! To add one, write it in its module's `functions!` block. Its arguments, `sys.doc` and its
//! section of `docs/functions.md` all come from that definition.

mod alternatives;
mod archive;
mod arguments;
mod catalog;
mod cmd;
mod config_file;
mod context;
mod cp;
mod cron;
mod custom;
mod data;
mod diff;
mod disk;
mod dispatch;
mod event;
mod file;
mod function;
mod git;
mod grains;
mod group;
mod hosts;
mod http;
mod interfaces;
mod job;
mod key;
mod kmod;
mod mount;
mod network;
mod on_master;
mod pip;
mod pkg;
mod process;
mod ps;
mod reply;
mod routes;
mod salt_call;
mod saltutil;
mod schedule;
mod scope;
mod service;
mod shadow;
mod signature;
mod source;
mod ssh;
mod staged;
mod state;
mod states;
mod status;
mod sys;
mod sysctl;
mod system;
mod test;
mod text;
mod timezone;
mod tool;
mod user;

use std::sync::Arc;

use brine_protocol::revision::Layers;
use brine_protocol::{Call, Jid, Map};

pub use brine_render::KEYWORD;

pub use crate::context::Context;
use crate::job::Job;
pub use crate::on_master::{Masters, PillarJob, RenderedPillar, Templates, TemplatesFor};
pub use crate::reply::Reply;
pub use crate::schedule::{Declared, time_zone};
use crate::scope::JobTree;
pub use crate::scope::Relay;
pub use crate::signature::{Reading, Signature};

/// The most functions in one job.
const MAX_PARTS: usize = 64;

/// Runs a call that is no job. Whatever goes wrong is a non-zero retcode.
///
/// Dropping the future leaves a command that it started running, and stops any other work.
pub async fn run(context: &Context, call: &Call) -> Reply {
    run_as(context, call, None, JobTree::of(None)).await
}

/// As [`run`], for a job that reads these revisions.
pub async fn run_job(context: &Context, call: &Call, jid: Jid, revisions: Layers) -> Reply {
    context
        .has_seen_revision
        .fetch_or(!revisions.is_empty(), std::sync::atomic::Ordering::Relaxed);
    run_as(context, call, Some(jid), JobTree::of(Some(revisions))).await
}

/// As [`run`], for a job of the minion's schedule. If no master answers, it reads the files and the
/// pillar of the last state run.
pub async fn run_scheduled(context: &Context, call: &Call, jid: Jid) -> Reply {
    run_as(context, call, Some(jid), JobTree::current_or_kept()).await
}

async fn run_as(context: &Context, call: &Call, jid: Option<Jid>, tree: Arc<JobTree>) -> Reply {
    let (job, _listed) = Job::start(context, call, jid, tree);
    // It is listed first, so a cancel either finds it running or has barred it by now.
    if jid.is_some_and(|jid| context.jobs.is_barred(jid)) {
        return Reply::failed("ERROR: the job did not start: it was cancelled".into());
    }
    let work = async {
        if call.function.split(',').count() > MAX_PARTS {
            return Reply::failed(format!("ERROR: a job calls at most {MAX_PARTS} functions"));
        }
        match call.parts() {
            Some(parts) => run_several(&job, &parts).await,
            None => dispatch::call(&job, call).await,
        }
    };
    job.supervise(work).await
}

/// Whether the call only lists or signals jobs, or is as quick. It must not wait for a running
/// job to make room, as it may have been sent to end that very job.
pub fn controls_jobs(call: &Call) -> bool {
    call.function.split(',').all(|name| {
        name == "saltutil.cancel_job" || name.starts_with("saltutil.") && catalog::is_released(name)
    })
}

/// Runs them in order, whether or not one fails. They share the room of one return.
async fn run_several(job: &Job, parts: &[Call]) -> Reply {
    let mut values = Map::new();
    let mut retcode = 0;
    let mut job = job.clone();
    job.room = job.room.saturating_sub(parts.len() * text::MARGIN);
    for part in parts {
        if job.check().is_err() {
            break;
        }
        let reply = dispatch::call(&job, part).await;
        job.room = job.room.saturating_sub(text::size(&reply.value));
        if retcode == 0 {
            retcode = reply.retcode;
        }
        let mut name = part.function.clone();
        if values.contains_key(&name) {
            name = format!("{name}#{}", values.len() + 1);
        }
        values.insert(name, reply.value);
    }
    Reply::new(values, retcode)
}
