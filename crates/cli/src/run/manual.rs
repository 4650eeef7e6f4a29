//! What `brine-run -d` prints.

use brine_client::arguments::text;
use brine_protocol::Value;

const MANUALS: &[(&str, &str)] = &[
    (
        "jobs.active",
        "jobs.active\n\nThe jobs that are running now, and on which minions.",
    ),
    (
        "jobs.list_job",
        "jobs.list_job JID\n\nA job, its targets, their results, and those that are missing.",
    ),
    (
        "jobs.list_jobs",
        "jobs.list_jobs [search_function=GLOBS] [search_target=GLOBS] [start_time=TIME] [end_time=TIME]\n\nThe jobs in the history. Times are UTC.",
    ),
    (
        "jobs.lookup_jid",
        "jobs.lookup_jid JID [returned=True] [missing=False]\n\nThe returns of a job. With missing=True, also why the others have none.",
    ),
    (
        "jobs.print_job",
        "jobs.print_job JID\n\nWhat jobs.list_job gives, under the jid.",
    ),
    (
        "manage.down",
        "manage.down [tgt='*'] [tgt_type=glob] [timeout=SECONDS]\n\nThe minions that do not answer a ping.",
    ),
    (
        "manage.status",
        "manage.status [tgt='*'] [tgt_type=glob] [timeout=SECONDS]\n\nThe minions that answer a ping under `up`, and the others under `down`.",
    ),
    (
        "manage.up",
        "manage.up [tgt='*'] [tgt_type=glob] [timeout=SECONDS]\n\nThe minions that answer a ping.",
    ),
    (
        "manage.versions",
        "manage.versions [tgt='*'] [tgt_type=glob] [timeout=SECONDS]\n\nThe minions' versions, grouped by how they compare with the master's.",
    ),
    (
        "state.event",
        "state.event [tagmatch='*'] [count=-1] [quiet=False] [pretty=False]\n\nPrints the cluster's events as they happen: a tag, a tab and JSON. Ends after `count` of them.",
    ),
];

/// The manuals of the modules and functions that are named, or of all.
pub(super) fn of(names: &[Value], is_spaced: bool) -> anyhow::Result<Value> {
    let is_named = |function: &str| {
        names.is_empty()
            || names
                .iter()
                .map(text)
                .any(|name| function == name || function.split('.').next() == Some(&name))
    };
    let space = if is_spaced { "\n\n" } else { "" };
    let found: Vec<_> = MANUALS
        .iter()
        .filter(|(function, _)| is_named(function))
        .collect();
    anyhow::ensure!(!found.is_empty(), "there is no such module or function");
    Ok(found
        .into_iter()
        .map(|(function, manual)| (*function, format!("{manual}{space}")))
        .collect())
}
