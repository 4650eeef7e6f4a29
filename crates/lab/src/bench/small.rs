//! One master and a few real minions. Brine and Salt are put through the same commands.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::{Bench, PATIENCE, expect_answers, output, rest, time, usage};
use crate::wait::poll;
use crate::{Daemon, Fleet};

const SETTLE: Duration = Duration::from_secs(1);

/// A fleet that has been started, with no key accepted.
pub(super) struct Contestant<'a> {
    /// Its series: the ping, the accept, a minion's memory and the master's.
    pub(super) series: [&'static str; 4],
    pub(super) key: &'a dyn Fn(&[&str]) -> Command,
    pub(super) job: &'a dyn Fn(&[&str]) -> Command,
    /// The folder that holds the master's `salt` and `pillar`.
    pub(super) srv: PathBuf,
    pub(super) master: u32,
    pub(super) minions: Vec<u32>,
    pub(super) repeats: u32,
}

pub(super) fn ids(bench: &Bench) -> Vec<String> {
    (1..=bench.sizes.real_minions)
        .map(|number| format!("minion{number}"))
        .collect()
}

pub(super) fn brine(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    bench.sheet.say("Brine, with real minions");
    let mut fleet = Fleet::new(bench.programs, folder);
    fleet.add_master("")?.start()?;
    for id in ids(bench) {
        fleet.add_minion(&id, 0, "")?.start()?;
    }
    fleet.wait_for_keys(0, "minions_pre", fleet.minions.len())?;
    let master = &fleet.masters[0];
    let contestant = Contestant {
        series: ["ping-few", "accept", "minion-memory", "master-memory"],
        key: &|args| master.command("brine-key", args),
        job: &|args| master.command("brine", args),
        srv: master.dir.join("srv"),
        master: master.pid().unwrap_or_default(),
        minions: fleet.minions.iter().filter_map(Daemon::pid).collect(),
        repeats: bench.sizes.repeats,
    };
    contestant.play(bench)?;
    contestant.apply_states(bench, ["highstate", "recurse"])
}

impl Contestant<'_> {
    pub(super) fn play(&self, bench: &Bench) -> anyhow::Result<()> {
        let ([ping, accept, minion_memory, master_memory], sheet) = (self.series, &bench.sheet);
        let (ids, count) = (ids(bench), bench.sizes.real_minions);
        poll("the keys", PATIENCE, SETTLE, || {
            (self.pending()? == ids.len()).then_some(())
        })?;
        rest(SETTLE)?;

        let mut unaccepted = ids.iter();
        sheet.repeat(accept, self.repeats.min(count), || {
            let id = unaccepted.next().map_or("", String::as_str);
            time(|| {
                output((self.key)(&["-y", "-a", id]))?;
                self.ping_until_answered(id, 1)
            })
        })?;
        if unaccepted.next().is_some() {
            output((self.key)(&["-y", "-A"]))?;
        }
        self.ping_until_answered("*", count)?;
        rest(SETTLE)?;
        sheet.repeat(ping, self.repeats, || {
            time(|| expect_answers((self.job)(&["*", "test.ping"]), count))
        })?;
        rest(SETTLE)?;
        sheet.repeat(minion_memory, 1, || {
            Ok(usage::memory(&self.minions)? / f64::from(count))
        })?;
        sheet.repeat(master_memory, 1, || usage::memory(&[self.master]))
    }

    fn pending(&self) -> Option<usize> {
        let keys = output((self.key)(&["-L", "--out", "json"])).ok()?;
        Some(
            serde_json::from_str::<Value>(&keys).ok()?["minions_pre"]
                .as_array()?
                .len(),
        )
    }

    fn ping_until_answered(&self, target: &str, count: u32) -> anyhow::Result<()> {
        poll("an answer", PATIENCE, Duration::ZERO, || {
            expect_answers((self.job)(&[target, "test.ping"]), count).ok()
        })
    }
}
