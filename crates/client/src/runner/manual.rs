//! The manual of each runner, and of each function of the wheel.

pub const RUNNERS: &[(&str, &str)] = &[
    (
        "audit.export",
        "audit.export [after=ID] [follow=False] [branch=PATH]\n\nPrints this cluster's audit log as lines of JSON, from the entry after ID on.",
    ),
    (
        "audit.search",
        "audit.search [minion=GLOBS] [user=GLOBS] [action=GLOBS] [kind=GLOBS] [jid=GLOBS] [since=TIME] [until=TIME] [limit=100]\n\nThe latest entries of the audit log that match, in every tier.",
    ),
    (
        "audit.verify",
        "audit.verify [branch=PATH]\n\nHas every master check its audit log against the ledger. It exits 1 for a gap or an edit.",
    ),
    (
        "cache.grains",
        "cache.grains [tgt='*'] [tgt_type=glob]\n\nThe grains that the masters last had of each minion, also of one that is down.",
    ),
    (
        "cache.pillar",
        "cache.pillar [tgt='*'] [tgt_type=glob]\n\nThe pillar of each minion, rendered now, for at most 1,000.",
    ),
    (
        "doc.runner",
        "doc.runner\n\nThe manual of each of these functions.",
    ),
    (
        "doc.wheel",
        "doc.wheel\n\nThe manual of each function of the API's wheel client.",
    ),
    (
        "event.send",
        "event.send TAG [DATA]\n\nSends an event, and returns once a majority of the masters hold it.",
    ),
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
        "jobs.active [branch=PATH]\n\nThe jobs that are running now, and on which minions. Rollouts and orchestrations show their progress.",
    ),
    (
        "jobs.attach",
        "jobs.attach JID\n\nPrints the returns of a job, a rollout or an orchestration as they come, until it has ended.",
    ),
    (
        "jobs.cancel",
        "jobs.cancel JID [kill=False]\n\nStops a job from starting, and says what became of each target. With kill=True, it is also ended where it runs.",
    ),
    (
        "jobs.exit_success",
        "jobs.exit_success JID [branch=PATH]\n\nFor each target, whether it has returned with retcode 0 and not False.",
    ),
    (
        "jobs.last_run",
        "jobs.last_run [metadata=MAPPING] [function=GLOBS] [target=GLOBS] [user=GLOBS] [minion=GLOBS] [branch=PATH]\n\nWhat jobs.print_job gives for the latest job that matches, or False.",
    ),
    (
        "jobs.list_job",
        "jobs.list_job JID [branch=PATH]\n\nA job, its targets, their results, and those that are missing.",
    ),
    (
        "jobs.list_jobs",
        "jobs.list_jobs [search_function=GLOBS] [search_target=GLOBS] [start_time=TIME] [end_time=TIME]\n    [search_metadata=MAPPING] [search_user=GLOBS] [search_minion=GLOBS] [outcomes=200] [branch=PATH]\n\nThe jobs in the history, the last `outcomes` of them with a count of their outcomes. Times are UTC.",
    ),
    (
        "jobs.lookup_jid",
        "jobs.lookup_jid JID [returned=True] [missing=False] [branch=PATH]\n\nThe returns of a job. With missing=True, also why the others have none.",
    ),
    (
        "jobs.pause",
        "jobs.pause JID\n\nLets no other minion of a rollout start, and no other step of an orchestration.",
    ),
    (
        "jobs.print_job",
        "jobs.print_job JID [branch=PATH]\n\nWhat jobs.list_job gives, under the jid.",
    ),
    ("jobs.resume", "jobs.resume JID\n\nUndoes jobs.pause."),
    (
        "manage.alived",
        "manage.alived\n\nThe minions that are connected now, without a ping. manage.present is the same.",
    ),
    (
        "manage.down",
        "manage.down [tgt='*'] [tgt_type=glob] [timeout=SECONDS]\n\nThe minions that do not answer a ping.",
    ),
    (
        "manage.last_seen",
        "manage.last_seen\n\nFor each minion that is not connected, when it last was.",
    ),
    (
        "manage.not_alived",
        "manage.not_alived\n\nThe minions that are not connected now, without a ping. manage.not_present is the same.",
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
        "reactor.list",
        "reactor.list [branch=PATH]\n\nThe reactor's rules in this master's config.",
    ),
    (
        "reactor.test",
        "reactor.test TAG [DATA]\n\nWhat the reactor would start for an event. It starts nothing.",
    ),
    (
        "schedule.list",
        "schedule.list [branch=PATH]\n\nThe masters' schedule, and when each entry next starts.",
    ),
    (
        "state.drift",
        "state.drift [tgt='*'] [tgt_type=glob]\n\nFor each minion, the revision that it last applied, when, and how that went.",
    ),
    (
        "state.event",
        "state.event [tagmatch='*'] [count=-1] [quiet=False] [pretty=False] [cursor=CURSOR]\n\nPrints the cluster's events as they happen: a tag, a tab and JSON. Ends after `count` of them. With cursor=now each has a `_cursor`, from which a later call goes on.",
    ),
    (
        "state.orchestrate",
        "state.orchestrate MODS [saltenv=base] [test=False] [exclude=NAMES] [pillar=MAPPING] [pillarenv=NAME]\n\nRuns an orchestration, which the cluster holds. state.orch is the same.",
    ),
];

pub const WHEELS: &[(&str, &str)] = &[
    (
        "config.values",
        "config.values\n\nThe options of this master that are no secret, and those of SaltGUI.",
    ),
    (
        "key.accept",
        "key.accept MATCH [include_rejected=False] [include_denied=False]\n\nAccepts the keys that match. key.accept_dict takes ids under their sections.",
    ),
    (
        "key.add",
        "key.add ID PUB [force=False]\n\nAccepts a public key ahead of time.",
    ),
    (
        "key.delete",
        "key.delete MATCH\n\nDeletes the keys that match. key.delete_dict takes ids under their sections.",
    ),
    (
        "key.finger",
        "key.finger MATCH\n\nThe fingerprints of the keys that match.",
    ),
    ("key.gen", "key.gen [keysize=2048]\n\nA new key pair."),
    (
        "key.gen_accept",
        "key.gen_accept ID [keysize=2048] [force=False]\n\nA new key pair, whose public half is accepted.",
    ),
    (
        "key.list",
        "key.list MATCH\n\nThe ids that are accepted, unaccepted, rejected or denied, or all.",
    ),
    (
        "key.list_all",
        "key.list_all\n\nEvery id, by the state of its key.",
    ),
    (
        "key.list_tokens",
        "key.list_tokens\n\nThe join tokens that are in force.",
    ),
    (
        "key.name_match",
        "key.name_match MATCH\n\nThe ids that match, by the state of their keys.",
    ),
    (
        "key.new_token",
        "key.new_token MATCH [uses=1] [valid=1h] [replace=False] [as_syndic=False] [ephemeral=SPAN]\n\nA join token for the ids that match.",
    ),
    (
        "key.print",
        "key.print MATCH\n\nThe public keys that match. key.key_str is the same.",
    ),
    (
        "key.reject",
        "key.reject MATCH [include_accepted=False] [include_denied=False]\n\nRejects the keys that match. key.reject_dict takes ids under their sections.",
    ),
    (
        "key.revoke_token",
        "key.revoke_token ID\n\nEnds a join token.",
    ),
    (
        "minions.connected",
        "minions.connected\n\nThe minions that are connected, in every tier.",
    ),
];

pub fn is_runner(function: &str) -> bool {
    RUNNERS.iter().any(|(name, _)| *name == function)
}
