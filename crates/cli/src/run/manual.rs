//! What `brine-run -d` prints.

use brine_client::arguments::text;
use brine_protocol::Value;

const MANUALS: &[(&str, &str)] = &[
    (
        "fileserver.diff",
        "fileserver.diff [from=REVISION] [to=REVISION]\n\nWhat differs between two revisions; by default, between the current one and the one before. Of pillar it names only the files.",
    ),
    (
        "fileserver.dir_list",
        "fileserver.dir_list [saltenv=base] [revision=REVISION]\n\nThe folders that minions are served.",
    ),
    (
        "fileserver.drop_inherited",
        "fileserver.drop_inherited\n\nStops serving the files and pillar of a tier above that is gone.",
    ),
    (
        "fileserver.envs",
        "fileserver.envs [revision=REVISION]\n\nThe environments that minions are served.",
    ),
    (
        "fileserver.file_list",
        "fileserver.file_list [saltenv=base] [revision=REVISION]\n\nThe files that minions are served.",
    ),
    (
        "fileserver.revisions",
        "fileserver.revisions\n\nThe revisions that are kept, the oldest first: who published each, when, and from which commits.",
    ),
    (
        "fileserver.rollback",
        "fileserver.rollback [REVISION]\n\nMakes a kept revision current; by default, the one before.",
    ),
    (
        "fileserver.update",
        "fileserver.update [activate=True]\n\nPublishes this master's folders and repositories. With activate=False, the revision is only staged.",
    ),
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
        "mine.get",
        "mine.get TARGET FUNCTION [tgt_type=glob]\n\nWhat the minions that match have put into the mine.",
    ),
    (
        "pillar.show_pillar",
        "pillar.show_pillar MINION [saltenv=NAME] [pillarenv=NAME] [revision=REVISION] [GRAIN=VALUE]...\n\nThe pillar that this cluster renders for a minion, with nothing hidden.",
    ),
    (
        "state.drift",
        "state.drift [tgt='*'] [tgt_type=glob]\n\nFor each minion, the revision that it last applied, when, and how that went.",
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
