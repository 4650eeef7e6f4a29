//! What is measured, against what, and how near it must come.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Unit {
    Seconds,
    Bytes,
    Cores,
    Count,
}

pub(super) struct Row {
    /// Also the name of its series.
    pub(super) name: &'static str,
    /// `{few}`, `{many}`, `{branches}`, `{all}`, `{files}`, `{events}`, `{soak}`, `{starved}` and `{share}` stand for the sizes.
    pub(super) work: &'static str,
    pub(super) unit: Unit,
    /// The series that it is compared with, and the most that it may be as a multiple of that.
    pub(super) target: Option<(&'static str, f64)>,
    /// What each branch adds to that multiple.
    pub(super) for_each_branch: f64,
}

impl Row {
    const fn new(name: &'static str, unit: Unit, work: &'static str) -> Self {
        Self {
            name,
            work,
            unit,
            target: None,
            for_each_branch: 0.0,
        }
    }

    const fn at_most(mut self, times: f64, baseline: &'static str) -> Self {
        self.target = Some((baseline, times));
        self
    }

    const fn and_for_each_branch(mut self, times: f64) -> Self {
        self.for_each_branch = times;
        self
    }
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = {
    use Unit::{Bytes, Cores, Count, Seconds};
    &[
        Row::new("ping-few", Seconds, "'*' test.ping, {few} real minions")
            .at_most(1.0 / 200.0, "salt ping-few"),
        Row::new("accept", Seconds, "Accept, until the first answer")
            .at_most(1.0 / 100.0, "salt accept"),
        Row::new("list", Seconds, "brine-key -L, {many} keys")
            .at_most(1.0 / 50.0, "salt list"),
        Row::new("minion-memory", Bytes, "Idle minion's memory")
            .at_most(1.0 / 10.0, "salt minion-memory"),
        Row::new("master-memory", Bytes, "Master's and bus's memory, {few} minions")
            .at_most(1.0 / 4.0, "salt master-memory"),
        Row::new("highstate", Seconds, "No-change highstate of 200 states, {few} real minions")
            .at_most(1.0 / 30.0, "salt highstate"),
        Row::new("recurse", Seconds, "file.recurse of {files} unchanged files")
            .at_most(1.0 / 50.0, "salt recurse"),
        Row::new("edit", Seconds, "An edit, until applied two tiers down")
            .at_most(10.0, "ping deep"),
        Row::new("pillar", Seconds, "Master's CPU for a pillar of 20 files, each of {many}")
            .at_most(1.0 / 50.0, "salt pillar"),
        Row::new("ping", Seconds, "'*' test.ping, {many} on three masters")
            .at_most(2.0, "floor ping"),
        Row::new("ping-cpu", Seconds, "Masters' and buses' CPU for that ping")
            .at_most(2.0, "floor ping-cpu"),
        Row::new("rotate", Seconds, "Delete one of {many}, until the rest answer")
            .at_most(2.5, "floor ping"),
        Row::new("start", Seconds, "{many} start at once, until all answer")
            .at_most(2.5, "floor connect"),
        Row::new("login-cpu", Seconds, "Masters' and buses' CPU for each of those logins")
            .at_most(2.5, "floor login-cpu"),
        Row::new("failover", Seconds, "Master killed under {many}, until all answer")
            .at_most(0.75, "floor connect"),
        Row::new("election", Seconds, "Leader killed, until a key change commits")
            .at_most(1.0, "etcd election"),
        Row::new("silence", Seconds, "Leader frozen, until a key change commits")
            .at_most(1.0, "etcd silence"),
        Row::new("memory", Bytes, "Masters' and buses' memory for each of {many}")
            .at_most(2.0, "floor memory"),
        Row::new("tiers", Seconds, "'*' test.ping, {all} under {branches} branches")
            .at_most(1.0, "ping").and_for_each_branch(1.0),
        Row::new("cmd", Seconds, "'*' cmd.run, {many} minions"),
        Row::new("states", Seconds, "{many} fetch a revision and apply 50 states"),
        Row::new("accept-all", Seconds, "brine-key -A, {many} keys"),
        Row::new("delete-all", Seconds, "brine-key -D, {many} keys"),
        Row::new("idle", Cores, "Masters' and buses' CPU, {many} idle"),
        Row::new("idle-swarm", Cores, "Minions' CPU together, {many} idle"),
        Row::new("replay", Seconds, "Master's restart with {events} events"),
        Row::new("soak", Count, "Returns missed in {soak} s of jobs, deletes and kills"),
        Row::new("soak-memory", Bytes, "Masters' and buses' memory in that time"),
        Row::new("starved", Count, "Returns missed in {starved} s on {share}% of a core"),
        Row::new("starved-logins", Count, "Logins in that time"),
        Row::new("rollout", Seconds, "Rollout of test.ping over {many}, 5% at once")
            .at_most(1.5, "batch run"),
        Row::new("reactions", Seconds, "{many} returns, 1,000 a second, each with a reaction")
            .at_most(1.1, "sending events"),
        Row::new("sent-events", Seconds, "The same, for an event.send on each minion")
            .at_most(1.1, "sending events"),
        Row::new("audit", Seconds, "Putting a ping of {many} on record")
            .at_most(0.1, "audited ping"),
        Row::new("react", Seconds, "An event, until its reaction runs on a minion")
            .at_most(1.0 / 10.0, "salt react"),
    ]
};
