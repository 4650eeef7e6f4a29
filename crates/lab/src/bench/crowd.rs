//! A cluster with a swarm on it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_os::process::raise_open_file_limit;

use super::{Bench, PATIENCE, expect_answers, output};
use crate::process::Group;
use crate::wait::poll;
use crate::{Daemon, Fleet, swarm};

pub(super) const PREFIX: &str = "swarm";

/// A job ends at its last return. This only keeps a slow machine from giving up before that.
pub(super) const TIMEOUT: &str = "--timeout=30";

/// A status costs the masters CPU time. So each minion that is still missing adds to the pause, but less than any login takes.
const STATUS_POLL: Duration = Duration::from_millis(100);
const POLL_FOR_EACH: Duration = Duration::from_micros(200);
const KEYS_POLL: Duration = Duration::from_millis(500);
const SETTLE_POLL: Duration = Duration::from_secs(2);

pub(super) struct Crowd<'a> {
    bench: &'a Bench<'a>,
    folder: PathBuf,
    pub(super) numbers: Range<u32>,
    pub(super) swarms: Vec<Group>,
    pub(super) fleet: Fleet,
}

impl<'a> Crowd<'a> {
    /// Returns once the keys of the minions with these numbers are pending.
    pub(super) fn gather(
        bench: &'a Bench,
        folder: &Path,
        masters: usize,
        numbers: Range<u32>,
    ) -> anyhow::Result<Self> {
        Self::gather_with(bench, folder, masters, "", numbers)
    }

    /// `options` are the masters'.
    pub(super) fn gather_with(
        bench: &'a Bench,
        folder: &Path,
        masters: usize,
        options: &str,
        numbers: Range<u32>,
    ) -> anyhow::Result<Self> {
        let mut fleet = Fleet::new(bench.programs, folder);
        let heartbeat = bench
            .sizes
            .heartbeat_interval
            .map(|seconds| format!("heartbeat_interval: {seconds}\n"));
        fleet.start_cluster(masters, &(heartbeat.unwrap_or_default() + options))?;
        let mut crowd = Self {
            bench,
            folder: folder.to_owned(),
            numbers,
            swarms: Vec::new(),
            fleet,
        };
        crowd.prepare_swarms()?;
        bench
            .sheet
            .say(&format!("{} new minions log in", crowd.size()));
        crowd.cue()?;
        crowd.wait_for_pending(crowd.size())?;
        Ok(crowd)
    }

    pub(super) fn size(&self) -> u32 {
        self.numbers.end - self.numbers.start
    }

    /// Replaces the swarms with new ones, which have made their keys and wait for the cue.
    pub(super) fn prepare_swarms(&mut self) -> anyhow::Result<()> {
        self.swarms.clear();
        self.bench
            .sheet
            .say(&format!("Making {} keys", self.size()));
        let room = raise_open_file_limit()?
            .saturating_sub(swarm::SPARE_FILES)
            .clamp(1, self.size().into());
        let log = self.folder.join("swarm.log");
        for first in self.numbers.clone().step_by(room as usize) {
            let count = room.min((self.numbers.end - first).into());
            let mut command = Command::new(self.bench.programs.join("brine-lab"));
            command.args([
                "swarm",
                "--on-cue",
                &format!("--prefix={PREFIX}"),
                &format!("--first={first}"),
                &format!("--minions={count}"),
            ]);
            command.args(
                (0..self.fleet.masters.len())
                    .map(|master| format!("--master={}", self.fleet.address(master))),
            );
            command
                .arg("--keys-dir")
                .arg(&self.bench.keys_dir)
                .env("TMPDIR", &self.folder);
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(File::options().append(true).create(true).open(&log)?);
            let swarm = self.swarms.push_mut(Group::start(&mut command)?);
            let mut said =
                BufReader::new(swarm.0.stdout.take().context("the swarm has no output")?);
            ensure!(
                said.read_line(&mut String::new())? > 0,
                "the swarm ended: {}",
                fs::read_to_string(&log)?.lines().last().unwrap_or_default()
            );
        }
        Ok(())
    }

    pub(super) fn cue(&mut self) -> anyhow::Result<()> {
        let mut inputs = self
            .swarms
            .iter_mut()
            .filter_map(|swarm| swarm.0.stdin.take());
        Ok(inputs.try_for_each(|mut input| writeln!(input))?)
    }

    /// A master that runs.
    pub(super) fn master(&self) -> &Daemon {
        let masters = &self.fleet.masters;
        masters
            .iter()
            .find(|master| master.pid().is_some())
            .unwrap_or(&masters[0])
    }

    pub(super) fn master_pids(&self) -> Vec<u32> {
        self.fleet.masters.iter().filter_map(Daemon::pid).collect()
    }

    pub(super) fn key(&self, args: &[&str]) -> anyhow::Result<()> {
        output(
            self.master()
                .command("brine-key", &[&["-y"], args].concat()),
        )
        .map(drop)
    }

    pub(super) fn ping(&self, answers: u32) -> anyhow::Result<()> {
        expect_answers(
            self.master().command("brine", &[TIMEOUT, "*", "test.ping"]),
            answers,
        )
    }

    fn wait_for_pending(&self, count: u32) -> anyhow::Result<()> {
        poll(
            &format!("{count} pending keys"),
            PATIENCE,
            KEYS_POLL,
            || {
                let keys = self.master().query("brine-key", &["-l", "pre"]);
                (keys["minions_pre"].as_array()?.len() == count as usize).then_some(())
            },
        )
    }

    /// Accepts a minion that was deleted, and has come back.
    pub(super) fn readmit(&self, id: &str) -> anyhow::Result<()> {
        self.wait_for_pending(1)?;
        self.key(&["-a", id])?;
        self.wait_for_connected(self.size())
    }

    pub(super) fn wait_for_connected(&self, count: u32) -> anyhow::Result<()> {
        poll(
            &format!("{count} connected minions"),
            PATIENCE,
            STATUS_POLL,
            || {
                let connected: u64 = self.figures("minions_connected")?.iter().sum();
                std::thread::sleep(POLL_FOR_EACH * count.saturating_sub(connected as u32));
                (connected == u64::from(count)).then_some(())
            },
        )
    }

    /// Waits until the masters hand out no more standbys, which they do once the logins are over.
    pub(super) fn settle(&self) -> anyhow::Result<()> {
        let mut before = 0;
        poll("the standbys", PATIENCE, SETTLE_POLL, || {
            let held: u64 = self.figures("minions_with_standby")?.iter().sum();
            let is_steady = std::mem::replace(&mut before, held) == held && held > 0;
            (is_steady || held == u64::from(self.size())).then_some(())
        })
    }

    /// A column of `brine-cluster status`.
    pub(super) fn figures(&self, name: &str) -> Option<Vec<u64>> {
        let status = self.master().status();
        Some(
            status["masters"]
                .as_array()?
                .iter()
                .filter_map(|master| master[name].as_u64())
                .collect(),
        )
    }

    /// How many the masters have logged so far.
    pub(super) fn logins(&self) -> usize {
        self.fleet
            .masters
            .iter()
            .map(|master| master.console().matches(" logged in").count())
            .sum()
    }
}
